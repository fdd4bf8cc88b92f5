"""A component type, a move and a back end each need one file, and one line that registers it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm.inference.moves import MOVES
from fastgmm.model.components import COMPONENT_TYPES
from fastgmm.model.components.student import StudentT
from fastgmm.model.family import FULL
from fastgmm.passes.devices import BACKENDS
from tests.support import Z_LIMIT, blobs, random_mixture, short_run
from tests.support.joint import geweke
from tests.support.numpy_backend import NumpyBackend
from tests.support.random_walk import RandomWalk


class Cauchy(StudentT):
    name = "cauchy"


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(COMPONENT_TYPES, "cauchy", Cauchy(FULL, 1.0))
    monkeypatch.setitem(MOVES, "walk", RandomWalk)
    monkeypatch.setitem(BACKENDS, "numpy", NumpyBackend)


def test_a_new_component_type_is_chosen_by_name_and_saved(toy, tmp_path):
    short_run(toy, 2, covariance="cauchy").save(tmp_path / "fit.npz")
    assert_array_equal(
        fastgmm.load(tmp_path / "fit.npz").log_prob(toy), short_run(toy, 2, tails=1).log_prob(toy)
    )


def test_a_component_type_must_have_the_name_of_its_key(toy, monkeypatch):
    monkeypatch.setitem(COMPONENT_TYPES, "heavy", Cauchy(FULL, 1.0))
    with pytest.raises(TypeError, match="registered as 'heavy' has the name 'cauchy'"):
        fastgmm.sample(toy, 2, covariance="heavy")


def test_a_new_move_keeps_the_posterior():
    assert geweke(RandomWalk(0.3).step, "full", count=3000) < Z_LIMIT


def test_a_new_move_that_forgets_the_prior_is_caught():
    class Planted(RandomWalk):
        def log_density(self, chains, parameters):
            return chains.likelihood.expect(parameters).log_likelihood

    assert geweke(Planted(0.3).step, "full", count=3000) > Z_LIMIT


def test_a_new_move_is_chosen_by_name_and_resumes(toy, tmp_path):
    unbroken = short_run(toy, 2, method="walk", draws=40)
    short_run(toy, 2, method="walk", draws=15, checkpoint=tmp_path / "run.npz")
    resumed = short_run(toy, 2, method="walk", draws=40, checkpoint=tmp_path / "run.npz")
    assert_array_equal(resumed.means.draws, unbroken.means.draws)
    assert not np.array_equal(unbroken.means.draws, short_run(toy, 2, method="gibbs", draws=40).means.draws)


def test_a_new_back_end_gives_the_same_draws(covariance, rng, monkeypatch):
    X, _ = blobs(600)
    options = {"covariance": covariance, "precision": "float64", "outliers": False, "rng": 0}
    options["init"] = random_mixture(rng, 3, 2, covariance)
    cpu, other = (fastgmm.Gibbs(X, 3, device=device, **options) for device in ("cpu", "numpy"))
    steps = [cpu.update() for _ in range(10)]
    monkeypatch.delattr("fastgmm.passes.cpu.kernels.tiled.passes.sum_stripes")
    assert_allclose([other.update().log_likelihood for _ in steps], [step.log_likelihood for step in steps])
    assert_allclose(other.state.covariances, cpu.state.covariances)
