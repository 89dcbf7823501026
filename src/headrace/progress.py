"""A live display of a run's rows and rates. Needs the `progress` extra."""

from __future__ import annotations

from importlib.util import find_spec
from time import monotonic
from typing import TYPE_CHECKING, Any

from headrace import Observer, Step
from headrace.extend import require

if TYPE_CHECKING:
    from rich.console import Console
    from rich.live import Live
    from rich.table import Table

__all__ = ["Progress"]

_MOST_LINES = 16
_MARKS = {
    "running": ("…", "cyan"),
    "ok": ("✓", "green"),
    "failed": ("✗", "red"),
    "stopped": ("-", "yellow"),
}


class Progress(Observer):
    """Shows each step's rows and rate on stderr, and a percentage where the size is known.

    Write `pipeline.observed(Progress()).run()`. To draw elsewhere, pass a rich `Console`.
    """

    def __init__(self, *, console: Console | None = None) -> None:
        require("rich", "progress")
        self._console = console
        self._live: Live | None = None
        self._running: set[Step] = set()
        self._times: dict[Step, tuple[float, float | None]] = {}

    def started(self, step: Step) -> None:
        is_first = not self._running
        self._running.add(step)
        if is_first:
            self._times = {}
        if step._has_own_time and step.kind != "constant":
            self._times[step] = monotonic(), None
        if is_first:
            self._show()

    def finished(self, step: Step) -> None:
        if step in self._times:
            self._times[step] = self._times[step][0], monotonic()
        self._running.discard(step)
        # Abandoned work may never finish, so the outermost step's end is the end.
        if self._live is not None and (step.parent is None or not self._running):
            live, self._live = self._live, None
            self._running.clear()
            live.stop()

    def _show(self) -> None:
        from rich.console import Console
        from rich.live import Live

        # In a notebook rich draws with ipywidgets, and without them would show nothing at all.
        in_notebook = None if find_spec("ipywidgets") else False
        console = self._console or Console(stderr=True, force_jupyter=in_notebook)
        # Redirected, a step's `print` would go to stderr with the display.
        self._live = Live(console=console, get_renderable=self._table, redirect_stdout=False)
        self._live.start()

    def _table(self) -> Table:
        from rich.table import Table

        table = Table.grid(padding=(0, 1))
        for justify in ("left", "left", "left", "right", "right", "right", "left"):
            table.add_column(justify=justify, no_wrap=True)
        times = list(self._times.copy().items())
        hidden = {*sorted(times, key=lambda item: item[1][1] is None)[:-_MOST_LINES]}
        for step, (began, ended) in (item for item in times if item not in hidden):
            table.add_row(*_cells(step, (ended or monotonic()) - began))
        return table


def _cells(step: Step, seconds: float) -> list[Any]:
    from rich.progress_bar import ProgressBar
    from rich.text import Text

    # `Text`, so that a name with brackets is not taken for markup.
    name = Text(f"{step.name} {step.place or ''}".strip())
    name.truncate(40, overflow="ellipsis")
    cells: list[Any] = [Text(*_MARKS.get(step.status, ("", ""))), name, "", ""]
    if (share := step.share_read) is not None:
        cells[2:] = ProgressBar(total=1, completed=share, width=12), f"{share:.0%}"
    if step._reads or step._writes:
        rows = step.rows_out if step._writes else step.rows_in
        cells += f"{rows:,} rows", f"{rows / max(seconds, 1e-3):,.0f}/s"
        cells.append(f"{step.rejected:,} rejected" if step.rejected else "")
    return cells
