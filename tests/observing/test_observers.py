import contextlib
import io
import logging
import re
import threading

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from rich.console import Console

from headrace import Node, Observer, each, fork, keep
from headrace.extend import source
from headrace.otel import OpenTelemetry
from headrace.progress import Progress
from headrace.testing import fail_first, no_delays
from tests.support import PATIENCE, eventually, every_way, output_of, raises, same, same_later


def eventful():
    flaky = fail_first(1, same, error=OSError("hunter2")).with_retry().named("fetch")
    return flaky >> each(int, rejects=list) >> sum >> Node(len).on_failure(type)


class Diary(Observer):
    def __init__(self):
        self.events = []

    def started(self, step):
        self.events.append(f"+{step.name}")

    def finished(self, step):
        self.events.append(f"-{step.name}")


def test_a_lazy_step_finishes_with_its_stream_and_items_are_not_announced():
    (each(Node(abs) >> str) >> list).observed(diary := Diary()).run([1, 2])
    assert diary.events == [
        "+chain",
        "+each(abs >> str)",
        "+list",
        "-each(abs >> str)",
        "-list",
        "-chain",
    ]


def test_an_observer_sees_only_the_part_that_it_is_on_also_inside_a_trace():
    traced = (Node(abs) >> Node(str).observed(diary := Diary())).trace(-1)
    assert (diary.events, traced["str"].status) == (["+str", "-str"], "ok")


@every_way
def test_a_failing_observer_changes_nothing(run, caplog):
    class Broken(Observer):
        started = finished = retrying = recovered = rejected = None

        def around(self, step):
            return "no context manager"

    class Swallows(Observer):
        def around(self, step):
            return contextlib.suppress(Exception)

    with no_delays():
        assert run(eventful().observed(Broken(), Swallows()), "1x") is TypeError
    assert "Broken.retrying failed" in caplog.messages


def test_retries_fallbacks_and_rejects_are_logged_without_their_data(caplog):
    with no_delays(), caplog.at_level(logging.INFO, "headrace"):
        eventful().run(["1", "hunter2"])
    assert caplog.record_tuples == [
        ("headrace", logging.WARNING, "'fetch' (step 1 of 4) raised OSError; retrying in 0.1 s"),
        ("headrace", logging.INFO, "'int' rejected item 1"),
        ("headrace", logging.WARNING, "'len' (step 4 of 4) raised TypeError; using its fallback"),
    ]


def test_logging_is_silent_until_it_is_set_up():
    assert output_of("import logging, headrace; headrace.Node(int).on_failure(str).run('x')") == ""


@pytest.fixture
def telemetry():
    class Telemetry:
        spans, metrics = InMemorySpanExporter(), InMemoryMetricReader()
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(spans))
        tracer = provider.get_tracer("user")
        meters = MeterProvider([metrics], shutdown_on_exit=False)
        observer = OpenTelemetry(tracer_provider=provider, meter_provider=meters)

    return Telemetry


@every_way
def test_spans_have_the_right_parents_across_threads(run, telemetry):
    def query(value):
        telemetry.tracer.start_span("sql").end()

    async def call(value):
        telemetry.tracer.start_span("http").end()

    node = same_later >> (Node(query).with_timeout(30) | fork(each(call, workers=2) >> list))
    with telemetry.tracer.start_as_current_span("request"):
        run(node.observed(telemetry.observer).named("job"), [1])
    spans = telemetry.spans.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert {span.name: span.parent and names[span.parent.span_id] for span in spans} == {
        "request": None,
        "job": "request",
        "same_later": "job",
        "parallel": "job",
        "with_timeout": "parallel",
        "query": "with_timeout",
        "sql": "query",
        "fork": "parallel",
        "chain": "fork",
        "each(call)": "chain",
        "list": "chain",
        "http": "each(call)",
    }


def test_spans_and_counters_carry_counts_and_error_types_only(telemetry):
    with no_delays():
        (eventful() >> raises(KeyError("hunter2"))).observed(telemetry.observer).safe_run(
            ["1", "hunter2"]
        )
    spans = {span.name: span for span in telemetry.spans.get_finished_spans()}
    assert (spans["fail"].status.is_ok, spans["fail"].attributes["error.type"]) == (
        False,
        "KeyError",
    )
    assert spans["each(int)"].attributes["headrace.rejected"] == 1
    assert not any("hunter2" in span.to_json() for span in spans.values())
    (scope,) = telemetry.metrics.get_metrics_data().resource_metrics[0].scope_metrics
    points = {
        (metric.name, *point.attributes.values()): point.value
        for metric in scope.metrics
        for point in metric.data.data_points
    }
    assert points["headrace.rows", "each(int)", "in"] == 2
    assert points["headrace.retries", "fail_first(same)", "OSError"] == 1
    assert points["headrace.fallbacks", "len", "TypeError"] == 1


def test_progress_shows_rows_rate_and_percent_while_the_run_goes_on():
    screen = io.StringIO()

    def read(reading):
        reading.measure(lambda: 0.25)
        yield from range(1500)
        eventually(lambda: re.search(r"25%.* 1,500 rows +[\d,]+/s", screen.getvalue()))

    node = source(read, name="read", place="[red]a.csv") >> keep(bool) >> sum
    progress = Progress(
        console=Console(file=screen, force_terminal=True, color_system=None, width=100)
    )
    before = set(threading.enumerate())
    assert node.observed(progress).run() == 1124250
    assert re.search(
        r"✓ read \[red\]a.csv .*100% .*\n✓ keep\(bool\) +1,499 rows", screen.getvalue()
    )
    assert node.observed(progress).then(raises(KeyError())).safe_run().error
    for thread in set(threading.enumerate()) - before:
        thread.join(PATIENCE)
        assert not thread.is_alive()
