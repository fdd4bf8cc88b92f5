"""Nothing but a back end looks inside its shards, and the search's samples never reach it."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastgmm
from fastgmm.passes.devices import BACKENDS
from tests.support import blobs, short_run
from tests.support.remote_backend import RemoteBackend

ROWS = 20_000


@pytest.fixture(autouse=True)
def placed(monkeypatch):
    monkeypatch.setitem(BACKENDS, "remote", RemoteBackend)
    monkeypatch.setattr(RemoteBackend, "placed", Counter())
    return RemoteBackend.placed


@pytest.fixture(scope="module")
def X():
    rows = blobs(ROWS)[0]
    rows[::200, 0] = np.nan
    rows[1] = 1e4
    return rows


@pytest.mark.parametrize("holds", [True, False], ids=["placed", "streamed"])
@pytest.mark.parametrize(
    ("n_components", "options"),
    [(3, {"method": "independent"}), ("auto", {}), (3, {"method": "collapsed", "by": np.arange(ROWS) % 3})],
    ids=["fixed", "unknown K", "study"],
)
def test_the_draws_are_the_cpus(X, n_components, options, holds, placed, monkeypatch):
    monkeypatch.setattr(RemoteBackend, "holds", lambda *_: holds)
    remote = short_run(X, n_components, device="remote", **options)
    assert_array_equal(remote.whole.means, short_run(X, n_components, **options).whole.means)
    assert set(placed) == {ROWS}
    assert (placed[ROWS] <= 2) == holds  # Once for each precision, or once for each read.


def test_a_checkpoint_resumes(X, tmp_path):
    options = {"device": "remote", "method": "gibbs", "warmup": 5}
    short_run(X, 3, draws=10, checkpoint=tmp_path / "run", **options)
    resumed = short_run(X, 3, checkpoint=tmp_path / "run", **options)
    assert_array_equal(resumed.whole.means, short_run(X, 3, **options).whole.means)


def test_cluster_gives_the_cpus_labels(X, placed):
    remote, cpu = (fastgmm.cluster(X, device=device, rng=0) for device in ("remote", "cpu"))
    assert_array_equal(remote.predict_proba(X), cpu.predict_proba(X))
    assert set(placed) == {ROWS}
