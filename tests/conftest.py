import gc
import os
import warnings

# Test workers already fill the cores, so threads that spin while they wait would only slow the others.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
import numpy as np
import pytest
from hypothesis import settings

import fastgmm
from fastgmm.cli.main import main

# ArviZ writes a stamp file on its first import of a day, and two workers that do so at once collide.
# The controlling process runs this line before it starts them.
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    import arviz  # noqa: F401

# Compiling and Geweke's replicates make millions of objects, and each collection walks all of Numba's too.
gc.set_threshold(100_000, 20, 20)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["full", "diag", "spherical", "tied"])
def covariance(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def toy():
    return fastgmm.datasets.toy(500, rng=0)[0]


@pytest.fixture(scope="session")
def toy_posterior(toy):
    return fastgmm.sample(toy, 2, rng=0)


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    """Runs a command in a new folder. Returns what it printed, or the last line of its error."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, fails=False):
        code, (out, err) = main(list(map(str, arguments))), capfd.readouterr()
        assert bool(code) == fails, err
        assert "Traceback" not in err
        return err.splitlines()[-1] if fails else out

    return call
