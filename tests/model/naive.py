"""What a plan should do, worked out one thing at a time, with no thread and no shortcut.

Where real work overlaps and is then cut short, nobody can say how far it got. The model then lists
those steps as `loose`, and if the result itself could differ, says that it is `undecided`.
"""

from collections import Counter
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from headrace import InvalidRow, StepTimeout, TooManyRejects, WiringError
from tests.model.plans import Boom, Halt, is_bad, mixed, number, rows_for

ATTEMPTS = 2


class Fault(NamedTuple):
    kind: str  # "once", "always", "bug", "timeout" or "halt"
    name: str
    value: int


class Expired(BaseException):
    pass


class Staged(NamedTuple):
    name: str
    content: object  # None where a loose step may or may not have staged something
    appends: bool
    is_rejects: bool = False


class Region:
    def __init__(self, kind):
        self.kind, self.staged, self.appended = kind, [], set()


def failures(error):
    return [error, *getattr(error, "beside", ())]


def catchable(error):
    return not any(isinstance(each, WiringError) for each in failures(error))


def too_many(error):
    return any(isinstance(each, TooManyRejects) for each in failures(error))


class Model:
    def __init__(self, plan, value, fault=None):
        self.fault, self.fired = fault, False
        self.calls, self.published, self.counts = [], [], Counter()
        self.loose_calls, self.loose_outputs = set(), set()
        self.undecided = self.retried = False
        self.under_timeout = set()
        self.regions = []
        self.result = self.error = None
        try:
            with self.region("run"):
                self.result = self.run(plan, value)
        except (Exception, Halt) as error:
            self.error = error

    # Publishing

    def inside(self, kind):
        return any(region.kind == kind for region in self.regions)

    @contextmanager
    def region(self, kind):
        self.regions.append(region := Region(kind))
        try:
            yield region
        except BaseException as error:
            self.regions.pop()
            if too_many(error):
                self.publish([output for output in region.staged if output.is_rejects], region)
            raise
        self.regions.pop()
        self.stage(*region.staged)

    def stage(self, *outputs):
        if self.inside("scope"):
            self.regions[-1].staged += outputs
        else:
            self.publish(outputs)

    def publish(self, outputs, *failed):
        for output in outputs:
            if output.content is None:
                self.loose_outputs.add(output.name)
            else:
                self.published.append((output.name, output.content))
            for region in [*self.regions, *failed] if output.appends else ():
                region.appended.add("maybe" if output.content is None else "yes")

    def waiting(self):
        outputs = (output for region in self.regions for output in region.staged)
        return Counter(output.content is None for output in outputs if not output.is_rejects)

    def refuse_after_sink(self, before):
        if (new := self.waiting() - before)[False]:
            raise WiringError
        self.undecided |= bool(new)

    def loosen(self, *parts, by_the_fault=False):
        for part in chain.from_iterable(part.walk() for part in parts):
            self.loose_calls.add(part.name)
            self.undecided |= bool(self.fault) and self.fault.name == part.name and not by_the_fault
            if part.kind in ("save", "sink"):
                self.stage(Staged(part.name, None, part["appends"] or part["style"] == "appends"))
            if part["rejects"]:
                # If there are too many, they are published whatever becomes of the scope.
                self.publish([Staged(part.name, None, part["rejects"] == "appends", True)])

    # Steps

    def call(self, part, value):
        self.calls.append(call := (part.name, number(value)))
        if self.inside("timeout"):
            self.under_timeout.add(call)
        if (
            self.fault
            and call == self.fault[1:]
            and (self.fault.kind == "always" or not self.fired)
        ):
            self.fired = True
            kinds = {"bug": NameError, "timeout": Expired, "halt": Halt}
            self.faulty = kinds.get(self.fault.kind, Boom)(part.name)
            raise self.faulty

    def is_the_fault(self, error):
        return error is not None and error is getattr(self, "faulty", None)

    def run(self, part, value):
        first, second, *_ = *part.parts, None, None
        before = self.waiting()
        match part.kind:
            case "call":
                self.call(part, value)
                if is_bad(part, value):
                    raise Boom(part.name)
                return mixed(part.name, value)
            case "save":
                self.call(part, value)
                self.stage(Staged(part.name, number(value), part["appends"]))
                if is_bad(part, value):
                    raise Boom(part.name)
                return mixed(part.name, value)
            case "chain" | "then" | "tap" | "bind":
                result = self.run(first, value)
                if part.kind != "then" or not has_declared_sink(second):
                    self.refuse_after_sink(before)
                later = self.run(second, result if part.kind in ("chain", "tap") else value)
                return result if part.kind == "tap" else later
            case "group" if part["at_once"]:
                return self.at_once(part, [partial(self.run, each, value) for each in part.parts])
            case "group" | "zip":
                return tuple([self.run(each, value) for each in part.parts])
            case "spread":
                pair = self.run(first, value), self.run(second, value)
                self.refuse_after_sink(before)
                return pair
            case "when":
                return self.run(first if number(value) % 2 else second, value)
            case "runs":
                for inner in part.parts:
                    with self.region("run"):
                        value = self.run(inner, value)
                return value
            case "retry":
                return self.retry(lambda: self.run(first, value))
            case "recover":
                return self.recover(lambda: self.run(first, value))
            case "timeout":
                return self.timeout(lambda: self.run(first, value))
            case "or_else":
                try:
                    with self.region("attempt") as region:
                        return self.run(first, value)
                except Exception as error:
                    if not catchable(error) or "yes" in region.appended:
                        raise
                    self.undecided |= bool(region.appended)
                    return self.run(second, value)
            case "fail_fast":
                return self.until_one_fails(part, [partial(self.run, p, value) for p in part.parts])
            case "graph":
                return self.graph(part, value)
            case "limited" | "using":
                return self.run(first, value)
            case "on_loop":
                # There a plain step is not stopped by a timeout or cancellation that it sets off.
                is_aimed = self.fault and self.fault.name in [each.name for each in part.walk()]
                self.undecided |= bool(is_aimed) and self.fault.kind in ("timeout", "halt")
                return self.run(first, value)
            case "ensure":
                result = self.run(first, value)
                self.refuse_after_sink(before)
                return result
            case "atomic":
                with self.region("scope"):
                    return self.run(first, value)
            case "flow":
                return self.read(part.parts, value, None)

    def recover(self, attempt):
        try:
            with self.region("attempt"):
                return attempt()
        except Exception as error:
            if not catchable(error):
                raise
            return -1

    def timeout(self, attempt):
        try:
            with self.region("timeout"):
                return attempt()
        except Expired:
            self.faulty = StepTimeout()
            raise self.faulty from None

    def until_one_fails(self, part, members):
        results, errors = [], []
        with self.region("attempt"):
            for member in members:
                try:
                    results.append(member())
                except BaseException as error:
                    errors += [error] * (error not in errors)  # A shared wire fails only once.
            if errors:
                self.undecided |= len(errors) > 1 or too_many(errors[0])
                self.loosen(part, by_the_fault=self.is_the_fault(errors[0]))
                for region in self.regions:  # Its appends may not have been reached.
                    region.appended = {"maybe"} if region.appended else set()
                self.undecided |= any(region.appended for region in self.regions)
                raise errors[0]
        return tuple(results)

    def graph(self, part, value):
        first, second, third = part.parts
        known, depth = [], len(self.regions)

        def shared():
            if not known:  # It is worked out in the graph's region, and not in the asker's.
                self.regions, inner = self.regions[:depth], self.regions[depth:]
                try:
                    with self.region("wire") as wire:
                        before = self.waiting()
                        result = self.run(first, value)
                        self.refuse_after_sink(before)
                    known.append((result, None))
                except Exception as error:
                    known.append((None, error))
                    for region in inner:
                        region.appended |= wire.appended
                    # A branch that came for it late may find the second attempt's outcome.
                    self.undecided |= part["at_once"] and part["guard"] == "retry"
                except Expired:  # Of the timeout around the graph, and not of the asker's.
                    self.undecided |= part["guard"] == "timeout"
                    raise
                finally:
                    self.regions += inner
            if known[0][1] is not None:
                raise known[0][1]
            return known[0][0]

        def attempt():
            if part["guard"] == "retry" and known and known[0][1] is not None:
                known.clear()
            return self.run(second, shared())

        left = partial(getattr(self, part["guard"]), attempt) if part["guard"] else attempt
        members = left, lambda: self.run(third, shared())
        if part["fail_fast"]:
            return self.until_one_fails(part, members)
        return self.at_once(part, members) if part["at_once"] else (left(), members[1]())

    def retry(self, attempt):
        for tries in range(1, ATTEMPTS + 1):
            try:
                with self.region("attempt") as region:
                    return attempt()
            except Exception as error:
                if not catchable(error) or tries == ATTEMPTS or "yes" in region.appended:
                    raise
                self.undecided |= bool(region.appended)
                self.retried = True

    def at_once(self, part, members):
        results, errors = [], []
        for member in members:
            try:
                results.append(member())
            except Exception as error:
                errors += [each for each in failures(error) if each not in errors]
            except BaseException:
                self.loosen(part, by_the_fault=True)
                raise
        if errors:
            errors[0].beside = errors[1:]
            if len(errors) > 1 and too_many(errors[0]):  # Then any stream still open keeps its own.
                self.loosen(*(each for each in part.walk() if each["rejects"]), by_the_fault=True)
            raise errors[0]
        return tuple(results)

    # Streams

    def read(self, parts, value, rows):
        """Run a flow, or with `rows` a fork's branch."""
        *steps, end = parts
        opened = []
        try:
            rows = self.connect(steps, value, rows, opened)
            if end.kind == "fork":
                with self.region("scope"):
                    return self.fork(end, steps, rows, opened)
            if end.kind == "drop":
                if len(steps) > 1 or steps[0]["style"] != "list":
                    self.undecided |= any(step.kind == "started" for step in steps)
                    raise WiringError
                return 0
            rows = list(self.calling(end, rows) if end.kind not in ("list", "gather") else rows)
        except BaseException as error:
            self.close(opened, error)
            if not isinstance(error, Exception):
                self.interrupt(parts)
            raise
        if end.kind == "sink":
            self.stage(Staged(end.name, tuple(map(number, rows)), end["style"] == "appends"))
            return len(rows)
        return rows if end.kind in ("list", "gather") else number(rows)

    def interrupt(self, parts):
        if any((part["workers"] or 1) > 1 for part in parts):
            self.loosen(*parts, by_the_fault=True)  # Finished rows may not have been passed on.
        # These are loops inside one call, which cannot be killed.
        self.loose_calls |= {part.name for part in parts if part.kind in ("rows", "relay", "sink")}

    def connect(self, steps, value, rows, opened):
        started = [n for n, step in enumerate(steps) if step.kind == "started"]
        if started:

            def attempt():
                try:
                    rest = self.connect(steps[: started[0]], value, None, opened)
                    is_list = started[0] == 1 and steps[0]["style"] == "list"
                    return rest if is_list else chain(list(islice(rest, 1)), rest)
                except BaseException as error:
                    self.close(opened, error)
                    raise

            rows = self.retry(attempt)
        for n, step in list(enumerate(steps))[started[0] + 1 if started else 0 :]:
            rows = getattr(self, step.kind)(
                step, value if rows is None else rows, opened, steps[:n]
            )
        return rows

    def close(self, opened, error, names=None):
        """End the steps that are still open, from the source on."""
        reason = error
        for name, finish in opened.copy():
            if names is None or name in names:
                opened.remove((name, finish))
                try:
                    finish(reason)
                except TooManyRejects as problem:
                    reason = problem
        if reason is not error:
            raise reason

    def calling(self, part, rows):
        for row in rows:
            self.call(part, row)
            yield row

    def rejecting(self, part, rows, judge, opened, upstream):
        """`judge(row)` gives the row to pass on, or raises."""
        rejected, seen, limit = [], 0, part["limit"]

        def finish(error):
            if part["rejects"] and (error is None or too_many(error)):
                self.stage(Staged(part.name, tuple(rejected), part["rejects"] == "appends", True))
            if error is None and rejected and repr(limit) != "1.0":
                share = len(rejected) / seen
                if not isinstance(limit, int) and (
                    share == 1 or share > (1 if limit is None else limit)
                ):
                    raise TooManyRejects

        def cut_short(error):
            if not is_done:
                self.loosen(*upstream, part, by_the_fault=self.is_the_fault(error))
                # The rows read ahead may be too many rejects, which shows as the stream closes.
                self.undecided |= error is None and any(step["rejects"] for step in upstream)

        is_done = False
        if (part["workers"] or 1) > 1:
            opened.insert(0, (part.name, cut_short))
        opened.append((part.name, finish))
        opened.sort(key=lambda entry: [*(s.name for s in upstream), entry[0]].index(entry[0]))
        for row in rows:
            seen += 1
            try:
                with self.region("item"):
                    result = judge(row)
            except Exception as error:
                is_bug = any(isinstance(each, NameError) for each in failures(error))
                if not part["rejects"] or is_bug or not catchable(error):
                    raise
                rejected.append(number(row))
                self.counts[part.name] += 1
                if isinstance(limit, int) and len(rejected) > limit:
                    raise TooManyRejects from None
            else:
                yield result
        is_done = True
        self.close(opened, None, [part.name])

    def rows(self, part, value, opened, upstream):
        rows = self.calling(part, rows_for(part, value))
        if part["style"] == "list":
            return iter(list(rows))
        return self.validate(part, rows, opened, upstream) if part["rejects"] else rows

    def each(self, part, rows, opened, upstream):
        return self.rejecting(
            part, rows, lambda row: self.run(part.parts[0], row), opened, upstream
        )

    def validate(self, part, rows, opened, upstream):
        def judge(row):
            if is_bad(part, row):
                raise InvalidRow
            return row

        return self.rejecting(part, rows, judge, opened, upstream)

    def keep(self, part, rows, opened, upstream):
        for row in self.calling(part, rows):
            if number(row) % 3:
                yield row
            else:
                self.counts[part.name] += 1

    def take(self, part, rows, opened, upstream):
        yield from islice(rows, part["count"])
        self.close(opened, None, [step.name for step in upstream])

    def regroup(self, part, rows, opened, upstream):
        if part["by"] != "batch":
            yield from self.rejecting(part, rows, lambda row: row, opened, upstream)
            return
        while pair := list(islice(rows, 2)):
            yield from pair

    def relay(self, part, rows, opened, upstream):
        return self.calling(part, rows)

    def fork(self, part, upstream, source, opened):
        rows, results, errors, unread = [], [], [], 0
        try:
            rows.extend(source)
        except BaseException as error:
            errors.append(error)
            self.close(opened, error)
        for branch in part.parts:
            try:
                with self.region("branch"):
                    results.append(self.read(branch.parts, None, iter(rows)))
            except BaseException as error:
                errors.append(error)
            unread += any(step.kind == "take" for step in branch.parts)
        if errors:
            # A branch may not get as far as its own error, nor the source as far as its.
            self.undecided |= len(errors) > 1 or unread == len(part.parts)
            self.loosen(*upstream, part, by_the_fault=self.is_the_fault(errors[0]))
            if any(step.kind == "started" for step in upstream):  # Before the scope began.
                self.undecided |= any((step["workers"] or 1) > 1 for step in upstream)
            if not too_many(errors[0]):
                self.regions[-1].staged.clear()
            raise errors[0]
        if unread == len(part.parts):
            self.loosen(*upstream)
        return tuple(results)


def has_declared_sink(part):
    if part.kind in ("runs", "bind", "using"):
        return part.kind == "bind" and has_declared_sink(part.parts[0])
    return part.kind == "sink" or any(map(has_declared_sink, part.parts))
