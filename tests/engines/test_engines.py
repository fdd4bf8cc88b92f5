"""In memory, streamed and on a real Dask cluster, a seed gives the same draws."""

import json
import os
import signal
import tempfile

import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastgmm
from fastgmm.cli.main import main
from fastgmm.engines.dask import DaskEngine
from fastgmm.engines.streamed import StreamedEngine
from fastgmm.inference.run.sampler import Sampler
from fastgmm.passes.backend import SHARD_ROWS
from tests.support import blobs, short_run

pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")
OPTIONS = {"draws": 8, "warmup": 3, "chains": 2}


@pytest.fixture(scope="module")
def X():
    """More than two shards, with incomplete rows and with rows that have nothing."""
    rows = blobs(2 * SHARD_ROWS + 5000)[0].astype(np.float32)
    rows[::1009, 0] = rows[::7001, 1] = rows[SHARD_ROWS - 3 : SHARD_ROWS + 3] = np.nan
    return rows


@pytest.fixture(scope="module")
def expected(X):
    posterior = short_run(X, 3, **OPTIONS)
    assert posterior.run.method == "independent"
    return posterior


@pytest.fixture(scope="module")
def cluster():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(processes=True, **options) as started:
        yield started


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as connected:
        connected.wait_for_workers(2)
        yield connected


@pytest.fixture
def loads(monkeypatch):
    """The kinds of engine that have loaded rows."""
    seen = []
    for kind in (StreamedEngine, DaskEngine):
        monkeypatch.setattr(
            kind, "load", lambda self, dtype, load=kind.load: (seen.append(type(self)), load(self, dtype))
        )
    return seen


@pytest.mark.parametrize("form", ["memmap", "npy", "parquet", "dask without a client"])
def test_streaming(X, expected, form, loads, tmp_path, monkeypatch):
    monkeypatch.setattr("fastgmm.data.scratch.IN_MEMORY_BYTES", 1 << 20)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    source = tmp_path / f"rows.{'parquet' if form == 'parquet' else 'npy'}"
    if form == "parquet":
        pd.DataFrame(X, columns=["a", "b"], index=np.arange(len(X)) ** 2).to_parquet(
            source, row_group_size=333_333
        )
    else:
        np.save(source, X)
    if form == "memmap":
        source = np.load(source, mmap_mode="r")
    elif form.startswith("dask"):
        source = da.from_array(X, (700_001, 1))
    posterior = short_run(source, 3, **OPTIONS)
    assert loads == [StreamedEngine]
    assert_array_equal(posterior.covariances.draws, expected.covariances.draws)
    assert_array_equal(posterior.predict(source, draws=2), expected.predict(X, draws=2))
    assert fastgmm.evaluate(posterior, source, draws=2) == pytest.approx(
        fastgmm.evaluate(expected, X, draws=2)
    )
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("form", ["array", "frame"])
def test_dask(X, expected, form, client, loads):
    frame = pd.DataFrame(X, columns=["a", "b"])
    source = da.from_array(X, (300_007, 1)) if form == "array" else dd.from_pandas(frame, npartitions=5)
    posterior = short_run(source, 3, **OPTIONS)
    assert loads == [DaskEngine]
    assert_array_equal(posterior.covariances.draws, expected.covariances.draws)
    lazy = posterior.predict_proba(source, draws=2)
    assert isinstance(lazy, da.Array)
    assert_array_equal(lazy.compute(), expected.predict_proba(X, draws=2))


@pytest.mark.slow
def test_dask_with_counts_unknown_k_the_collapsed_move_and_float64(client, rng):
    X, counts = blobs(3000)[0] * [1, 1e-3], rng.integers(3, size=3000)
    X[:1000] = X[:1000] * 1e-6 + 30
    here, there = (
        short_run(rows, "auto", counts=counts, method="collapsed", **OPTIONS)
        for rows in (X, da.from_array(X, 700))
    )
    assert there.run.precision == "float64"
    assert_array_equal(here.whole.means, there.whole.means)


def test_workers_take_out_the_offsets_of_batches(X, client, loads):
    batch = np.arange(len(X)) % 3
    shifted = X + batch[:, None]
    here, there = (
        short_run(rows, 3, batch=batch, **OPTIONS) for rows in (shifted, da.from_array(shifted, 300_007))
    )
    assert loads[-1] is DaskEngine
    assert_array_equal(there.covariances.draws, here.covariances.draws)


def test_a_bad_cell_on_a_worker_is_named(client):
    with pytest.raises(ValueError, match="row 7, column 0 is infinite"):
        fastgmm.sample(da.from_array(np.r_[np.arange(7.0), np.inf], 3), 2)


@pytest.mark.slow
def test_a_killed_worker_changes_nothing(X, expected, client, monkeypatch):
    advance, killed = Sampler.advance, []

    def advance_and_kill(sampler):
        if sampler.trace.length == 3:
            futures = sampler.chains.likelihood.engine._futures
            holder = client.who_has(futures)[futures[0].key][0]
            killed.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(killed[0], signal.SIGKILL)
        advance(sampler)

    monkeypatch.setattr(Sampler, "advance", advance_and_kill)
    posterior = short_run(da.from_array(X, 400_000), 3, **OPTIONS)
    assert killed
    assert_array_equal(posterior.covariances.draws, expected.covariances.draws)


@pytest.mark.filterwarnings("ignore::fastgmm.ConvergenceWarning")
@pytest.mark.parametrize("suffix", ["npy", "parquet", "csv"])
@pytest.mark.slow
def test_the_command_line_takes_a_scheduler(toy, suffix, cluster, loads, tmp_path, capsys):
    path, frame = tmp_path / f"rows.{suffix}", pd.DataFrame(toy, columns=["a", "b"])
    np.save(path, toy) if suffix == "npy" else frame.to_csv(path) if suffix == "csv" else frame.to_parquet(
        path, row_group_size=99
    )
    command = ["fit", str(path), "-k", "2", "--seed", "0", "--draws", "5", "--json", "--transform", "arcsinh"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastgmm.inference.run.warm.UNNOTICED_WORK", 0)
        patch.setattr("fastgmm.inference.warmup.pilot.UNNOTICED_WORK", 0)
        assert main([*command, "--scheduler", cluster.scheduler_address]) == main(command) == 0
    there, here = map(json.loads, capsys.readouterr().out.splitlines())
    assert (there, loads) == (here, [DaskEngine])


@pytest.mark.slow
def test_a_study_gives_the_same_draws_in_every_engine(X, client, loads, monkeypatch, tmp_path):
    rows = X[: SHARD_ROWS + 5000]
    options = {"by": np.arange(len(rows)) % 3, "method": "gibbs", **OPTIONS}
    expected = short_run(rows, 3, **options)
    on_cluster = short_run(da.from_array(rows, 300_007), 3, **options)
    monkeypatch.setattr("fastgmm.data.scratch.IN_MEMORY_BYTES", 1 << 20)
    np.save(tmp_path / "rows.npy", rows)
    streamed = short_run(tmp_path / "rows.npy", 3, **options)
    assert loads == [DaskEngine, StreamedEngine]
    for posterior in (on_cluster, streamed):
        assert_array_equal(posterior.proportions.draws, expected.proportions.draws)
