"""The handler for `Reader.using`. The steps run where the resource was entered."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from headrace._engine.handlers.reshape import passed_on
from headrace._engine.rules import closing, notes, on_loop, open_stream, refusals
from headrace._engine.rules.cleanup import contained
from headrace._engine.rules.open_stream import OpenStream
from headrace._engine.runtime import blocking
from headrace._engine.runtime.cancel import GRACE, Cancelled, ChildToken, Token, interrupts
from headrace._engine.runtime.effects import Await, Job, Outcome, Until, ask, off_loop
from headrace._engine.runtime.keeper import Keeper
from headrace._engine.runtime.region import Region
from headrace._engine.site import Site, handles
from headrace._plan import build, one_shot
from headrace._plan import records as r
from headrace._values.errors import WiringError


@handles(r.Using)
def using(site: Site[r.Using], value: Any, region: Region) -> Job:
    use = _Use(site, value, region)
    with notes.Blaming(site, region.run):
        if site.plan.awaits:
            return (yield from _InTask(use, None).job())
        manager = yield from use.plainly(use.plan.open)
        if hasattr(manager, "__aenter__"):
            return (yield from _InTask(use, manager).job())
        if not hasattr(manager, "__enter__"):
            getattr(manager, "close", bool)()
            raise WiringError(
                f"using needs a function that returns a context manager, not a value of type "
                f"{type(manager).__name__}. Decorate a generator with @contextmanager or "
                "@asynccontextmanager or, if there is nothing to close, use provide."
            )
        if on_loop.stays_on_loop(region):
            return (yield from _with(use, manager))
        return blocking.drive(_with(use, manager)).unwrap()  # So that it keeps to this thread.


class _Use:
    """One run's use of a resource."""

    def __init__(self, site: Site[r.Using], value: Any, region: Region) -> None:
        self.site, self.value, self.region = site, value, region
        self.plan = site.plan
        self.held = closing.Held(region.run)
        self._body: Site | None = None

    def plainly(self, function: Callable[..., Any], *arguments: object) -> Job:
        """Call it where a plain step would be called."""
        if not on_loop.stays_on_loop(region := self.region):
            yield from off_loop(region)
        elif not region.run.on_loop():
            job = self.plainly(function, *arguments)
            return (yield from on_loop.there(job, closing.unstoppable(region)))
        return function(*arguments)

    def steps(self, config: object, token: Token) -> Job:
        inside = Region(self.region, token=token).provide(self.held)
        return contained(self._steps(config, inside), inside)

    def _steps(self, config: object, region: Region) -> Job:
        site = self.site
        with notes.Blaming(site, region.run):
            plan = build.step(self.plan.provide(config), "using")
            if plan.wires:
                raise build.outside_graph()
        self._body = body = site.adopt(plan, site.step and site.step._entry_for(plan), site.watch)
        if not plan.takes_input:
            with notes.Blaming(site, region.run):
                refusals.refuse_dropping(self.value, "the reader's pipeline takes no input")
        result = yield from body.execute(self.value, region)
        if region.exits:
            yield from open_stream.settle(region, result)
        yield from closing.finished(region)
        # The last step may have returned after its timeout, which must not pass for success.
        region.token.check()
        region.run.raise_late_error()
        return result

    def kept_open(
        self, result: Any, leave: Callable[[BaseException | None], Job]
    ) -> Outcome | None:
        """`result`, made to `leave` when its last stream has closed; None if it has none."""
        lazy = [
            each for each in one_shot.iterators(result) if one_shot.usage(type(each)) != "handle"
        ]
        reasons: list[BaseException | None] = []

        run, keeper = self.region.run, Keeper.claim() if lazy else None

        def release(opened: OpenStream, reason: BaseException | None) -> None:
            if reason is None and opened.home.token.cancelled:
                reason = Cancelled()
            elif reason is None and opened.is_dropped and run.returned:
                reason = GeneratorExit()  # Nobody can tell us whether its reader succeeded.
            reasons.append(reason)
            if len(reasons) == len(lazy):
                first = next((each for each in reasons if each is not None), None)
                closing.soon(leave(first), self.region.run)

        new = {id(each): passed_on(self.site, self.region, each) for each in lazy}
        for stream in new.values():
            stream.opened.at_end(partial(release, stream.opened))
            stream.opened.keeps_resource, stream.opened.keeper = True, keeper
        if not self.site.repeats:
            run.resources += new.values()
        return Outcome(one_shot.substitute(result, new)) if new else None

    def left(self, error: BaseException | None, exit_: Callable[..., Job]) -> Job:
        """Close what the steps left open, and then the resource, which cannot hide `error`."""
        reason = yield from self._tried(self.held.closed(error, self.region), error)
        reason = yield from self._tried(exit_(*_told(reason)), reason)
        if self._body is not None:
            self._body.let_go()
        if reason is not error:
            raise reason

    def _tried(self, job: Job, reason: BaseException | None) -> Job:
        """Gives the error that stands once `job` has run."""
        try:
            yield from job
        except Exception as problem:
            if problem is notes.original(reason):
                return reason
            notes.blame(problem, self.site, self.region.run)
            # If the resource has cancelled the steps itself, as its timeout would, it says why.
            is_own = isinstance(problem, TimeoutError | ExceptionGroup) and interrupts(reason)
            if reason is None or (is_own and not self.region.token.cancelled):
                return problem
            notes.also_failed(reason, [problem])
        return reason


def _told(error: BaseException | None) -> tuple[Any, Any, Any]:
    error = notes.original(error)
    return (None, None, None) if error is None else (type(error), error, error.__traceback__)


def _with(use: _Use, manager: Any) -> Job:
    leave = partial(use.left, exit_=partial(use.plainly, manager.__exit__))
    use.region.token.check()
    config = yield from use.plainly(manager.__enter__)
    try:
        result = yield from use.steps(config, use.region.token)
    except GeneratorExit:
        raise
    except BaseException as error:
        yield from closing.finished(use.region)
        yield from leave(error)
        raise
    if (kept := use.kept_open(result, leave)) is not None:
        return kept.value
    yield from leave(None)
    return result


class _InTask:
    """An async resource, in a task of its own that outlives the steps if they give a stream."""

    def __init__(self, use: _Use, manager: Any) -> None:
        self._use, self._manager = use, manager
        self._token = ChildToken(use.region.token)
        self._outcome = self._ending = Outcome()
        self._reason: BaseException | None = None
        self._delivered, self._released, self._left = Token(), Token(), Token()
        self._may_cancel = True

    def job(self) -> Job:
        region = self._use.region
        try:
            region.token.check()
            region.run.loop()  # It raises if there can be none.
            # Not under our token, whose cancelling of a task could land in the leaving.
            apart = closing.unstoppable(region)
            blocking.start_apart(ask(Await(self._hold(), apart)), apart, on_loop=True)
            try:
                yield Until(self._delivered, region)
            except GeneratorExit:
                raise
            except BaseException as error:
                self._token.cancel()
                self._release(error)
                yield Until(self._left, apart, GRACE)
                raise
        finally:
            self._token.detach()
        outcome, self._outcome = self._outcome, Outcome()  # Or we would keep its stream alive.
        return outcome.unwrap()

    def _release(self, reason: BaseException | None) -> None:
        self._reason = self._reason or reason
        self._released.cancel()

    def _leave(self, reason: BaseException | None) -> Job:
        region = closing.unstoppable(self._use.region)
        try:
            yield from self._use.held.closed(reason, region)  # In the task that read them.
        finally:
            self._release(reason)
        yield Until(self._left, region)
        self._ending.unwrap()

    async def _hold(self) -> None:
        import asyncio

        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None

        def cancel() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(lambda: self._may_cancel and task.cancel())

        self._token.listen(cancel)
        try:
            await self._entered()
        except BaseException as error:
            self._ending = Outcome(None, error)
            if not self._delivered.cancelled:
                self._outcome = self._ending
        finally:
            self._may_cancel = False
            self._token.unlisten(cancel)
            self._delivered.cancel()
            self._left.cancel()

    async def _entered(self) -> None:
        from headrace._engine.runtime.tasks import drive, until

        use, region = self._use, closing.unstoppable(self._use.region)
        self._token.check()
        manager = use.plan.open() if self._manager is None else self._manager
        config = await manager.__aenter__()
        self._outcome = await drive(use.steps(config, self._token), self._token)
        self._may_cancel, (result, error) = False, self._outcome
        if error is None and (kept := use.kept_open(result, self._leave)) is not None:
            self._outcome, kept = kept, None
            self._delivered.cancel()
            try:
                await until(self._released)
                error = self._reason
            except BaseException as cancelled:  # By the resource itself, or as the loop closes.
                error = cancelled
        elif error is not None:
            await drive(closing.finished(region), region.token)

        def exit_(*told: object) -> Job:
            return ask(Await(manager.__aexit__(*told), region))

        (await drive(use.left(error, exit_), region.token)).unwrap()
