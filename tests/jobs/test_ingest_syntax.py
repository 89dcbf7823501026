import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace.jobs import JobError
from headrace.jobs.ingestion.syntax import Operator, Script, parse

WORDS = 'JOB SOURCE USING AS TRANSFORM VALIDATE MANDATORY optional Sink FORK END "a.b" "" " # \n'
VALID = 'JOB "j" SOURCE USING "a.b" AS "s" VALIDATE OPTIONAL USING "a.c" FORK SINK USING "a.d" END'
pieces = st.sampled_from(WORDS.split(" ")) | st.text(max_size=3)


@st.composite
def damaged(draw):
    words = VALID.split()
    start = draw(st.integers(0, len(words)))
    words[start : start + draw(st.integers(0, 3))] = draw(st.lists(pieces, max_size=3))
    return " ".join(words)


def test_the_whole_grammar():
    text = """job "n#1"  # a comment with END in it
        source using "a.S" as "in"
        Validate Optional Using "a.V"
        FORK VALIDATE MANDATORY USING "a.W" SINK USING "a.K"
        FORK
            SINK USING "a.K" AS "out"
    end # done"""
    assert parse(text, "f") == Script(
        "n#1",
        (Operator("SOURCE", "a.S", "in", False, 2), Operator("VALIDATE", "a.V", None, True, 3)),
        (
            (Operator("VALIDATE", "a.W", None, False, 4), Operator("SINK", "a.K", None, False, 4)),
            (Operator("SINK", "a.K", "out", False, 6),),
        ),
    )


def test_a_syntax_error_shows_line_column_and_caret():
    with pytest.raises(JobError) as caught:
        parse('JOB "j"\n\tSOURCE USNIG "a.b"\nEND', "f.ingest")
    assert str(caught.value) == (
        "f.ingest:2:9: expected USING, found 'USNIG'; did you mean USING?\n"
        '        SOURCE USNIG "a.b"\n'
        "               ^"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "f:1:1: expected JOB, found the end of the file"),
        ('JOB "j\nEND', "f:1:5: .* a quote that is not closed"),
        ('JOB "j"\nSINK USING "a.b"', "f:2:1: expected SOURCE"),
        ('JOB "j" SOURCE USING "a.b"\n\n', "f:1:27: expected TRANSFORM, .* or END"),
        ('JOB "j" SOURCE USING "a.b" FORK END', "expected TRANSFORM, VALIDATE or SINK"),
        ('JOB "j" SOURCE USING "a.b" END JOB', "nothing after END"),
        ('JOB "j" SOURCE USING a.b END', "an import path in double quotes"),
    ],
)
def test_syntax_errors(text, message):
    with pytest.raises(JobError, match=message):
        parse(text, "f")


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.text() | st.lists(pieces).map(" ".join) | damaged())
def test_any_text_gives_a_job_or_a_located_error(text):
    try:
        result = parse(text, "f")
    except JobError as error:
        result = error
    if isinstance(result, Script):
        assert result.trunk[0].kind == "SOURCE"
    else:
        line, column = map(int, re.match(r"f:(\d+):(\d+): expected ", str(result)).groups())
        assert 1 <= column <= len(text.split("\n")[line - 1]) + 1
        assert str(result).endswith("^")
