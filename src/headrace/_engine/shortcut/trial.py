"""The region that generated code calls its steps in."""

from __future__ import annotations

from typing import Any, Self

from headrace._engine.rules import ledger
from headrace._engine.rules.cleanup import Cleanup
from headrace._engine.rules.commit import Scope
from headrace._engine.runtime.cached import cached
from headrace._engine.runtime.cancel import Token
from headrace._engine.runtime.region import ExitCallback, Region


def _inherited(name: str) -> Any:
    return property(lambda trial: getattr(trial.parent, name))


class Trial(ledger.Ledger):
    """One region for many calls, in place of the attempts that the handlers would open.

    It is made with no field but `parent` and `returned`, so its `__dict__` stays empty until a
    call leaves something in it. That call is the last: the code stops, and the trial moves.
    """

    __init__ = object.__init__
    run, token, provided = map(_inherited, ("run", "token", "provided"))
    failed = False

    @cached
    def exits(self) -> dict[ExitCallback, bool]:
        return {}

    def successor(self) -> Self:
        """One for the calls to come. The tasks that earlier calls have started are not in it."""
        trial = object.__new__(type(self))
        trial.parent, trial.returned, self.returned = self.parent, False, True
        return trial

    def moved_into(self, region: Region) -> Region:
        """Make it as if the last call had been made in `region`."""
        self.parent = region
        if not vars(self):
            return self
        for callback, early in self.exits.copy().items():
            if isinstance(callback, Cleanup):
                callback.extend_to(region, early=early)
        for outer in ledger.ledgers(region):
            outer.appended |= self.appended
            outer.remote_tasks.update(self.remote_tasks)
        ledger.record(self.receipts, region)
        if scope := region.find(Scope):
            scope.count_also_in(region, self)
        return self


class OutermostTrial(Trial):
    """That of an async call from outside any run. It needs a token of its own, to be cancelled."""

    __slots__ = ("tokens",)
    tokens: list[Token]  # Few calls ask for it. Of any that racing threads make, the first counts.

    @property
    def token(self) -> Token:  # type: ignore[override]
        if not self.tokens:
            self.tokens.append(Token())
        return self.tokens[0]

    @property
    def failed(self) -> bool:  # type: ignore[override]
        """For a task that has outlived it, since it may have no region around it."""
        return self.token.cancelled

    def successor(self) -> Self:
        trial = super().successor()
        trial.tokens = self.tokens
        return trial
