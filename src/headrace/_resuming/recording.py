"""What a checkpoint asks of one call, in whichever process that is made."""

from __future__ import annotations

from functools import cached_property

from headrace._core.plan import one_shot, text
from headrace._core.plan.records import Plan
from headrace._core.runtime.extension import Extension
from headrace._resuming.keys import CanonicalRepr, NoKey
from headrace._values.errors import WiringError


class Recording(Extension):
    """Provided inside a checkpoint whose result is to be kept."""

    fell_back = False

    def __init__(self, outer: Recording | None) -> None:
        self._outer = outer
        self.inner: list[int] = []  # The ids of the results of the checkpoints inside it.

    def on_event(self, event: str, site: object, region: object, *details: object) -> None:
        if event == "recovered":
            self.note_fallback()
        elif event == "bookmark":
            raise WiringError(
                f"{details[0]} is inside a checkpoint(), so a resumed run would get its rows "
                "without moving on, and the next would double them. Put checkpoint() on the "
                "costly steps after it."
            )

    def note_fallback(self) -> None:
        """The next run is to try again for a real answer."""
        self.fell_back = True
        if self._outer is not None:
            self._outer.note_fallback()


def spelled(value: object, plan: Plan, canonical: CanonicalRepr) -> str:
    """The checkpoint's input, as the text that its key is made of."""
    try:
        return canonical.of(value if plan.takes_input else None)
    except NoKey as error:
        if one_shot.iterators(value):
            raise _iterator(plan, "is given") from None
        raise WiringError(
            f"the checkpoint {text.subject(plan)!r} cannot make a key of its input, since {error}. "
            "Give it plain data, and let the step get the rest from a global or from @requires."
        ) from None


def check_call(plan: Plan, value: object, spelling: str, result: object) -> None:
    """Refuse a call that its result alone cannot stand in for."""
    if one_shot.iterators(result):
        raise _iterator(plan, "gives")
    if result is value or spelled(value, plan, CanonicalRepr()) == spelling:
        return
    if spelled(value, plan, _AsBefore(spelling)) != spelling:
        raise WiringError(
            f"the checkpoint {text.subject(plan)!r} changed its input, which reusing its result "
            "would not do. Let it change a copy, or return the input that it changed."
        )


class _AsBefore(CanonicalRepr):
    """Leaves out what a `cached_property` has stored since, as reading one is no change."""

    def __init__(self, spelling: str) -> None:
        super().__init__()
        self._spelling = spelling

    def _state(self, kind: type, state: object) -> object:
        if type(state := super()._state(kind, state)) is not dict:
            return state
        kept = {
            name: (self._state(kind, value) or {}) if name == "__dict__" else value  # Pydantic's.
            for name, value in state.items()
            if not isinstance(getattr(kind, str(name), None), cached_property)
            or ascii(name) in self._spelling
        }
        return kept or None


def _iterator(plan: Plan, verb: str) -> WiringError:
    return WiringError(
        f"the checkpoint {text.subject(plan)!r} {verb} an iterator, which cannot be kept. Keep "
        "each item's result, with each(step.checkpoint()), or make a list of it with `>> list`."
    )
