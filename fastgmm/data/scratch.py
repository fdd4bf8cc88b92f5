"""Large arrays that live in a scratch file instead of private memory."""

import errno
import math
import os
import tempfile
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.memory import in_words

# Rows that come from a file go to scratch space once they need more than this.
IN_MEMORY_BYTES = 1 << 28


def scratch_array(shape: tuple[int, ...], dtype: Any) -> Array:
    """The file has no name, so it vanishes with the array, even if the process is killed."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    with tempfile.TemporaryFile(prefix="fastgmm-") as file:
        try:
            # Writing to a mapped page that the disk cannot hold would kill the process.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
                raise OSError(
                    error.errno,
                    f"cannot take {in_words(size)} of scratch space in {tempfile.gettempdir()} "
                    f"({error.strerror}); set TMPDIR to a larger disk",
                ) from None
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def spool(shape: tuple[int, ...], dtype: Any) -> Array:
    """Room for values on their way from a file."""
    small = math.prod(shape) * np.dtype(dtype).itemsize <= IN_MEMORY_BYTES
    return np.empty(shape, dtype) if small else scratch_array(shape, dtype)
