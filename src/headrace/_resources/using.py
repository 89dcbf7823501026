"""`Reader.using`.

A resource has one owner, a thread or a task. That enters it, runs the steps, waits for every call
that they have begun, and leaves it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from functools import partial
from inspect import isasyncgenfunction
from typing import Any

from headrace._core.handlers.sequence import drop
from headrace._core.iterators import closing
from headrace._core.plan import build, one_shot
from headrace._core.plan import records as r
from headrace._core.plan.functions import underlying
from headrace._core.rules import notes, on_loop
from headrace._core.rules.cleanup import contained, settled
from headrace._core.runtime import blocking, errands, pool
from headrace._core.runtime.calls import Calls, counted
from headrace._core.runtime.cancel import (
    GRACE,
    Cancelled,
    CancelToken,
    ChildToken,
    Event,
    interrupts,
)
from headrace._core.runtime.dedicated_thread import DedicatedThread
from headrace._core.runtime.effects import Await, Endure, Job, Outcome, Until, ask, off_loop
from headrace._core.runtime.region import Region
from headrace._core.site import Site, handles
from headrace._resources import open_resources as resources
from headrace._streams import open_stream
from headrace._streams.held import Held
from headrace._streams.open_stream import Closer, OpenStream, Streams
from headrace._streams.reshape import passed_on
from headrace._values.errors import WiringError


class Using(r.Plan):
    """Runs the node that `provide` makes of what `open` gives."""

    kind, is_framed, takes_input = "using", True, True
    hidden_steps = ". Those inside using are made for each run: call provide on its reader"
    provide: Callable[[Any], Any]
    open: Callable[[], Any]
    name: str

    def __post_init__(self) -> None:
        super().__post_init__()
        self.awaits = _opens_async(self.open)
        if not self.awaits:
            self.traits = frozenset({r.ONE_THREAD})

    def written(self) -> str:
        return self.name


def _opens_async(opener: object) -> bool:
    """Whether this is known, before it is called, to give an async context manager."""
    opener = underlying(opener)
    return hasattr(opener, "__aenter__") or isasyncgenfunction(getattr(opener, "__wrapped__", None))


def using(provide: Callable[[Any], Any], open: Callable[[], Any], name: str) -> r.Plan:
    if not callable(open) or isinstance(open, AbstractContextManager | AbstractAsyncContextManager):
        raise WiringError(
            "using needs a function that makes a context manager, since it opens one for each "
            "run: write using(open_session), and not using(open_session())"
        )
    return Using((), None, provide, open, name)


@handles(Using)
def _run(site: Site[Using], value: Any, region: Region) -> Job:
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

    resource: resources.OpenResource

    def __init__(self, site: Site[Using], value: Any, region: Region) -> None:
        self.site, self.value, self.region = site, value, region
        self.plan = site.plan
        self.held, self.calls = Held(region.run), Calls()
        self._inside = region
        self._streams: list[Closer] = []  # Those that the steps have left open.
        self._body: Site | None = None

    def plainly(self, function: Callable[..., Any], *arguments: object) -> Job:
        """Call it where a plain step would be called."""
        if not on_loop.stays_on_loop(region := self.region):
            yield from off_loop(region)
        elif not region.run.on_loop():
            job = self.plainly(function, *arguments)
            return (yield from on_loop.there(job, region.unstoppable()))
        return function(*arguments)

    def steps(self, config: object, token: CancelToken) -> Job:
        inside = Region(self.region, token=token).provide(self.held).provide(self.calls)
        self._inside = inside
        return counted(contained(self._steps(config, inside), inside), inside)

    def _steps(self, config: object, region: Region) -> Job:
        site = self.site
        with notes.Blaming(site, region.run):
            plan = build.step(self.plan.provide(config), "using")
            if plan.wires:
                raise build.outside_graph()
        self._body = body = site.adopt(plan)
        if not plan.takes_input:
            drop(site, self.value, region, "the reader's pipeline takes no input")
        result = yield from body.execute(self.value, region)
        yield from settled(region, result)
        self._streams = open_stream.still_open(region)
        # The last step may have returned after its timeout, which must not pass for success.
        region.token.check()
        return result

    def kept_open(
        self, result: Any, leave: Callable[[BaseException | None], Job]
    ) -> Outcome | None:
        """`result`, made to `leave` when its last stream has closed; None if it has none."""
        lazy = [
            each for each in one_shot.iterators(result) if one_shot.usage(type(each)) != "handle"
        ]
        if not lazy:
            return None
        reasons: list[BaseException | None] = []
        run, thread = self.region.run, DedicatedThread.claim()

        def release(opened: OpenStream, reason: BaseException | None) -> None:
            if reason is None and opened.home.token.cancelled:
                reason = Cancelled()
            elif reason is None and opened.is_dropped and run.returned:
                reason = GeneratorExit()  # Nobody can tell us whether its reader succeeded.
            reasons.append(reason)
            if len(reasons) == len(self.resource.streams):
                first = next((each for each in reasons if each is not None), None)
                closing.soon(leave(first), run)

        new = {id(each): passed_on(self.site, self.region, each) for each in lazy}
        for stream in new.values():
            stream.opened.at_end(partial(release, stream.opened))
            stream.opened.keeps_resource, stream.opened.thread = True, thread
            stream.opened.end_with_its_region()
        self.resource.streams = [stream.closer for stream in new.values()]
        if not self.site.repeats:
            run.state(Streams).kept += new.values()
        return Outcome(one_shot.substitute(result, new))

    def left(self, error: BaseException | None, exit_: Callable[..., Job]) -> Job:
        """End all that is inside, and then leave the resource, which cannot hide `error`."""
        reason = error
        if self._streams or self.region.run.closing:
            reason = yield from self._tried(self._streams_closed(reason), reason)
        if self.calls.running and not isinstance(reason, KeyboardInterrupt):
            reason = yield from self._calls_returned(reason)
        if self.held.generators:
            reason = yield from self._tried(self.held.closed(reason, self.region), reason)
        if reason is None and self.region.token.cancelled:
            reason = Cancelled()  # It came while we waited, and our caller has been told so.
        shown = notes.original(reason)
        if interrupts(reason) and not isinstance(reason, KeyboardInterrupt):
            shown = self.resource.impatient_error() or shown
        told = (type(shown), shown, shown.__traceback__) if shown is not None else (None,) * 3
        reason = yield from self._tried(exit_(*told), reason, shown)
        if self._body is not None:
            self._body.let_go()
        if reason is not error:
            raise reason

    def _streams_closed(self, reason: BaseException | None) -> Job:
        """Close the half-read streams, whose workers would go on using the resource."""
        streams, self._streams = self._streams, []
        yield from open_stream.close_all(streams, self.region, reason, "with its resource")
        # If the result had streams, we are part of their closing, and must not wait for ourselves.
        if not self.resource.streams:
            yield from closing.finished(self.region)

    def _calls_returned(self, reason: BaseException | None) -> Job:
        """Wait for the calls inside. Gives `reason`, or the interruption that came meanwhile."""
        try:
            stop = yield from resources.calls_ended(self.calls, self._inside, reason)
        except (KeyboardInterrupt, SystemExit) as interrupt:
            return interrupt
        return reason if stop is None or interrupts(reason) else stop

    def _tried(self, job: Job, reason: BaseException | None, shown: object = None) -> Job:
        """Run clean-up. Gives the error to raise: `reason`, or one that takes its place."""
        try:
            yield from job
        except GeneratorExit:
            raise
        except BaseException as problem:
            if problem is shown or problem is notes.original(reason):
                return reason
            if interrupts(problem):  # It must not keep the resource from being left.
                return reason if interrupts(reason) else problem
            notes.blame(problem, self.site, self.region.run)
            # If the resource has cancelled the steps itself, as its timeout would, it says why.
            is_own = isinstance(problem, TimeoutError | ExceptionGroup) and interrupts(reason)
            if reason is None or (is_own and not self.region.token.cancelled):
                return problem
            notes.also_failed(reason, [problem])
        return reason


def _with(use: _Use, manager: Any) -> Job:
    def leave(reason: BaseException | None) -> Job:
        try:
            yield from use.left(reason, partial(use.plainly, manager.__exit__))
        finally:
            use.resource.end()

    use.resource = resources.OpenResource(use.region)
    try:
        use.region.token.check()
        config = yield from use.plainly(manager.__enter__)
    except BaseException:
        use.resource.end()
        raise
    try:
        result = yield from use.steps(config, use.region.token)
    except GeneratorExit:
        use.resource.end()
        raise
    except BaseException as error:
        yield from leave(error)
        raise
    owner = _OwningThread(leave, use.region)
    if (kept := use.kept_open(result, owner.leave)) is None:
        yield from leave(None)
        return result
    if not on_loop.stays_on_loop(use.region):  # There `plainly` finds the way back.
        owner.hold()
    return kept.value


class _OwningThread:
    """The thread that has entered a plain resource, whose stream another thread may close."""

    def __init__(self, leave: Callable[[BaseException | None], Job], region: Region) -> None:
        self._leave, self._region = leave, region
        self._errands: errands.Errands | None = None

    def hold(self) -> None:
        self._errands, self._is_pools = errands.hold_this_thread(self), pool.is_here()

    def leave(self, reason: BaseException | None) -> Job:
        if (owner := self._errands) is None:
            return (yield from self._leave(reason))
        done, outcomes, region = Event(), list[Outcome](), self._region

        def errand() -> None:
            outcomes.append(blocking.drive(self._leave(reason)))
            owner.let_go(self)
            done.set()

        # The owner is free at once, or soon, unless it is in the user's own code, which may be
        # waiting for us. Then there is nothing for it but to leave the resource here.
        is_expected = self._is_pools or pool.is_here() or region.run.on_loop()
        if not owner.is_here():
            owner.send(errand)
            yield Endure(done, region, GRACE if is_expected else 0)
            if not done.is_set and region.token.cancelled and self._is_pools:
                return None  # It is in an abandoned call, and the run waits for it.
        if owner.is_here() or owner.take_back(errand):
            yield from off_loop(region)
            errand()
        while not done.is_set:
            yield Endure(done, region, GRACE)
        return outcomes.pop().unwrap()


class _InTask:
    """An async resource, in a task of its own that outlives the steps if they give a stream."""

    def __init__(self, use: _Use, manager: Any) -> None:
        self._use, self._manager = use, manager
        self._token = ChildToken(use.region.token)
        self._outcome = self._ending = Outcome()
        self._reason: BaseException | None = None
        self._delivered, self._released = Event(), Event()
        self._is_unwound = Event()  # All that is left to wait for, if anything, is a thread.
        self._may_cancel = True

    def job(self) -> Job:
        use, region = self._use, self._use.region
        try:
            region.token.check()
            region.run.loop()  # It raises if there can be none.
            # Not under our token, whose cancelling of a task could land in the leaving.
            apart, use.resource = region.unstoppable(), resources.OpenResource(region)
            try:
                ended = blocking.start_apart(ask(Await(self._hold(), apart)), apart, on_loop=True)
            except BaseException:
                use.resource.end()
                raise
            ended.listen(use.resource.end)
            try:
                yield Until(self._delivered, region)
            except GeneratorExit:
                raise
            except BaseException as error:
                self._token.cancel()
                self._release(error)
                if isinstance(error, KeyboardInterrupt):
                    region.run.interrupt()
                ended.listen(self._is_unwound.set)
                yield Endure(self._is_unwound, region, GRACE)
                while not (ended.is_set or use.resource.impatient_error()):
                    yield Endure(ended, region, GRACE)
                raise
        finally:
            self._token.detach()
        outcome, self._outcome = self._outcome, Outcome()  # So as not to keep a stream alive.
        return outcome.unwrap()

    def _release(self, reason: BaseException | None) -> None:
        self._reason = self._reason or reason
        self._released.set()

    def _leave(self, reason: BaseException | None) -> Job:
        use, cancellation = self._use, None
        try:
            yield from use.held.closed(reason, use.region)  # In the task that read them.
        finally:
            self._release(reason)
        while not (use.resource.left.is_set or use.resource.impatient_error()):
            cancellation = (yield Endure(use.resource.left, use.region, GRACE)) or cancellation
        self._ending.unwrap()
        if cancellation is not None:
            raise cancellation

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
            if not self._delivered.is_set:
                self._outcome = self._ending
        finally:
            self._may_cancel = False
            self._token.unlisten(cancel)
            self._use.resource.end()
            self._delivered.set()

    async def _entered(self) -> None:
        from headrace._core.runtime.tasks import drive, until

        use, region = self._use, self._use.region.unstoppable()
        self._token.check()
        manager = use.plan.open() if self._manager is None else self._manager
        config = await manager.__aenter__()
        self._outcome = await drive(use.steps(config, self._token), self._token)
        self._may_cancel, (result, error) = False, self._outcome
        if self._token.cancelled and use.calls.running:
            self._is_unwound.set()
        if error is None and (kept := use.kept_open(result, self._leave)) is not None:
            self._outcome, kept = kept, None
            self._delivered.set()
            try:
                await until(self._released)
                error = self._reason
            except BaseException as cancelled:  # By the resource itself, or as the loop closes.
                error = cancelled

        def exit_(*told: object) -> Job:
            return ask(Await(manager.__aexit__(*told), region))

        (await drive(use.left(error, exit_), region.token)).unwrap()
