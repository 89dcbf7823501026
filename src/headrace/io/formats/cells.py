"""Lists of cells as lines of delimited text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from headrace.io.errors import DataError
from headrace.io.formats.table import DELIMITERS
from headrace.io.records.render import as_text


def quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def header_line(names: Sequence[Any], delimiter: str) -> str:
    """The names, quoted wherever a reader that judges the layout by them could be misled."""
    awkward = re.compile(rf'^[\s\ufeff]|\s$|^$|^sep=|["\0\r\n{DELIMITERS}{re.escape(delimiter)}]')
    texts = map(as_text, names)
    return delimiter.join(quoted(text) if awkward.search(text) else text for text in texts)


def cell_lines(rows: Iterable[Sequence[Any]], delimiter: str, place: object) -> Iterator[str]:
    """Each row as a line without its end. Cells are quoted only where they must be."""
    join = delimiter.join
    special = re.compile(f'["\r\n{re.escape(delimiter)}]').search
    # In a file of one column, any separator would make a reader doubt the header.
    special_alone = re.compile(f'["\r\n{DELIMITERS}{re.escape(delimiter)}]').search
    blank = f"{delimiter} \t\xa0"
    all_text = True
    for number, cells in enumerate(rows, 1):
        if all_text:
            try:
                line = join(cells)
            except TypeError:
                all_text = False  # and later rows are likely to be the same
        if not all_text:
            try:
                cells = [cell if type(cell) is str else as_text(cell) for cell in cells]
            except ValueError as error:
                raise DataError(f"{place}, row {number}", str(error)) from None
            line = join(cells)
        if not line.strip(blank):  # which a reader would skip
            line = join(map(quoted, cells))
        elif len(cells) == 1:
            line = quoted(line) if special_alone(line) else line
        elif line.count(delimiter) >= len(cells) or '"' in line or "\n" in line or "\r" in line:
            line = join([quoted(cell) if special(cell) else cell for cell in cells])
        yield line
