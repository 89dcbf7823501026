"""The zip of XML parts that a workbook is, in which one part names others by relationships."""

from __future__ import annotations

import posixpath
import zipfile
from collections.abc import Iterator
from typing import IO
from urllib.parse import unquote
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser

from headrace.extend import check_cancelled
from headrace.io.errors import DataError

_LARGEST_ELEMENT = 32 * 2**20
# Sheets pack some 10 to 30 times, since each cell has an address of its own.
_MOST_PACKED, _SMALL = 100, 16 * 2**20


class Package:
    def __init__(self, file: IO[bytes], place: str, max_size: int) -> None:
        self._archive = zipfile.ZipFile(file)
        parts = self._archive.infolist()
        self._parts = {_normal(part.filename): part for part in parts}
        # By what the archive says of itself, since `zipfile` reads no more than that.
        size, packed = sum(p.file_size for p in parts), sum(p.compress_size for p in parts)
        if size > max_size:
            problem = f"{max_size:,} bytes; if that is expected, pass max_size="
        elif size > max(_SMALL, packed * _MOST_PACKED):
            problem = f"{_MOST_PACKED} times its size, as a zip bomb does; save it again in Excel"
        else:
            return
        raise DataError(place, f"the workbook unpacks to more than {problem}")

    def open(self, part: str) -> IO[bytes]:
        if _normal(part) not in self._parts:
            raise ValueError(f"it has no part {part}")
        return self._archive.open(self._parts[_normal(part)])

    def related(self, part: str, kind: str) -> dict[str, str]:
        """The parts of a kind that `part` refers to, by their ids. The package itself is `""`."""
        folder, name = posixpath.split(_normal(part))
        if (listing := posixpath.join(folder, "_rels", f"{name}.rels")) not in self._parts:
            return {}
        return {
            each.attrib["Id"]: posixpath.join(folder, each.attrib["Target"].replace("\\", "/"))
            for each in self.root(listing)
            if each.attrib["Type"].endswith(f"/{kind}")
        }

    def root(self, part: str) -> Element:
        """A small part, whole."""
        return next(self.children(part, "."))

    def children(self, part: str, path: str) -> Iterator[Element]:
        """The children of the element at `path`, whose first step is the root, one by one."""
        builder = _Builder()
        document, parser = builder.start("document", {}), XMLParser(target=builder)
        parent, waiting = None, 0
        with self.open(part) as stream:
            while block := stream.read(2**16):
                check_cancelled()
                parser.feed(block)
                if parent is None:
                    parent = document.find(path)
                waiting += len(block)
                if parent is not None and len(parent) > 1:
                    yield from parent[:-1]  # The last may not be whole yet.
                    del parent[:-1]
                    waiting = 0
                if waiting > _LARGEST_ELEMENT:
                    raise ValueError(f"{part} has {_LARGEST_ELEMENT:,} bytes without an end")
        parser.close()
        if document.find(path.partition("/")[0]) is None:
            raise ValueError(f"{part} is of another kind")
        if (parent := document.find(path)) is not None:
            yield from parent


class _Builder(TreeBuilder):
    def doctype(self, *declared: object) -> None:
        raise ValueError("it declares a DTD, which no workbook needs")


def _normal(name: str) -> str:
    """Names ignore case, and some programs write them as Windows does."""
    return posixpath.normpath("/" + unquote(name).replace("\\", "/")).lstrip("/").lower()
