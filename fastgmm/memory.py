"""How much memory this process may still take."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

OWN_GROUPS = Path("/proc/self/cgroup")
GROUPS_ROOT = Path("/sys/fs/cgroup")


class _GroupFiles(NamedTuple):
    folder: str
    limit: str
    usage: str
    prefix: str  # Of the entries in memory.stat that include a group's children.


# By the controller that a line of `OWN_GROUPS` names: none in version 2 of control groups.
_GROUP_FILES = {
    "": _GroupFiles("", "memory.max", "memory.current", ""),
    "memory": _GroupFiles("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def _room_in_group(folder: Path, files: _GroupFiles) -> int:
    """Cached files count towards a group's usage, but give way when memory is needed."""
    limit = int((folder / files.limit).read_text())
    usage = int((folder / files.usage).read_text())
    statistics = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
    cached = sum(int(statistics.get(files.prefix + kind, 0)) for kind in ("active_file", "inactive_file"))
    return limit - usage + cached


def _rooms_in_groups() -> Iterator[int]:
    """Containers and job schedulers set their limits on this process's control group, or on one above it."""
    lines = OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else []
    for line in lines:
        _, controller, name = line.split(":", 2)
        if files := _GROUP_FILES.get(controller):
            group = PurePosixPath(name.lstrip("/"))
            for each in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError):  # The group is out of view, or has no limit.
                    yield _room_in_group(GROUPS_ROOT / files.folder / each, files)


def _rooms_in_address_space() -> Iterator[int]:
    """Under `ulimit -v`, which other schedulers use."""
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            yield limit - process.memory_info().vms


def free_memory() -> int:
    """In bytes: the least that the host, the container and the job allow."""
    return max(0, min([psutil.virtual_memory().available, *_rooms_in_groups(), *_rooms_in_address_space()]))


def in_words(size: float) -> str:
    """A number of bytes, in the unit that suits it."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} bytes"
