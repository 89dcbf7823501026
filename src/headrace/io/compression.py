"""The compression that a name's suffix stands for."""

import re
import sys
import zlib
from importlib import import_module
from typing import Any

from headrace.extend import require

_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "compression.zstd"}


def codec_of(name: object) -> str:
    """Its suffix, or "" if it names none."""
    found = re.search(r"\.(gz|bz2|xz|zst)$", str(name), re.IGNORECASE)
    return found[0].lower() if found else ""


def without_codec(name: object) -> str:
    """In lower case."""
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
