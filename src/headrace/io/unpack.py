"""The streams of bytes inside a location: itself, its compressed content, or its zip's members."""

import gzip
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import IO, Any

from headrace.extend import Reading, check_cancelled
from headrace.io.compression import codec_of, decompressed, library, without_codec
from headrace.io.errors import DataError, Terms, translated
from headrace.io.locations import Location

_BLOCK = 16 * 1024

Read = Callable[[], bytes]

_NO_DATA = re.compile(
    r"(^|/)((read[_ -]?me([_ -]\w+)?|licen[cs]e|copying|notice)(\.(txt|rst))?"
    r"|desktop\.ini|thumbs\.db)$"
    r"|\.(md|pdf|docx?|html?|png|jpe?g)$",
    re.IGNORECASE,
)


def has_suffix(name: object, suffix: str) -> bool:
    return str(name).lower().endswith(suffix)


def is_packed(location: Location) -> bool:
    return bool(codec_of(location)) or has_suffix(location, ".zip")


def check_suffix(location: Location) -> None:
    """Refuse a name that promises what is not text, rather than misread it or write a fake."""
    for suffix, kind in ((".xlsx", "excel"), (".xlsm", "excel"), (".parquet", "parquet")):
        if has_suffix(location, suffix):
            raise ValueError(
                f"{location}: {suffix} files are not supported as text; use read_{kind} or "
                f"write_{kind}"
            )
    if found := re.search(r"\.(ods|tgz|tar\.(gz|bz2|xz|zst))$", str(location).lower()):
        raise ValueError(
            f"{location}: {found[0]} files are not supported; use text such as CSV, plain or as "
            "a .gz"
        )
    if codec := codec_of(location):
        library(codec)


@dataclass(frozen=True)
class Members:
    """Which files of a zip are data: those that match `pattern`, or else all that could be."""

    pattern: str | None = None
    suffixes: tuple[str, ...] = ()  # If some members have these, any other member is an error.

    def choose(
        self, reading: Reading | None, terms: Terms, place: str, names: list[str]
    ) -> list[str]:
        if self.pattern is not None:
            chosen = [name for name in names if fnmatchcase(name.lower(), self.pattern.lower())]
            if not chosen:
                raise DataError(place, f"no member matches {self.pattern!r}")
        else:
            chosen = [name for name in names if not _NO_DATA.search(name)]
            if names and not chosen:
                raise DataError(
                    place,
                    f"no member looks like data; to read them, {terms.advice('members', '*')}",
                )
            usual = [n for n in chosen if without_codec(n).endswith(self.suffixes)]
            if usual and (others := set(chosen) - set(usual)):
                suffixes = {n.lower()[without_codec(n).rindex(".") :] for n in usual}
                pattern = [f"*{suffix}" for suffix in suffixes if len(suffixes) == 1]
                raise DataError(
                    f"{place}, member {min(others)}",
                    f"it may not be data, unlike {usual[0]}; to leave out such files, "
                    f"{terms.advice('members', *pattern)}, and to read them all, '*'",
                )
        if reading is not None:
            for _ in range(len(names) - len(chosen)):
                reading.skip("zip member")
        return chosen


def unpack(
    location: Location,
    password: str | None,
    choose: Callable[[str, list[str]], list[str]],
    terms: Terms,
    advance: Callable[[float], None],
    block_scale: int = 1,
) -> Generator[tuple[str, Read], None, None]:
    """Give each stream's place, and a function that reads its next block.

    `advance` is told the share that has been read, where the size is known.
    """
    with location.open() as (raw, size, gzipped), ExitStack() as stack:

        def read(place: str, member: Any) -> bytes:
            with translated(partial(_damage, place)):
                block: bytes = member.read1(_BLOCK * block_scale)
            if size:
                advance(min(1.0, source.tell() / size))
            return block

        place = str(location)
        source: IO[bytes] = raw
        with translated(partial(_damage, place)):
            stream: Any = _decompressed(place, raw, ".gz") if gzipped else raw
            # Some servers mark a .gz as gzipped for transport, and others gzip it again.
            codec = codec_of(place)
            if not (codec == ".gz" and gzipped and not stream.peek(1).startswith(b"\x1f")):
                stream = _decompressed(place, stream, codec)
        if not has_suffix(place, ".zip"):
            yield place, partial(read, place, stream)
            return
        if not raw.seekable():  # a zip's index is at its end
            source = stack.enter_context(tempfile.TemporaryFile())
            while block := read(place, stream):
                check_cancelled()
                source.write(block)
        with translated(partial(_damage, place)):
            archive = stack.enter_context(zipfile.ZipFile(source))
        entries = [entry for entry in archive.infolist() if not _is_clutter(entry)]
        if not entries:
            raise DataError(place, "the archive holds no files")
        chosen = set(choose(place, [entry.filename for entry in entries]))
        for entry in (entry for entry in entries if entry.filename in chosen):
            inner = f"{place}, member {entry.filename}"
            with _open_member(archive, entry, password, inner, terms) as member:
                yield inner, partial(read, inner, _decompressed(inner, member, codec_of(inner)))


def _decompressed(place: str, stream: Any, codec: str) -> Any:
    if codec and not stream.peek(1):  # which the gzip module would read as an empty text
        kind = "gzip" if codec == ".gz" else codec
        raise DataError(place, f"the file has zero bytes, so it is not a whole {kind} file")
    return decompressed(codec, stream) if codec else stream


def _is_clutter(entry: zipfile.ZipInfo) -> bool:
    *folders, name = entry.filename.split("/")
    return name in ("", ".DS_Store") or name.startswith("._") or "__MACOSX" in folders


def _open_member(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, password: str | None, place: str, terms: Terms
) -> IO[bytes]:
    try:
        with translated(partial(_damage, place)):
            return archive.open(entry, pwd=password.encode() if password else None)
    except NotImplementedError:
        problem = "its compression or encryption (such as AES) is not supported"
    except RuntimeError:
        problem = (
            "the password is wrong" if password else f"it is encrypted: {terms.advice('password')}"
        )
    raise DataError(place, problem)


def _damage(place: str, error: Exception) -> Exception | None:
    if isinstance(error, EOFError):
        return DataError(place, "the compressed data is cut short")
    # By name, since Python may have been built without them. bz2 has no class of its own.
    is_damage = type(error).__name__ in ("LZMAError", "ZstdError") or (
        type(error) is OSError and error.errno is None
    )
    if is_damage or isinstance(error, gzip.BadGzipFile | zipfile.BadZipFile | zlib.error):
        return DataError(place, f"the compressed data is damaged or cut short ({error})")
    return None
