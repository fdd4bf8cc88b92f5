"""Containers, jobs, Windows and other hosts."""

import psutil
import pytest

import fastgmm
from fastgmm import memory

GB = 10**9
GROUPS = {
    "a container": ("0::/", "", {"memory.max": GB, "memory.current": 0.9 * GB}, ""),
    "a job's parent": ("0::/job/step", "job", {"memory.max": GB, "memory.current": 0.9 * GB}, ""),
    "version 1": (
        "5:cpu:/\n4:memory:/out/of/view",
        "memory",
        {"memory.limit_in_bytes": GB, "memory.usage_in_bytes": 0.9 * GB},
        "total_",
    ),
}


@pytest.mark.parametrize("host", GROUPS)
def test_memory_is_that_of_the_control_group(host, toy, tmp_path, monkeypatch):
    own, folder, files, prefix = GROUPS[host]
    (tmp_path / "own").write_text(own)
    (tmp_path / folder / "step").mkdir(parents=True)
    (tmp_path / folder / "step/memory.max").write_text("max\n")
    for name, size in files.items():
        (tmp_path / folder / name).write_text(f"{size:.0f}\n")
    (tmp_path / folder / "memory.stat").write_text(f"anon 5\n{prefix}inactive_file {GB // 10}\n")
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "GROUPS_ROOT", tmp_path)
    with pytest.raises(MemoryError, match=r"but 200\.0 MB of memory is free"):
        fastgmm.sample(toy, 2, draws=10**6)


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_AS"), reason="needs a limit on address space")
def test_memory_is_within_the_limit_on_address_space(monkeypatch):
    limit = psutil.Process().memory_info().vms + GB // 2
    monkeypatch.setattr(psutil.Process, "rlimit", lambda *_: (limit, limit))
    assert memory.free_memory() == pytest.approx(GB / 2, rel=0.2)
