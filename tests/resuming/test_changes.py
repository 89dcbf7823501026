"""Each way to change a step between two runs, as an edit of the module that defines it."""

import importlib
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest

from headrace import JournalError, Node, WiringError
from tests.resuming.steps import JOURNAL, fail_after, finish, stamped

HELPERS = """
SUFFIX = "!"
UNUSED = 1

def shout(text):
    return text.upper() + SUFFIX
"""

JOB = '''
import dataclasses, enum, functools, logging, re, threading
import job_helpers
from headrace import Extract, Node, each, requires

PROMPT = "summarise"
WORDS = re.compile("[a-z]+")
LIMITS = {"sizes": {10, 20}}
LATE = None
log, lock, calls = logging.getLogger("job"), threading.Lock(), []

class Tone(enum.Enum):
    DRY = "dry"

@dataclasses.dataclass
class Document:
    text: str

    def title(self):
        return self.text[:5]

    def size(self):
        return len(self.text)

class Base:
    def sign(self):
        return "base"

class Model(Base):
    retries = 2

    def __init__(self, heat):
        self.heat = heat

    @property
    def name(self):
        return "small"

    def sign(self):
        return super().sign(), self.heat, self.retries, self.name

    def report(self):
        return "unrelated"

model = Model(0.5)

def times(factor):
    return lambda n: n * factor

double = times(2)

@functools.cache
def cached(n):
    return n + 100

@Node
def inner(n):
    return n - 7

@requires
def ask(config, document, length=3, *, style="plain"):
    """Costs money."""
    from job_helpers import shout
    log.info("asking")
    with lock:
        calls.append(document.text)
    try:
        words = WORDS.findall(document.title())
    except TypeError:
        words = []
    numbers = double(length), cached(1), inner.run(1), max(LIMITS["sizes"]), round(1.5)
    text = job_helpers.shout(PROMPT), shout(style), dict(first=words)
    return config, text, numbers, model.sign(), Tone.DRY.value, LATE

def load():
    global LATE
    LATE = "early"
    return [Document("mill race"), Document("weir")]

def after(answer):
    return len(answer)

step = (ask.provide({"key": "hunter2"}) >> list).with_retry(max_attempts=2).checkpoint(version=1)
flow = Extract(load) >> each(step, workers=2) >> each(after) >> list
'''


@pytest.fixture
def load(monkeypatch):
    def load(old="", new="", job=JOB):
        assert not old or (HELPERS + job).count(old) == 1
        for name, source in (("job_helpers", HELPERS), ("job", job)):
            monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
            exec(compile(source.replace(old, new), f"{name}.py", "exec"), vars(module))
        return module

    return load


CHANGES = [
    ("return config, text", "return text, config", "the code of ask"),
    ("round(1.5)", "round(2.5)", "the code of ask"),
    ("first=words", "second=words", "the code of ask"),
    ("except TypeError", "except KeyError", "the code of ask"),
    ("length=3", "length=4", "a default of ask"),
    ('style="plain"', 'style="rich"', "a default of ask"),
    ("times(2)", "times(3)", "factor, in the closure of <lambda>"),
    ('"summarise"', '"translate"', "the global PROMPT"),
    ("[a-z]+", "[a-y]+", "the global WORDS"),
    ("{10, 20}", "{10, 30}", "the global LIMITS"),
    ('"early"', '"late"', "the global LATE"),
    ("LATE = None", "LATE = None; round = int", "the global round"),
    ("n + 100", "n + 101", "the code of cached"),
    ("n - 7", "n - 8", "the code of inner"),
    ("text.upper()", "text.lower()", "the code of shout"),
    ('SUFFIX = "!"', 'SUFFIX = "?"', "the global SUFFIX"),
    ("Model(0.5)", "Model(0.7)", "the global model (heat)"),
    ("retries = 2", "retries = 3", "Model.retries"),
    ('"small"', '"large"', "the code of Model.name"),
    ('"base"', '"root"', "the code of Base.sign"),
    ('"dry"', '"wet"', "Tone._member_map_"),
    ("text[:5]", "text[:6]", "the code of Document.title"),
    ('"hunter2"', '"hunter3"', "the configuration of ask"),
    (") >> list).with_retry", ") >> tuple >> list).with_retry", "would go unused"),
    ("Node\ndef inner", "(lambda f: Node(f) >> abs)\ndef inner", "the global inner"),
    ("version=1", "version=2", "its version="),
]


@pytest.mark.parametrize(("old", "new", "part"), CHANGES)
def test_a_change_is_refused_by_name_before_any_call(load, old, new, part):
    fail_after(load().flow)
    with pytest.raises(JournalError) as caught:
        finish((job := load(old, new)).flow)
    assert part in str(caught.value)
    assert job.calls == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import job_helpers\nfrom", "# Every line moves.\n\nimport job_helpers\nfrom"),
        ('    log.info("asking")', '    # Why.\n\n    log.info(\n        "asking"\n    )'),
        ('"""Costs money."""', ""),
        ("length=3", "length: int = 3"),
        ("max_attempts=2)", "max_attempts=5).with_timeout(60).with_rate(1e6).on_failure(repr)"),
        ("workers=2", "workers=1, rate=1e6"),
        ("len(answer)", "len(answer) + 0"),
        ('"unrelated"', '"mended"'),
        ("len(self.text)", "0"),
        ("UNUSED = 1", "UNUSED = 2"),
        ('getLogger("job")', 'getLogger("other")'),
    ],
)
def test_these_are_no_change(load, old, new):
    first = fail_after(load().flow)
    assert finish((job := load(old, new)).flow) == first
    assert job.calls == []


def test_what_a_step_does_to_its_own_globals_is_no_change(load):
    fail_after((job := load()).flow)
    fail_after(job.flow)
    assert len(job.calls) == 2
    finish((fresh := load()).flow)
    assert fresh.calls == []


def token_for(flow, **options):
    with pytest.raises(JournalError) as caught:
        finish(flow, **options)
    assert f'accept="{caught.value.token}"' in str(caught.value)
    return caught.value.token


@pytest.mark.parametrize("old", ["summarise", "early"])
def test_a_token_covers_one_change_of_one_journal(load, old):
    fail_after(load().flow)
    token = token_for(load(old, "B").flow)
    assert token_for(load(old, "C").flow, accept=token) != token
    fail_after(load(old, "B").flow, accept=token)
    token_for(load().flow, accept=token)
    finish((job := load(old, "B")).flow)
    assert job.calls == []
    fail_after(load().flow)
    token_for(load(old, "B").flow, accept=token)


@pytest.mark.parametrize("old", ["summarise", "early"])
def test_redo_discards_only_the_checkpoint_that_changed(load, old):
    same = Node(stamped).checkpoint(version=1)
    first = fail_after(same & load().flow)
    again = fail_after(same & (job := load(old, "B")).flow, if_stale="redo")
    assert (again[0], len(job.calls)) == (first[0], 2)
    finish(same & (job := load(old, "B")).flow)
    assert job.calls == []


def test_a_step_with_no_results_yet_may_change(load):
    with pytest.raises(ZeroDivisionError):
        finish(load("round(1.5)", "1 / 0").flow)
    finish(load().flow)


def test_a_renamed_checkpoint_is_told_how_to_find_its_results():
    first = fail_after(Node(stamped).checkpoint(version=1), 1)
    renamed = Node(stamped).named("new").checkpoint(version=1)
    with pytest.raises(JournalError, match=r"add \.named\('stamped'\)"):
        finish(renamed, 1)
    assert finish(renamed.named("stamped"), 1) == first


def test_an_old_journal_is_refused_accepted_or_redone():
    step = Node(stamped).checkpoint(version=1)
    first = fail_after(step)
    assert fail_after(step, max_age=1e-9, accept=token_for(step, max_age=1e-9)) == first
    with pytest.raises(JournalError, match="old, and max_age is 1e-09 s"):
        finish(step, max_age=1e-9)
    assert finish(step, max_age=1e-9, if_stale="redo") != first


def test_a_result_whose_class_is_gone_is_refused(load):
    job = """
from headrace import Node
class A: pass
def make(_):
    return [kind for kind in globals().values() if type(kind) is type][-1]()
step = Node(make).checkpoint(version=1)
"""
    fail_after(load(job=job).step)
    with pytest.raises(JournalError, match="can no longer be loaded"):
        finish(load("class A", "class B", job).step)
    assert type(finish(load("class A", "class B", job).step, if_stale="redo")).__name__ == "B"


KINDS = """
import abc, attrs, dataclasses, datetime, random, typing, pydantic
from headrace import Node

@attrs.frozen
class Frozen:
    n: int = 1

@dataclasses.dataclass(slots=True, frozen=True)
class Slotted(abc.ABC):
    tags: frozenset = frozenset("abcdef")

class Pair(typing.NamedTuple):
    left: int

class Reply(pydantic.BaseModel):
    day: datetime.date | None = pydantic.Field(None, description="when")
    tags: set[str] = set("abcdef")

def ask(reply):
    class Local:
        pass
    return Frozen(), Slotted(), Pair(1), Reply(), random.random()

trace = (Node(ask).checkpoint() >> int).resumable("job.journal").trace(Reply(tags=set("uvwxyz")))
print(type(trace.result.error).__name__, trace["checkpoint"].reused)
"""


def test_common_kinds_of_class_are_the_same_in_the_next_process():
    def run(source, seed):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", source], env=environment, text=True)

    assert run(KINDS, "1") == "TypeError 0\n"
    assert run("\n" + KINDS, "2") == "TypeError 1\n"
    assert run(KINDS.replace("when", "why"), "2") == "JournalError 0\n"


def test_the_journal_holds_no_configuration(load):
    fail_after(load("return config,", "return").flow)
    assert b"hunter2" not in JOURNAL.read_bytes()


@pytest.mark.parametrize(
    ("setup", "use", "named"),
    [
        ("import os", "os.getenv('MODEL')", "os"),
        ("from os import environ", "environ.get('MODEL')", "the environment"),
        ("from os import getenv", "getenv('MODEL')", "os.getenv"),
        ("import sys", "sys.argv", "sys.argv"),
        ("", "open(n).read()", "open"),
        ("", "n.read_text()", ".read_text()"),
        ("from pathlib import Path; P = Path('prompt')", "str(P)", "Path"),
        ("import http.client as h; c = h.HTTPConnection('127.0.0.1')", "c.host", "HTTPConnection"),
        ("import pytest", "pytest.approx(n)", "pytest"),
        ("", "__import__(n)", "__import__"),
        ("def dial():\n    import socket", "dial()", "socket"),
        ("import job_helpers", "getattr(job_helpers, n)", "the module job_helpers"),
        ("from headrace.io import read_csv", "read_csv(n).run()", "read_csv"),
    ],
)
def test_what_cannot_be_compared_needs_a_version(load, setup, use, named):
    job = f"{setup}\ndef ask(n):\n    if n:\n        return {use}\n"
    with pytest.raises(WiringError, match="version=") as caught:
        finish(Node(load(job=job).ask).checkpoint())
    assert named in str(caught.value)
    assert not JOURNAL.exists()
    fail_after(Node(load(job=job).ask).checkpoint(version="1"))
    rerun = Node(load(job=job).ask).checkpoint(version="1").resumable(JOURNAL).trace()
    assert rerun["checkpoint"].reused == 1


@pytest.mark.parametrize(
    ("setup", "use"),
    [
        ("import numpy; W = numpy.array([22])", "W[0]"),
        ("import numpy; W = numpy.full(99_999, 22)", "W[0]"),
        ("import requests; s = requests.Session(); s.params = {'model': 22}", "s.params"),
        ("import toolbox; f = toolbox.closing_over(22)", "f()"),
        ("class C:\n    heat = 22", "'{heat}'.format(**vars(C))"),
        ("import typing\nclass A(typing.TypedDict):\n    f22: str", "A"),
        ("import typing\nclass A:\n    kind: typing.Literal[22]", "A"),
        ("class B:\n    f22: int\nclass A:\n    inner: 'list[B]'", "A"),
        (
            "from dataclasses import *\n@dataclass\nclass A:\n    n: int = field(metadata={1: 22})",
            "A",
        ),
    ],
)
def test_a_version_covers_no_object_and_no_class(load, setup, use, monkeypatch):
    toolbox = types.ModuleType("toolbox")
    toolbox.__file__ = os.path.join("site-packages", "toolbox.py")
    exec("def closing_over(n):\n    return lambda: n", vars(toolbox))
    monkeypatch.setitem(sys.modules, "toolbox", toolbox)
    job = f"{setup}\ndef ask(n):\n    if n:\n        return {use}\n"
    fail_after(Node(load(job=job).ask).checkpoint(version="1"))
    with pytest.raises(JournalError, match="has changed"):
        finish(Node(load(job=job.replace("22", "33")).ask).checkpoint(version="1"))
    rerun = Node(load(job=job).ask).checkpoint(version="1").resumable(JOURNAL).trace()
    assert rerun["checkpoint"].reused == 1


@pytest.mark.parametrize("name", [lambda client: client, type], ids=["itself", "its class"])
@pytest.mark.parametrize(
    ("make", "named"),
    [("httpx.Client()", "a httpx.Client"), ("threading.local()", "a _thread._local")],
)
def test_an_object_that_cannot_be_compared_must_be_trusted(load, make, named, name):
    job = f"import httpx, threading\nclient = {make}\ndef ask(n):\n    return bool(client)"

    def step(job=job, **options):
        module = load(job=job)
        return Node(module.ask).checkpoint(trust=[name(module.client)], **options)

    with pytest.raises(WiringError, match=rf"{named} \(in the global client\).*trust=\[client\]"):
        finish(Node(load(job=job).ask).checkpoint(version="1"))
    with pytest.raises(WiringError, match="version="):
        finish(step())
    fail_after(step(version="1"))
    with pytest.raises(JournalError, match="the code of ask"):
        finish(step(job.replace("bool", "repr"), version="1"))
    assert step(version="1").resumable(JOURNAL).trace()["checkpoint"].reused == 1


def test_a_class_may_name_a_library_in_its_annotations(load):
    job = "from pathlib import Path\nclass A:\n    at: Path\ndef ask(n):\n    return bool(A)"
    assert finish(Node(load(job=job).ask).checkpoint())


def test_a_lazy_import_is_resolved(load, monkeypatch):
    class LazyImport:
        """As Python 3.15 leaves in a module's globals, until the name is first used."""

        def __init__(self, value):
            self.resolve = lambda: value

    def step(prompt):
        module = load(job="PROMPT = None\ndef ask(n):\n    return bool(PROMPT)")
        module.PROMPT = LazyImport(prompt)
        return Node(module.ask).checkpoint()

    monkeypatch.setattr("headrace._resuming.fingerprint._LAZY_IMPORT", LazyImport)
    fail_after(step("summarise"))
    with pytest.raises(JournalError, match="the global PROMPT"):
        finish(step("translate"))


def test_an_installed_project_is_still_the_users_own(monkeypatch):
    (folder := Path("site-packages").resolve()).mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def install(prompt):
        (folder / "installed_job.py").write_text(
            f"import headrace\nPROMPT = {prompt!r}\n"
            "step = headrace.Node(lambda _: PROMPT).checkpoint(version=1)"
        )
        importlib.invalidate_caches()
        monkeypatch.delitem(sys.modules, "installed_job", raising=False)
        return importlib.import_module("installed_job").step

    fail_after(install("a"))
    with pytest.raises(JournalError, match="the global PROMPT"):
        finish(install("b"))
