"""Bytes that are not in a file of the user's, held so that they can be read several times."""

import mmap
import tempfile
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

# Each mapped file takes a handle, of which a study of many small files would run out.
_MOST_IN_MEMORY = 1 << 24


def held(pieces: Iterable[bytes]) -> Any:
    """An Arrow buffer. A large one is mapped from a scratch file that has no name."""
    with tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY, prefix="fastgmm-") as file:
        for piece in pieces:
            file.write(piece)
        if file.tell() > _MOST_IN_MEMORY:
            file.flush()
            return pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        file.seek(0)
        copy = pa.BufferOutputStream()
        copy.write(file.read())
        return copy.getvalue()
