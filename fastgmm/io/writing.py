"""Writes files so that a failure leaves what was there before."""

import contextlib
import errno
import glob
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from fastgmm.memory import in_words

PathLike = str | os.PathLike[str]


class WriteError(OSError):
    """Names the file that could not be written."""


@contextlib.contextmanager
def _naming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(error.errno, f"cannot write {path}: {error.strerror or error}") from None


def _target(path: PathLike) -> Path:
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(errno.EISDIR if target.is_dir() else errno.EINVAL, "it is not a regular file")
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "it is read-only")
    return target


def check_writable(path: PathLike, size: int = 0) -> None:
    """Fail now if a file of this size could not be written later."""
    with _naming(path):
        folder = _target(path).parent
        tempfile.TemporaryFile(dir=folder).close()
        if (free := shutil.disk_usage(folder).free) <= size:
            cause = f"it needs {in_words(size)}, but the disk has {in_words(free)} free"
            raise OSError(errno.ENOSPC, cause if free else "the disk is full")


def close_on_disk(file: BinaryIO) -> None:
    if not file.closed:
        file.flush()
        os.fsync(file.fileno())
        file.close()


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk."""
    with _naming(path):
        target = _target(path)
        partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
        try:
            with partial.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
                close_on_disk(file)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def remove_partials(path: PathLike) -> None:
    """Remove what `replacing` left when its process was killed."""
    target = _target(path)
    for partial in target.parent.glob(f".{glob.escape(target.name)}.????????.partial"):
        partial.unlink(missing_ok=True)
