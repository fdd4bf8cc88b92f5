"""Writes files so that a failure leaves what was there before."""

import contextlib
import errno
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import psutil

from fastgmm.memory import in_words

PathLike = str | os.PathLike[str]
_PARTIAL = re.compile(r"\.(?P<name>.+)\.(?P<process>[0-9a-f]{8})[0-9a-f]*\.partial")
_PAUSES = (0.01, 0.05, 0.2, 0.5)  # Seconds between attempts to replace a file.
_CLOCK_SLACK = 2.0  # Seconds. Some file systems round times to that.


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


def _replace(partial: Path, target: Path) -> None:
    """Windows refuses while another process, such as a virus scanner, has either file open."""
    for pause in _PAUSES:
        with contextlib.suppress(PermissionError):
            partial.replace(target)
            return
        time.sleep(pause)
    partial.replace(target)


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk."""
    with _naming(path):
        target = _target(path)
        partial = target.with_name(f".{target.name}.{os.getpid():08x}{secrets.token_hex(2)}.partial")
        try:
            with partial.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, partial)
                yield file
                close_on_disk(file)
            _replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)


def _is_being_written(partial: Path, process: int) -> bool:
    """A process that began after the last write has only inherited the writer's number."""
    try:
        return psutil.Process(process).create_time() <= partial.stat().st_mtime + _CLOCK_SLACK
    except (psutil.NoSuchProcess, OverflowError):
        return False


def remove_partials(*paths: PathLike) -> None:
    """Remove what `replacing` left of these files when its process was killed."""
    targets = {Path(os.path.realpath(path)) for path in paths}
    for folder in {target.parent for target in targets}:
        for partial in folder.glob(".*.partial"):
            parts = _PARTIAL.fullmatch(partial.name)
            if parts is None or folder / parts["name"] not in targets:
                continue
            # Another user's file must not stop this one from being written.
            with contextlib.suppress(OSError, psutil.AccessDenied):
                if not _is_being_written(partial, int(parts["process"], 16)):
                    partial.unlink()
