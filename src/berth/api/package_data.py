"""The files that scripts/generate_schema.py saved from a real API server."""

import os
import zlib
lazy import lzma

_DATA_DIRECTORY = os.path.join(os.path.dirname(__file__), "data")
_GZIP_FRAMING = 16 + zlib.MAX_WBITS


def read_package_data(*parts: str) -> bytes:
    with open(os.path.join(_DATA_DIRECTORY, *parts), "rb") as file:
        data = file.read()
    return lzma.decompress(data) if parts[-1].endswith(".xz") else zlib.decompress(data, _GZIP_FRAMING)
