"""OpenTelemetry spans and counters for a run. Needs the `otel` extra."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from headrace import Observer, Step
from headrace._observing import summary
from headrace.extend import require

if TYPE_CHECKING:
    from opentelemetry import metrics, trace
else:
    metrics, trace = (require(f"opentelemetry.{name}", "otel") for name in ("metrics", "trace"))

__all__ = ["OpenTelemetry"]


class OpenTelemetry(Observer):
    """Gives each step a span, and counts rows, retries and fallbacks.

    Write `pipeline.observed(OpenTelemetry()).run()`. The providers default to the global ones.
    Spans carry an error's type and line, but never its message.
    """

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        self._tracer = trace.get_tracer("headrace", tracer_provider=tracer_provider)
        meter = metrics.get_meter("headrace", meter_provider=meter_provider)
        self._rows = meter.create_counter("headrace.rows", unit="{row}")
        self._retries = meter.create_counter("headrace.retries", unit="{retry}")
        self._fallbacks = meter.create_counter("headrace.fallbacks", unit="{fallback}")
        # A list, since an attempt that timed out may still be running when the next starts.
        self._spans: WeakKeyDictionary[Step, list[trace.Span]] = WeakKeyDictionary()

    def started(self, step: Step) -> None:
        parent = self._span_of(step.parent)
        span = self._tracer.start_span(
            step.name,
            context=None if parent is None else trace.set_span_in_context(parent),
            attributes={"headrace.kind": step.kind, "headrace.path": step.path},
        )
        if step.place is not None:
            span.set_attribute("headrace.place", step.place)
        self._spans.setdefault(step, []).append(span)

    def finished(self, step: Step) -> None:
        span = self._spans[step].pop()
        span.set_attribute("headrace.status", step.status)
        span.set_attribute("headrace.attempts", step.attempts)
        counts = summary.counts(step)
        if step.skipped:
            counts["skipped"] = sum(step.skipped.values())
        for name, count in counts.items():
            span.set_attribute(f"headrace.{name}", count)
            self._rows.add(count, {"step": step.name, "outcome": name.removeprefix("rows_")})
        if step.status == "failed" and step.error_type:
            span.set_status(trace.StatusCode.ERROR)
            span.set_attribute("error.type", step.error_type)
            span.set_attribute("headrace.error_line", step.error_line or "")
        span.end()

    def around(self, step: Step) -> AbstractContextManager[object] | None:
        span = self._span_of(step)
        return None if span is None else trace.use_span(span)

    def retrying(self, step: Step, error: Exception, delay: float) -> None:
        self._retries.add(1, _about(step, error))

    def recovered(self, step: Step, error: Exception) -> None:
        self._fallbacks.add(1, _about(step, error))

    def _span_of(self, step: Step | None) -> trace.Span | None:
        """The open span of `step`, or of the nearest step around it that has one."""
        while step is not None:
            for span in self._spans.get(step, [])[-1:]:
                return span
            step = step.parent
        return None


def _about(step: Step, error: Exception) -> dict[str, str]:
    return {"step": step.children[0].name, "error.type": type(error).__name__}
