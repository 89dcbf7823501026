import html
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from headrace import Extract, Node, each, fork, when
from headrace.extend import sink, source

NASTY = [
    'say "hi" [x] {y} (z)',
    "<b>bold</b> & <script>alert(1)</script>",
    "a\\nb\\",
    "`*x*` __y__ #35; &amp; %%",
]


def arrows(node):
    """Each arrow of the Mermaid chart, by the labels of its ends."""
    chart = node.to_mermaid()
    labels = {key: label.strip() for key, label in re.findall(r'(n\d+)[\[({]+"(.*)"', chart)}
    found = re.findall(r"(n\d+) -\.?->(?:\|(.*)\|)? (n\d+)", chart)
    return {f"{labels[a]} -{label}> {labels[b]}".strip() for a, label, b in found}


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (
            Node(abs) >> (Node(str) | hex) >> max,
            {"abs -> parallel", "parallel -> str", "parallel -> hex", "str ->", "hex ->", "-> max"},
        ),
        (Node(int).on_failure(id) >> abs, {"int -on failure> id", "int -> abs", "id -> abs"}),
        (
            when(bool, abs).when(callable, id).otherwise(str),
            {"bool -yes> abs", "bool -no> callable", "callable -yes> id", "callable -no> str"},
        ),
        (Node(abs).tap(print).then(hex), {"abs ->", "-tap> print", "-then> hex"}),
        (
            each(int, rejects=list) >> fork(sum),
            {"each(int) -rejects> list", "each(int) -> fork", "fork -> sum", "sum ->"},
        ),
        (each(Node(int) >> abs) >> sum, {"int -> abs", "abs -> sum"}),
        (each(sink(list, name="write", place="t")) >> sum, {"write -> t", "write -> sum"}),
        (Node(abs).flat_map(Extract), {"abs -flat_map> Extract"}),
        (
            source(iter, name="read", place="in.csv") >> sink(list, name="write", place="out.csv"),
            {"in.csv -> read", "read -> write", "write -> out.csv"},
        ),
    ],
)
def test_the_arrows_follow_the_data(node, expected):
    assert arrows(node) == expected
    assert node.to_dot().count(" -> ") == len(expected)


def test_wrappers_are_frames():
    node = (Node(int) >> abs).with_retry().named("parse") >> str
    assert re.search(
        r'subgraph n1\["parse#58; with_retry\(max_attempts=3\)"\]\n.*int.*\n.*abs.*\n  end',
        node.to_mermaid(),
    )


def test_a_trace_marks_only_the_failed_step():
    chart = (each(abs) >> sum >> Node(len).with_timeout(30) >> str).trace([1, 2]).to_mermaid()
    (failed,) = re.findall(r"style (n\d+) fill:#fce8e6", chart)
    assert f'{failed}["len<br>failed' in chart
    assert "2 in<br>2 out" in chart


@pytest.mark.parametrize("name", NASTY)
def test_names_stay_text_in_mermaid_and_html(name):
    node = Node(abs).named(name)
    (label,) = re.fullmatch(
        r'flowchart LR\n  n1\["([\w ,./()=#;-]*)"\]\n', node.to_mermaid()
    ).groups()
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == name
    assert html.unescape(re.sub("<[^>]*>", "", node._repr_html_())) == name


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
@pytest.mark.parametrize("name", NASTY)
def test_graphviz_draws_names_as_they_are(name):
    graph = (Node(abs).named(name) >> str).named(name).to_dot()
    svg = subprocess.run(["dot", "-Tsvg"], input=graph, capture_output=True, text=True, check=True)
    texts = [text.text for text in ElementTree.fromstring(svg.stdout).iterfind(".//{*}text")]
    assert texts == [name, name, "str"]
