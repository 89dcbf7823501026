"""Plain steps as straight-line source.

The code does the ordinary case itself. For any other, such as an error, a coroutine or an iterator,
it calls the helper that the handler would call, and carries on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

from headrace._core.handlers import call, fallback, groups, retry, sequence
from headrace._core.handlers.first_item import with_first_items
from headrace._core.plan import one_shot
from headrace._core.plan import records as r
from headrace._core.rules import cleanup, notes
from headrace._core.runtime import blocking
from headrace._core.runtime.effects import Job
from headrace._core.runtime.region import Attempt, Region, ambient
from headrace._core.site import Site
from headrace._values.validated import Validated

# Python limits the depth of indentation, of blocks and of brackets.
_MOST_LINES, _MOST_INDENTS, _MOST_ATTEMPTS, _MOST_FRAMES, _MOST_MEMBERS = 7000, 60, 3, 4, 50


class Code(NamedTuple):
    lines: list[str]
    names: dict[str, Any]
    variables: list[str]
    uses_region: bool  # On every run, and not only when something is unusual.


def compile_steps(
    site: Site,
    given: str,
    into: str,
    region: str,
    *,
    prefix: str = "",
    checks_token: bool = False,
    has_listeners: bool = False,
) -> Code | None:
    """Lines that take the variable `given` through `site`. None if it needs its handlers.

    `region` is source for the region to work in. With `checks_token`, the variable `token` is
    checked before each call.
    """
    compiler = _Compiler(region, prefix, checks_token, has_listeners)
    try:
        compiler.write(site, given, into)
    except _NeedsHandlers:
        return None
    return Code(compiler.lines, compiler.names, compiler.variables, compiler.uses_region)


class _NeedsHandlers(Exception):
    pass


class _Compiler:
    """Each kind of record has a method, which takes the variable `given` to another, `into`."""

    def __init__(self, region: str, prefix: str, checks_token: bool, has_listeners: bool) -> None:
        self.lines: list[str] = []
        self.names, self.variables, self.uses_region = dict(_HELPERS), list[str](), False
        self._region, self._prefix = region, prefix
        self._checks_token, self._has_listeners = checks_token, has_listeners
        self._indents = self._attempts = 0

    def _bind(self, value: object) -> str:
        self.names[name := f"{self._prefix}bound{len(self.names)}"] = value
        return name

    def _variable(self) -> str:
        self.variables.append(name := f"{self._prefix}v{len(self.variables)}")
        return name

    def _add(self, *lines: str) -> None:
        self.lines += ["    " * self._indents + line for line in lines]

    @contextmanager
    def _under(self, header: str) -> Iterator[None]:
        self._add(header)
        self._indents = (outside := self._indents) + 1
        yield
        self._indents = outside

    def write(self, site: Site, given: str, into: str) -> None:
        plan, method = site.plan, _METHODS.get(type(site.plan))
        is_large = len(self.lines) > _MOST_LINES or self._indents > _MOST_INDENTS
        if method is None or is_large or plan.awaits or plan.wires:
            raise _NeedsHandlers
        reads_rows = isinstance(plan, r.Call) and plan.reads_rows and not given.startswith("(")
        if site.needs_handler:
            method = partial(_Compiler._framed, method=method)
        elif isinstance(plan, r.Chain) or not (plan.parts or reads_rows):
            return method(self, site, given, into)
        # An iterator goes through the handler, which checks that it is read exactly once.
        by_handler = f"drive({self._bind(site)}.execute({given}, {self._region}))"
        self._add(f"if {_is_one_shot(given)}: {into} = {by_handler}")
        with self._under("else:"):
            method(self, site, given, into)

    def _framed(self, site: Site, given: str, into: str, method: Callable[..., None]) -> None:
        is_attempt = isinstance(site.plan, r.Retry | r.Recover)
        is_too_deep = site.plan.depth > _MOST_FRAMES or (is_attempt and self._attempts)
        if is_too_deep or (lines := site.code_around(self._bind, into, self._region)) is None:
            raise _NeedsHandlers
        self._add(*lines[0])
        with self._under("try:"):
            method(self, site, given, into)
        self._add(*lines[1])

    def constant(self, site: Site[r.Constant], given: str, into: str) -> None:
        self._add(f"{into} = {self._bind(site.plan.value)}")

    def call(self, site: Site[r.Call], given: str, into: str) -> None:
        plan, here = site.plan, self._bind(site)
        called = f"{self._bind(site.function)}({given})"
        # Without the adapter. The members of a tuple that is written out are its arguments.
        if type(site.function) is partial and plan.passing == "nothing":
            called = f"{self._bind(plan.fn)}()"
        elif type(site.function) is partial and plan.passing == "spread":
            fn = self._bind(plan.fn)
            spread = f"{fn}(*{given}) if type({given}) is tuple else {called}"
            called = fn + given if given.startswith("(") else spread
        if self._checks_token:
            self._add("if token.cancelled: token.check()")
        # `seen` is the class of its last ordinary result, so one comparison clears the next.
        seen = self._bind(None)
        self._add(
            f"global {seen}",
            f"try: {into} = {called}",
            f"except Exception as error: blame({here}, {given}, error, {self._region}); raise",
        )
        # What follows goes in an `else`, which saves Python 3.11 a jump over the `except`.
        if self._indents < _MOST_INDENTS // 2:
            self._add("else:")
            self._indents += 1
        self._add(
            f"if type({into}) is not {seen}:",
            f"    if type({into}) in SETTLED: {seen} = type({into})",
            f"    else: {into} = settle({here}, {given}, {into}, {self._region})",
        )

    def chain(self, site: Site, given: str, into: str) -> None:
        (first, *others), news = site.children, self._news()
        value, spare = self._variable(), self._variable()
        self.write(first, given, value if others else into)
        for step in others:
            if doubts := news + [_is_one_shot(value)] * (not step.plan.takes_input):
                follow = f"follow({self._bind(step)}, {value}, {self._region})"
                self._add(f"if {' or '.join(doubts)}: {follow}")
            self.write(step, value, into if step is others[-1] else spare)
            self._add(f"del {value}")  # It may be large.
            value, spare = spare, value

    def _news(self) -> list[str]:
        """A test for whether a step from here on has left something for an extension to see."""
        if not self._has_listeners:
            return []
        self.uses_region = True
        self._add(f"{(before := self._variable())} = len({self._region}.exits)")
        return [f"len({self._region}.exits) != {before}"]

    def group(self, site: Site[r.Group], given: str, into: str) -> None:
        plan, members = site.plan, site.children
        if plan.operator == "|" or len(members) > _MOST_MEMBERS:
            raise _NeedsHandlers
        if plan.operator == "then":
            news = self._news()
            for member, follower in pairwise(members):
                self._dropped(member, given, "then", member)
                for test in news:
                    self._add(
                        f"if {test}: {self._bind(follower)}.emit('follows', {self._region}, None)"
                    )
            return self.write(members[-1], given, into)
        results = [self._variable() for _ in members]
        for member, result in zip(members, results, strict=True):
            self.write(member, given, result)
        whole = f"({', '.join(results)},)" if plan.flat else reduce("({}, {})".format, results)
        self._add(f"{into} = {whole}", f"del {', '.join(results)}")

    def _dropped(self, site: Site, given: str, user: str, blamed: Site) -> None:
        self.write(site, given, result := self._variable())
        why = self._bind(f"{user} drops this step's result")
        refusal = f"drop({self._bind(blamed)}, {result}, {self._region}, {why})"
        self._add(f"if {_is_one_shot(result)}: {refusal}", f"del {result}")

    def tap(self, site: Site, given: str, into: str) -> None:
        self._dropped(site.children[0], given, "tap", site)
        self._add(f"{into} = {given}")

    def unnest(self, site: Site, given: str, into: str) -> None:
        self.write(site.children[0], given, into)
        here = self._bind(site)
        self._add(
            f"try: {into} = flattened({into}, {here}.plan.width)",
            f"except Exception as error: note_step(error, {here}, {self._region}.run); raise",
        )

    def ensure(self, site: Site, given: str, into: str) -> None:
        self.write(site.children[0], given, verdict := self._variable())
        judge = f"ensured({self._bind(site)}, {given}, {verdict}, {self._region})"
        is_valid = f"type({verdict}) is Validated and not {verdict}._errors"
        self._add(f"{into} = {verdict}._value if {is_valid} else {judge}", f"del {verdict}")

    def branch(self, site: Site, given: str, into: str, first: int = 0) -> None:
        test, *others = site.children[first:]
        if not others:
            return self.write(test, given, into)
        self.write(test, given, answer := self._variable())
        ask = f"is_true({self._bind(test)}, {answer}, {self._region})"
        with self._under(f"if {answer} if type({answer}) in BUILT_IN else {ask}:"):
            self._add(f"del {answer}")
            self.write(others[0], given, into)
        with self._under("else:"):
            self._add(f"del {answer}")
            self.branch(site, given, into, first + 2)

    def _attempt(self, body: Site, given: str, into: str) -> str:
        """Write the `try` of a retry or a fallback. Gives the variable that holds its region."""
        if self._attempts == _MOST_ATTEMPTS:
            raise _NeedsHandlers
        around, attempt, outer, result = self._region, *(self._variable() for _ in range(3))
        self._add(f"{attempt} = Attempt({around})")
        with self._under("try:"):
            self._add(f"{outer} = enter({attempt})")
            self._region, self._attempts, self.uses_region = attempt, self._attempts + 1, True
            with self._under("try:"):
                self.write(body, given, result)
                start = f"drive(start({result}, {given}, {self._bind(body)}, {attempt}))"
                self._add(f"if {_is_one_shot(result)}: {result} = {start}")
            self._region, self._attempts = around, self._attempts - 1
            self._add(
                f"except BaseException as error: fail({attempt}, error); raise",
                f"finally: leave({outer}); {attempt}.returned = True",
                f"if {attempt}.exits: succeed({attempt})",
                f"{into} = {result}; del {result}",
            )
        return attempt

    def retry(self, site: Site, given: str, into: str) -> None:
        failed, delay = self._variable(), self._variable()
        self._add(f"{failed} = 0")
        with self._under("while True:"):
            attempt = self._attempt(site.children[0], given, into)
            self._add(
                "except Exception as error:",
                f"    {failed} += 1",
                f"    {delay} = next_delay({self._bind(site)}, error, {attempt}, {failed})",
                f"    if {delay} is None: raise",
                "else: break",
                f"drive(pause({delay}, {attempt}))",
            )

    def recover(self, site: Site, given: str, into: str) -> None:
        (body, other), error = site.children, self._variable()
        attempt = self._attempt(body, given, into)
        with self._under(f"except Exception as {error}:"):
            self._add(f"if not may_recover({self._bind(site)}, {error}, {attempt}): raise")
            if not isinstance(site.plan, r.OrElse):
                self._add(f"{(given := self._variable())} = original({error})")
            self._attempts += 1  # A fallback is as deep in blocks as an attempt is.
            self.write(other, given, into)
            self._attempts -= 1
            self._add(f"forget({error}, {attempt}.run)")


def _is_one_shot(variable: str) -> str:
    return f"type({variable}) not in PLAIN and iterators({variable})"


def _drive(job: Job) -> Any:
    return blocking.drive(job).unwrap()


def settle(site: Site, given: Any, result: Any, region: Region) -> Any:
    """Finish the result of a call that was made without its handler."""
    if one_shot.usage(type(result)) in one_shot.REUSABLE:
        return result
    inside = Region(region)
    try:
        return _drive(cleanup.contained(call.settled(site, given, result, inside), inside))
    finally:
        inside.returned = True


_METHODS: dict[type[r.Plan], Callable[[_Compiler, Any, str, str], None]] = {
    r.Branch: _Compiler.branch,
    r.Call: _Compiler.call,
    r.Chain: _Compiler.chain,
    r.Constant: _Compiler.constant,
    r.Ensure: _Compiler.ensure,
    r.Group: _Compiler.group,
    r.OrElse: _Compiler.recover,
    r.Recover: _Compiler.recover,
    r.Retry: _Compiler.retry,
    r.Tap: _Compiler.tap,
    r.Unnest: _Compiler.unnest,
}

_HELPERS = {
    "Attempt": Attempt,
    "BUILT_IN": {bool, int, str, type(None)},  # whose truth no code of the user's decides
    "PLAIN": one_shot.PLAIN,
    "SETTLED": one_shot.SETTLED,
    "Validated": Validated,
    "blame": call.blame,
    "drive": _drive,
    "drop": sequence.drop,
    "ensured": sequence.ensured,
    "enter": ambient.set,
    "fail": cleanup.fail,
    "flattened": groups.flattened,
    "follow": sequence.follow,
    "forget": notes.forget,
    "is_true": sequence.is_true,
    "iterators": one_shot.iterators,
    "leave": ambient.reset,
    "may_recover": fallback.may_recover,
    "next_delay": retry.next_delay,
    "note_step": notes.blame,
    "original": notes.original,
    "pause": retry.pause,
    "settle": settle,
    "start": with_first_items,
    "succeed": cleanup.succeed,
}
