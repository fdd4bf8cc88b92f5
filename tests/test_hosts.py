"""Containers, jobs, Windows and other hosts."""

import io
import os
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_array_equal

import fastgmm
from fastgmm import memory
from fastgmm.cli.main import main
from fastgmm.io import writing
from tests.support import run_python, short_run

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


@pytest.mark.parametrize("refusals", [2, 5])
def test_a_checkpoint_that_another_process_has_open_ends_no_run(refusals, toy, tmp_path, monkeypatch):
    attempts = []

    def replace_as_windows_does(source, target, replace=os.replace):
        attempts.append(target)
        if len(attempts) <= refusals:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_as_windows_does)
    monkeypatch.setattr(writing, "_PAUSES", [0] * 4)
    short_run(toy, 2, checkpoint=tmp_path / "run")
    assert fastgmm.load(tmp_path / "run").run.complete
    assert os.listdir(tmp_path) == ["run"]


def test_the_next_write_removes_what_a_killed_process_left(toy_posterior, tmp_path, run):
    toy_posterior.save("fit.npz")
    (tmp_path / "in.csv").write_text("a,b\n1.5,1\n0.5,1\n")
    dead = f"{2**22 + 1:08x}beef"  # Above any process's number.
    others = {f".fit.npz.{os.getpid():08x}beef.partial", f".other.npz.{dead}.partial"}
    for name in (*others, f".fit.npz.{dead}.partial", ".out.csv.fedcba98.partial"):
        (tmp_path / name).touch()
    toy_posterior.save("fit.npz")
    run("predict", "fit.npz", "in.csv", "--out", "out.csv")
    assert {path.name for path in tmp_path.glob(".*")} == others


def test_output_in_an_encoding_that_lacks_a_letter(toy, tmp_path, monkeypatch):
    pd.DataFrame(toy, columns=["IFN-\u03b3", "CD4"]).to_csv(tmp_path / "in.csv", index=False)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    assert main(["fit", str(tmp_path / "in.csv"), "-k", "2", "--seed", "0"]) == 0
    assert rb"Using: IFN-\u03b3, CD4" in written.getvalue()


def test_ctrl_c_during_the_imports_is_one_line():
    script = """
import signal, sys, _fastgmm_command
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda _, about: about[:1] == ("numpy",) and signal.raise_signal(signal.SIGINT))
_fastgmm_command.main()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "fastgmm: error: interrupted\n")


def test_a_fit_leaves_the_start_method_of_multiprocessing_open():
    script = """
        import multiprocessing, fastgmm
        fastgmm.sample(fastgmm.datasets.toy(120_000, rng=0)[0], 2, progress=True, rng=0)
        multiprocessing.set_start_method("spawn")
        print(multiprocessing.get_start_method())
    """
    assert run_python(script) == "spawn"


def test_dask_predictions_can_be_assigned_to_a_frame_with_empty_partitions(toy, toy_posterior):
    whole = pd.DataFrame(toy, columns=["a", "b"]).assign(part=np.arange(500) // 100)
    frame = dd.from_pandas(whole, npartitions=5)
    frame = frame[frame["part"] % 2 == 1]
    frame["cluster"] = toy_posterior.predict(frame[["a", "b"]])
    rows = frame.compute(scheduler="sync")
    assert len(rows) == 200
    assert_array_equal(rows["cluster"], toy_posterior.predict(toy[rows.index]))


def test_a_dask_series_is_one_feature(toy):
    series = dd.from_pandas(pd.Series(toy[:, 0], name="a"), npartitions=3)
    assert_array_equal(short_run(series, 2).means.draws, short_run(toy[:, 0], 2).means.draws)
