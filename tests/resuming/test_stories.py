"""Jobs as people write them, edited between two runs. Each load stands for a new process."""

import sys
import types
from contextlib import nullcontext
from pathlib import Path

import pytest

from headrace import JournalError, Node, Reader, WiringError, each, take
from tests.resuming.steps import JOURNAL, Bug, fail_after, finish, stamped
from tests.support import every_way, same

HEAD = """
import argparse, collections, configparser, contextlib, dataclasses, functools, pydantic
from headrace import Extract, Node, each, requires
from tests.resuming.steps import stamped
def paying(step, source=lambda: "abc"):
    return Extract(source) >> each(Node(step).checkpoint(version=1)) >> list
"""

paid = Node(stamped).checkpoint(version=1)


@pytest.fixture
def load(monkeypatch):
    def load(source, old="", new=""):
        assert old in source
        monkeypatch.setitem(sys.modules, "job", module := types.ModuleType("job"))
        exec(HEAD + source.replace(old, new), vars(module))
        return module.flow

    return load


# In each, "small" decides the results, "other" does not, and the second word names the former.
JOBS = {
    "a global that the source sets": (
        """
PROMPT, other = "", 1
def read():
    global PROMPT
    PROMPT = "small"
    return "abc"
flow = paying(lambda x: stamped(PROMPT), read)
""",
        "the global PROMPT",
    ),
    "a setting beside a counter": (
        """
class Job:
    def __init__(self):
        self.heat, self.calls = 0, 0
    def read(self):
        self.heat, other = sum(b"small"), 1
        return "abc"
    def ask(self, x):
        self.calls += 1
        return stamped(self.heat)
flow = paying((job := Job()).ask, job.read)
""",
        "the attribute heat of Job",
    ),
    "a setting made between two checkpoints that share their counters": (
        """
state = {"bill": collections.Counter()}
def first(x):
    state["bill"]["first"] += 1
    return x
def tune(rows):
    state["heat"], other = sum(b"small"), 1
    return rows
def second(x):
    state["bill"]["second"] += 1
    return stamped(state["heat"])
flow = paying(first) >> tune >> each(Node(second).checkpoint(version=1)) >> list
""",
        "the global state",
    ),
    "checkpoints that using makes, and that share a counter": (
        """
calls, other = [], 1
@requires
def first(client, x):
    calls.append(x)
    return x
@requires
def second(client, x):
    calls.append(x)
    return stamped("small")
stage = lambda step: each(step.checkpoint(version=1)) >> list
flow = Extract("abc") >> (first.map(stage) >> second.map(stage)).using(contextlib.nullcontext)
""",
        "the code of second",
    ),
    "an object that all the steps share": (
        """
class Job:
    model = None
    def __init__(self):
        self.output, self.began, self.last = "other", stamped(0), ""
    def read(self):
        self.read_at = stamped(0)
        return "abc"
    def first(self, x):
        self.last = x
        return self.last
    def second(self, x):
        self.last = x
        return stamped((self.model, self.last))
(job := Job()).model = "small"
flow = paying(job.first, job.read) >> each(Node(job.second).checkpoint(version=1)) >> list
""",
        "the attribute model of Job",
    ),
    "an object that its method hands on": (
        """
class Job:
    def ask(this, x):
        return stamped(dict(vars(this)))
(job := Job()).model, other = "small", 1
flow = paying(job.ask)
""",
        "the Job object",
    ),
    "a command-line argument": (
        """
args = argparse.Namespace(model="small", output="other")
flow = paying(lambda x: stamped(args.model))
""",
        "the argument model",
    ),
    "an ini file": (
        """
(ini := configparser.ConfigParser()).read_dict({"api": {"model": "small"}})
other = 1
flow = paying(lambda x: stamped(ini["api"]["model"]))
""",
        "the global ini",
    ),
    "a docstring that is the prompt": (
        """
def ask(x):
    "small"
    return stamped(ask.__doc__)  # other
flow = paying(ask)
""",
        "the docstring of ask",
    ),
    "a property that only a template names": (
        """
class Document:
    title = property(lambda self: "small")
    size = property(lambda self: "other")
flow = paying(lambda d: stamped("On {d.title}".format(d=d)), lambda: [Document()])
""",
        "the code of Document.<lambda>",
    ),
    "a function inside a library's callable object": (
        """
Tool = type("Tool", (), {"__module__": "pytest", "__call__": lambda self, x: self.run(x)})
(tool := Tool()).run, other = lambda x: stamped("small"), 1
flow = paying(tool)
""",
        "the code of <lambda>",
    ),
    "a pydantic validator": (
        """
class Reply(pydantic.BaseModel):
    text: str
    @pydantic.field_validator("text")
    @classmethod
    def tidy(cls, text):
        return text + "small"
    def score(self):
        return "other"
flow = paying(lambda x: stamped(Reply(text=x).text))
""",
        "the code of Reply.tidy",
    ),
    "a pydantic schema's description": (
        """
class Reply(pydantic.BaseModel):
    "small"
    def score(self):
        return "other"
flow = paying(lambda x: stamped(Reply.model_json_schema()))
""",
        "Reply.__doc__",
    ),
}


@pytest.mark.parametrize(("job", "part"), JOBS.values(), ids=JOBS)
def test_what_decides_the_results_is_a_change_however_often_it_is_asked(load, job, part):
    first = fail_after(load(job))
    changed = load(job, "small", "large")
    for flow in (changed, changed, load(job, "small", "large")):
        with pytest.raises(JournalError, match=f"has changed in {part}"):
            finish(flow)
    assert finish(load(job)) == first


@pytest.mark.parametrize("job", [job for job, _ in JOBS.values()], ids=JOBS)
def test_the_rest_is_no_change_in_this_process_or_the_next(load, job):
    first = fail_after(flow := load(job))
    assert fail_after(flow) == fail_after(flow) == first
    assert (
        finish(load(job.replace("other = 1", "other = 2").replace('"other"', '"mended"'))) == first
    )


def test_what_an_earlier_step_keeps_counting_is_no_change(load):
    job = """
stats = {"read": 0}
def read():
    for x in "abc":
        stats["read"] += 5
        yield x
flow = paying(lambda x: stats and stamped(x), read)
"""
    assert fail_after(load(job)) == finish(load(job, "5", "7"))


@pytest.mark.parametrize(
    "use",
    [
        "self.model",
        "(lambda: self.model)()",
        "super().name()",
        "show(x, self)",
        "show(self, x)",
        "f'{self}'",
        "self.__dict__",
        "[self][0].model",
    ],
)
def test_every_way_to_read_an_attribute_of_self_is_seen(load, use):
    job = f"""
show = lambda *both: [getattr(each, "mod" + "el", None) for each in both]
class Base:
    model = "small"
    def name(self):
        return self.model
    __str__ = name
class Job(Base):
    def ask(self, x):
        return {use}
job = Job()
# later
flow = paying(job.ask)
"""
    fail_after(load(job))
    with pytest.raises(JournalError, match="has changed"):
        finish(load(job, "# later", "job.model = 'large'"))


def test_a_changed_class_of_a_later_input_stays_refused(load):
    job = """
class Document:
    def __str__(self):
        return "small"
flow = paying(str, lambda: [1, Document()])
"""
    fail_after(load(job))
    for _ in range(2):
        with pytest.raises(JournalError, match="Document"):
            finish(load(job, "small", "large"))


def test_a_value_that_differs_in_every_run_can_be_accepted(load):
    job = "BEGAN = 100\nflow = paying(lambda x: BEGAN and stamped(x))"
    first = fail_after(load(job))
    with pytest.raises(JournalError) as once:
        finish(load(job, "100", "101"))
    with pytest.raises(JournalError, match="has changed again") as twice:
        finish(load(job, "100", "102"), accept=once.value.token)
    with pytest.raises(JournalError, match="the code of"):
        finish(load(job, "and", "or"), accept=twice.value.token)
    assert fail_after(load(job, "100", "103"), accept=twice.value.token) == first
    with pytest.raises(JournalError):
        finish(load(job, "100", "104"), accept=twice.value.token)


def test_a_key_of_a_dict_is_in_no_journal_and_no_message(load):
    job = "QUOTA = {'hunter2': 10}\nflow = paying(lambda x: len(QUOTA))"
    fail_after(load(job))
    with pytest.raises(JournalError, match="the global QUOTA") as caught:
        finish(load(job, "10", "20"))
    assert b"hunter2" not in JOURNAL.read_bytes() + str(caught.value).encode()


def test_a_module_of_the_users_may_have_the_name_of_a_standard_one(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "calendar", module := types.ModuleType("calendar"))
    module.__file__, module.PROMPT = str(Path("calendar.py").resolve()), "small"
    job = "import calendar\nflow = paying(lambda x: calendar.PROMPT)"
    fail_after(load(job))
    module.PROMPT = "large"
    with pytest.raises(JournalError, match="the global PROMPT"):
        finish(load(job))


@pytest.mark.parametrize(
    "head",
    [
        "class Document:",
        "@dataclasses.dataclass\nclass Document:",
        "class Document(pydantic.BaseModel):",
    ],
)
def test_reading_a_cached_property_does_not_change_the_input(load, head):
    job = f"""{head}
    @functools.cached_property
    def words(self):
        return 3
flow = paying(lambda document: stamped(document.words), lambda: [Document()])
"""
    assert fail_after(load(job)) == finish(load(job))


def test_a_cached_property_that_was_set_is_part_of_the_key(load):
    job = """
class Document:
    words = functools.cached_property(lambda self: 0)
documents = [Document(), Document()]
documents[0].words, documents[1].words = 1, 2
flow = paying(lambda document: document.words, lambda: documents[::1])
"""
    fail_after(load(job))
    assert finish(load(job, "::1", "::-1")) == [2, 1]


def test_a_checkpoint_that_the_run_makes_may_not_be_renamed_unasked():
    def made_late(name):
        reader = Reader(lambda _: each(paid.named(name)) >> list)
        return reader.using(nullcontext)

    first = fail_after(made_late("old"), "ab")
    for _ in range(2):
        with pytest.raises(JournalError, match=r"add \.named\('old'\)") as caught:
            finish(made_late("new"), "ab")
    assert fail_after(made_late("new"), "ab", accept=caught.value.token) != first
    with_one_more = made_late("old") >> made_late("new") >> each(paid) >> list
    assert [row[0][0] for row in finish(with_one_more, "ab")] == first


@every_way
@pytest.mark.parametrize(
    "inner", [paid, Node(lambda x: [x]) >> each(paid, workers=2) >> list], ids=["call", "stream"]
)
def test_an_inner_result_that_went_into_an_outer_one_serves_no_other_item(inner, run):
    flow = each((inner >> repr).checkpoint(version=1)) >> list
    first = fail_after(flow, "aa", run)
    again = finish(flow, "aaaa", run)
    assert (again[:2], len(set(again))) == (first, 4)


def test_an_inner_result_from_an_executor_serves_no_other_item(executor):
    flow = each((each(paid, executor=executor) >> tuple).checkpoint(version=1)) >> list
    fail_after(flow, ["a"])
    assert len(set(finish(flow, ["a", "a"]))) == 2


def test_inner_results_outlive_an_outer_checkpoint_that_is_redone():
    def flow(version):
        return each((paid >> same).checkpoint(version=version)) >> list

    first = fail_after(flow(1), "aab")
    assert fail_after(flow(2), "aab", if_stale="redo") == first
    assert len(set(finish(flow(2), "aabb"))) == 4


@pytest.mark.parametrize("workers", [1, 3])
def test_inputs_that_match_no_result_are_refused_after_a_few_calls(workers):
    flow = each(paid, workers=workers) >> list
    fail_after(flow, range(30))
    with pytest.raises(JournalError, match="none is for any of the first 20 inputs") as caught:
        finish(flow, range(100, 200))
    assert len(finish(flow, range(200, 300), accept=caught.value.token)) == 100


def test_a_trial_on_a_few_items_keeps_the_results_of_the_others(caplog):
    first = fail_after(each(paid) >> list, range(30))
    assert (take(2) >> each(paid) >> list).resumable(JOURNAL).run(range(30)) == first[:2]
    assert "job.journal is kept" in caplog.text
    assert finish(each(paid) >> list, range(30)) == first


def test_a_lazy_result_is_refused_in_the_name_of_resumable():
    with pytest.raises(WiringError, match=r"^resumable\(\) would not cover.*>> list"):
        each(paid).resumable(JOURNAL).run("a")


@every_way
@pytest.mark.parametrize(
    "step",
    [
        same >> paid >> same,
        (same >> paid).with_retry(initial_delay=0),
        (same >> Node(stamped).on_failure(lambda _: stamped(0)) >> same).checkpoint(version=1),
        Node(lambda x: Node(stamped).or_else(lambda _: stamped(0)).run(x)).checkpoint(version=1),
    ],
    ids=repr,
)
def test_one_node_resumes_each_time_that_it_is_run(step, run):
    seen = []

    def last(rows):
        seen.append(rows)
        if len(seen) % 3:
            raise Bug

    flow = each(step.on_failure(lambda _: stamped(0))) >> list >> last
    job = flow.resumable(JOURNAL)
    for _ in range(9):
        try:
            run(job, ["a", "a", "bad", "b", "bad"])
        except Bug:
            assert JOURNAL.exists()
    assert [len({rows[n] for rows in seen}) for n in range(5)] == [3, 3, 9, 3, 9]
