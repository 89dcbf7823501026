"""The compression that a name's suffix stands for."""

import re
import sys
import zlib
from importlib import import_module
from typing import Any

from headrace.extend import require
from headrace.io.locations.base import download

_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}


def codec_of(name: object) -> str:
    """The name's compression suffix, such as ".gz", or "" if it has none."""
    found = re.search(r"\.(gz|bz2|xz|zst)$", str(name), re.IGNORECASE)
    return found[0].lower() if found else ""


def without_codec(name: object) -> str:
    """The name in lower case, without its compression suffix."""
    return str(name).lower().removesuffix(codec_of(name))


def library(codec: str) -> Any:
    if codec == ".zst" and sys.version_info < (3, 14):
        return require("backports.zstd", "zstd")
    return import_module(_MODULES[codec])


def compressor(codec: str) -> Any:
    module = library(codec)
    if codec == ".gz":  # zlib's header holds no name or time, so the same rows give the same bytes.
        return zlib.compressobj(wbits=31)
    if codec == ".zst":
        return module.ZstdCompressor(options={module.CompressionParameter.checksum_flag: 1})
    return module.BZ2Compressor() if codec == ".bz2" else module.LZMACompressor()


def decompressed(codec: str, raw: Any) -> Any:
    """A stream of the content of `raw`.

    `bz2.open` and `lzma.open` are not used: where a file holds several streams, they stop in
    silence at padding or at damage after the first.
    """
    module = library(codec)
    if codec in (".gz", ".zst"):
        return module.open(raw, "rb")
    new = module.BZ2Decompressor if codec == ".bz2" else module.LZMADecompressor
    stream = new()

    def read(size: int) -> bytes:
        nonlocal stream
        while True:
            data = stream.unused_data.lstrip(b"\0") if stream.eof else b""
            while not data and (stream.eof or stream.needs_input):
                if not (data := raw.read1(size)):
                    if stream.eof:
                        return b""
                    raise EOFError
                data = data.lstrip(b"\0") if stream.eof else data
            stream = new() if stream.eof else stream
            if text := stream.decompress(data, size):
                return bytes(text)

    return download(read, lambda error: None)
