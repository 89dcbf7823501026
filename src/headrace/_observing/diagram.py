"""A graph as Mermaid or Graphviz source. Names are escaped, so that they stay text."""

from __future__ import annotations

import re
from collections.abc import Iterator

from headrace._core.plan.records import Plan
from headrace._observing.graph import Box, Graph
from headrace._observing.step import Step

# Fill and line colours, by status.
COLOURS = {
    "ok": ("#e6f4ea", "#1e8e3e"),
    "failed": ("#fce8e6", "#d93025"),
    "stopped": ("#fef7e0", "#b06000"),
    "running": ("#e8f0fe", "#1a73e8"),
    "not run": ("#f1f3f4", "#9aa0a6"),
    "": ("#ffffff", "#5f6368"),
}

_MERMAID_SHAPES = {"step": "[{}]", "place": "[({})]", "test": "{{{}}}", "junction": "([{}])"}
_DOT_SHAPES = {"step": "box", "place": "cylinder", "test": "diamond", "junction": "oval"}
# Mermaid reads Markdown and HTML in labels, so let through only what means nothing to either.
_MERMAID_SPECIAL = re.compile(
    r"(?<![^\W_])_|_(?![^\W_])|[^\w ,./()=-]|^-|(?<=\d)[.)](?= )|(?<=www)\."
)


def unrun(plan: Plan) -> Step:
    return Step(plan, None, "")


def mermaid(root: Step) -> str:
    graph = Graph(root)
    lines = ["flowchart LR", *_mermaid_boxes(graph.boxes, "  ")]
    for start, end, label, aside in graph.arrows:
        arrow = ("-.->" if aside else "-->") + (f"|{label}|" if label else "")
        lines.append(f"  n{start.number} {arrow} n{end.number}")
    return "\n".join(lines) + "\n"


def _mermaid_boxes(boxes: list[Box], indent: str) -> Iterator[str]:
    for box in boxes:
        escaped = [_MERMAID_SPECIAL.sub(lambda m: f"#{ord(m[0])};", line) for line in box.lines]
        if box.shape == "frame":
            yield f'{indent}subgraph n{box.number}["{" · ".join(escaped)}"]'
            yield from _mermaid_boxes(box.inside, indent + "  ")
            yield f"{indent}end"
        elif not any(escaped):
            yield f'{indent}n{box.number}((" "))'
        else:
            label = f'"{"<br>".join(escaped)}"'
            yield f"{indent}n{box.number}{_MERMAID_SHAPES[box.shape].format(label)}"
        if box.status:
            fill, line = COLOURS[box.status]
            yield f"{indent}style n{box.number} fill:{fill},stroke:{line},color:#202124"


def dot(root: Step) -> str:
    graph = Graph(root)
    font = 'fontname="Helvetica", fontsize=11'
    lines = ["digraph {", f"  graph [rankdir=LR, {font}]", f"  node [{font}]", f"  edge [{font}]"]
    lines += _dot_boxes(graph.boxes, "  ")
    for start, end, label, aside in graph.arrows:
        style = "dashed" if aside else "solid"
        lines.append(f'  n{start.number} -> n{end.number} [label="{label}", style={style}]')
    return "\n".join([*lines, "}"]) + "\n"


def _dot_boxes(boxes: list[Box], indent: str) -> Iterator[str]:
    for box in boxes:
        label = r"\n".join(map(_dot_text, box.lines))
        fill, line = COLOURS[box.status]
        if box.shape == "frame":
            yield f"{indent}subgraph cluster_{box.number} {{"
            yield f'{indent}  graph [label="{label}", style="rounded,dashed", color="{line}"]'
            yield from _dot_boxes(box.inside, indent + "  ")
            yield f"{indent}}}"
        else:
            shape = _DOT_SHAPES[box.shape] if label else "point"
            looks = f'shape={shape}, style=filled, fillcolor="{fill}", color="{line}"'
            yield f'{indent}n{box.number} [label="{label}", {looks}]'


def _dot_text(line: str) -> str:
    visible = "".join(c if c.isprintable() else " " for c in line)
    return visible.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
