"""Checkpoints, Ctrl-C and full disks."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastgmm
from fastgmm.cli.main import main
from fastgmm.inference.moves.gibbs import GibbsSweep
from fastgmm.inference.run.sampler import Sampler
from tests.support import blobs, short_run
from tests.support.faults import assert_same, interrupt_at

X = blobs(4000)[0] + 1.5 * np.random.default_rng(1).normal(size=(4000, 2))


@pytest.mark.parametrize(
    ("rows", "size", "options"),
    [
        (X, 3, {"method": "gibbs"}),
        (X, 3, {"method": "collapsed", "draws": None}),
        (X[:40], "auto", {"method": "collapsed", "covariance": "diag"}),
        (np.where(X > 9, np.nan, X), 3, {"counts": np.arange(4000) % 3, "precision": "float64"}),
    ],
    ids=["gibbs", "open-ended", "unknown K", "irregular"],
)
def test_an_interrupted_run_resumes_exactly(rows, size, options, tmp_path):
    options = {"draws": 60, "checkpoint": tmp_path / "run"} | options
    unbroken = short_run(rows, size, **options | {"checkpoint": None})
    for length in (7, unbroken.whole.sizes.shape[1] - 2):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(fastgmm.Interrupted) as stop:  # noqa: PT012
            interrupt_at(length, patch)
            short_run(rows, size, **options)
        for partial in (stop.value.posterior, fastgmm.load(tmp_path / "run")):
            assert_array_equal(partial.whole.log_likelihood, unbroken.whole.log_likelihood[:, :length])
            assert not partial.converged
            assert "INCOMPLETE" in partial.summary()
    assert_same(short_run(rows, size, **options), unbroken)


def test_a_finished_run_is_extended_or_given_again_without_work(tmp_path, monkeypatch):
    path = tmp_path / "run"
    first = short_run(X, 3, checkpoint=path, rng=None)
    longer = short_run(X, 3, checkpoint=path, rng=None, draws=50)
    assert_array_equal(longer.whole.log_likelihood[:, :20], first.whole.log_likelihood)
    short_run(X, 3, checkpoint=tmp_path / "seeded")
    assert_same(short_run(X, 3, checkpoint=tmp_path / "seeded", draws=50), short_run(X, 3, draws=50))
    monkeypatch.delattr(Sampler, "advance")
    assert_same(short_run(X, 3, checkpoint=path, rng=None), first)
    assert_same(fastgmm.load(path), longer)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X[::-1]}, "differs in its data"),
        ({"X": X + 1}, "differs in its data"),
        ({"X": X[1:]}, r"shape was \[4000, 2\], not \[3999, 2\]"),
        ({"n_components": 2}, "n_components was '3', not '2'"),
        ({"covariance": "diag", "chains": 2}, "chains was 4, not 2; covariance was 'full'"),
        ({"prior": fastgmm.Prior(concentration=2)}, "prior was"),
        ({"rng": 1}, "differs in its rng"),
        ({"counts": np.full(4000, 2)}, "differs in its counts"),
    ],
    ids=range(8),
)
def test_another_run_is_refused_and_the_checkpoint_kept(change, message, tmp_path):
    options = {"X": X, "n_components": 3, "method": "gibbs", "checkpoint": tmp_path / "run"}
    short_run(**options)
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(ValueError, match=message):
        short_run(**options | change)
    assert (tmp_path / "run").read_bytes() == before


def test_a_checkpoint_never_replaces_another_file(toy_posterior, tmp_path):
    toy_posterior.save(tmp_path / "fit")
    (tmp_path / "notes").write_text("mine")
    for name, message in (("fit", "not a checkpoint"), ("notes", "not a file that")):
        with pytest.raises(ValueError, match=message):
            short_run(X, 3, checkpoint=tmp_path / name)


KILLED = """
import os, sys, warnings, numpy, fastgmm
from fastgmm.inference.run import checkpoint
warnings.simplefilter("ignore")
checkpoint.LEAST_SECONDS, checkpoint._WORK_PER_WRITE = 0, 1  # Half the time goes on writing.
X = numpy.load(sys.argv[1])
fastgmm.sample(X, 3, method="collapsed", draws=2, threads=1)
for line in sys.stdin:
    if not (child := os.fork()):
        print(os.getpid(), flush=True)
        fastgmm.sample(X, 3, method="collapsed", draws=3000, rng=0, checkpoint=sys.argv[2])
        os._exit(0)
    print(os.waitpid(child, 0)[1], flush=True)
"""


@pytest.mark.slow
def test_twenty_kills_at_random_moments_change_no_draw(tmp_path, rng):
    np.save(tmp_path / "X.npy", X)
    path, lengths = tmp_path / "run", set()
    command = [sys.executable, "-c", KILLED, tmp_path / "X.npy", path]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as parent:
        for kill in range(20):
            before = path.exists() and path.stat().st_mtime_ns
            parent.stdin.write("go\n")
            child = int(parent.stdout.readline())
            # The first few land before sampling starts.
            while kill > 2 and before == (path.exists() and path.stat().st_mtime_ns):
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.05))
            os.kill(child, signal.SIGKILL)
            assert int(parent.stdout.readline()) == signal.SIGKILL
            lengths.add(path.exists() and path.stat().st_size)
    assert len(lengths) > 5
    options = {"method": "collapsed", "draws": 3000}
    assert_same(short_run(X, 3, checkpoint=path, **options), short_run(X, 3, **options))
    assert sorted(file.name for file in tmp_path.iterdir()) == ["X.npy", "run"]


def test_ctrl_c_on_the_command_line_keeps_the_draws(tmp_path, monkeypatch, capsys):
    np.save(tmp_path / "X.npy", X)
    interrupt_at(5, monkeypatch)
    assert main(["fit", str(tmp_path / "X.npy"), "-k", "3", "--out", str(tmp_path)]) == 130
    assert "incomplete.npz" in capsys.readouterr().err
    assert fastgmm.load(tmp_path / "incomplete.npz").weights.draws.shape == (4, 5, 3)


@pytest.fixture
def room():
    """Makes writes past a size fail, as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size or before[0], before[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.filterwarnings("ignore::fastgmm.ConvergenceWarning")
def test_a_full_disk_leaves_earlier_files_whole(toy_posterior, tmp_path, room, capsys, monkeypatch):
    np.save(tmp_path / "X.npy", X)
    command = [
        "fit",
        str(tmp_path / "X.npy"),
        "-k",
        "3",
        "--draws",
        "9",
        "--out",
        str(tmp_path),
        "--overwrite",
    ]
    assert main(command) == 0
    short_run(X, 3, checkpoint=tmp_path / "run")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr("fastgmm.data.scratch.IN_MEMORY_BYTES", 0)
    room(30_000)
    try:
        with pytest.raises(OSError, match=r"cannot write .*posterior\.npz"):
            toy_posterior.save(tmp_path / "posterior.npz")
        with pytest.raises(OSError, match="set TMPDIR"):
            short_run(tmp_path / "X.npy", 3)
        monkeypatch.undo()
        monkeypatch.setattr("fastgmm.inference.run.checkpoint.LEAST_SECONDS", 1e9)
        room(len(before[tmp_path / "run"]) + 1000)  # For the draws that it has, and no more.
        with pytest.warns(RuntimeWarning, match=r"cannot write .*run"):
            assert short_run(X, 3, checkpoint=tmp_path / "run", draws=200).means.draws.shape[1] == 200
        room(1000)
        with pytest.raises(OSError, match=r"cannot write .*run"):
            short_run(X, 3, checkpoint=tmp_path / "run", draws=200)
        room(30_000)
        assert main(command) == 1
    finally:
        room(None)
    assert "cannot write" in capsys.readouterr().err
    assert fastgmm.load(tmp_path / "run").weights.draws.shape == (4, 20, 3)
    before[tmp_path / "run"] = (tmp_path / "run").read_bytes()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_what_cannot_be_written_is_refused_before_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(GibbsSweep, "step", None)
    for path in (tmp_path / "no" / "folder", tmp_path):
        with pytest.raises(OSError, match="cannot write"):
            fastgmm.sample(X, 3, checkpoint=path)
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match=r"needs [1-9][\d.]* kB, but the disk has 1\.0 kB free"):
        fastgmm.sample(X, 3, checkpoint=tmp_path / "run")
