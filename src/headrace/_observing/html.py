"""A pipeline as nested boxes, for notebooks. It needs no script and no network."""

from __future__ import annotations

from html import escape

from headrace._core.plan import records as r
from headrace._observing import summary
from headrace._observing.diagram import COLOURS
from headrace._observing.step import Step

_ROW = "display:flex;flex-wrap:wrap;align-items:center;gap:6px"
_COLUMN = "display:flex;flex-direction:column;align-items:flex-start;gap:6px"


def boxes(root: Step) -> str:
    inside = _box(root, root.status != "not run")
    return f'<div style="{_ROW};font:13px sans-serif">{inside}</div>'


def _box(step: Step, has_run: bool) -> str:
    plan = step._plan
    parts = [_aside(step, child) + _box(child, has_run) for child in step.children]
    if isinstance(plan, r.Chain):
        inside = f'<div style="{_ROW}">{"<span>→</span>".join(parts)}</div>'
        if plan.label is None:
            return inside
    else:
        rows = "".join(f'<div style="{_ROW}">{part}</div>' for part in parts)
        inside = rows and f'<div style="{_COLUMN};margin-top:4px">{rows}</div>'
    notes = [step.place, has_run and ", ".join(summary.facts(step))]
    small = "".join(f'<div style="font-size:11px">{escape(note)}</div>' for note in notes if note)
    passing = step.status == "failed" and not summary.is_origin(step)
    fill, line = COLOURS[step.status if has_run and not passing else ""]
    looks = f"background:{fill};border:1px solid {line};border-radius:5px;color:#202124"
    title = f"<b>{escape(summary.title(step))}</b>"
    return f'<div style="{looks};padding:4px 8px">{title}{small}{inside}</div>'


def _aside(parent: Step, child: Step) -> str:
    """The child's role, where its position does not show it."""
    role = child.path.rpartition(" > ")[2] if child.path != parent.path else ""
    shown = role.startswith(("test", "case", "otherwise", "fallback", "rejects"))
    return f"<i>{escape(role)}</i>" if shown else ""
