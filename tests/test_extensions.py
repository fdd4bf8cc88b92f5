"""A component type, a move and a back end each need one file, and one line that registers it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastgmm
from fastgmm.backends import BACKENDS
from fastgmm.inference.moves import MOVES
from fastgmm.model.components import COMPONENT_TYPES
from fastgmm.model.family import FULL
from tests.extensions.numpy_backend import NumpyBackend
from tests.extensions.random_walk import RandomWalk
from tests.extensions.student_t import StudentT
from tests.joint import LEARNT, geweke, sweep
from tests.support import Z_LIMIT, blobs, random_mixture, short_run
from tests.test_invariance import collapsed, missing_at_random, without

# One worker compiles the kernels for the Student-t.
student = pytest.mark.xdist_group("student")


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(COMPONENT_TYPES, "student", StudentT(FULL))
    monkeypatch.setitem(MOVES, "walk", RandomWalk)
    monkeypatch.setitem(BACKENDS, "numpy", NumpyBackend)


@student
@pytest.mark.parametrize("move", [sweep, collapsed])
def test_moves_keep_a_student_t_posterior(move):
    assert geweke(move, "student", LEARNT, 0.1, count=4000) < Z_LIMIT


@student
def test_a_student_t_with_missing_cells():
    assert geweke(sweep, "student", LEARNT, 0.1, count=4000, hide=missing_at_random) < Z_LIMIT


@student
def test_a_forgotten_radial_function_is_caught():
    assert geweke(without("radial", sweep), "student", LEARNT, 0.1, count=4000) > Z_LIMIT


@student
def test_a_student_t_is_fitted_scored_and_saved(rng, tmp_path):
    shapes = random_mixture(rng, 2, 3, "full").covariances
    truth = fastgmm.Mixture([0.7, 0.3], [[0, 0, 0], [6, 0, 3]], shapes, "student")
    X, _ = truth.sample(2000, rng)
    posterior = fastgmm.sample(X, 2, covariance="student", precision="float32", threads=1, rng=0)
    assert posterior.converged
    for name in ("weights", "means", "covariances"):
        draws = getattr(posterior, name)
        assert (np.abs(draws.mean() - getattr(truth, name)) < Z_LIMIT * draws.std()).all()

    posterior.save(tmp_path / "fit.npz")
    point = fastgmm.load(tmp_path / "fit.npz").mean()
    parts = zip(point.weights, point.means, point.covariances, strict=True)
    density = sum(weight * stats.multivariate_t(mean, shape, df=6).pdf(X) for weight, mean, shape in parts)
    assert_allclose(point.log_prob(X), np.log(density), rtol=1e-9)


def test_a_component_type_must_have_the_name_of_its_key(toy, monkeypatch):
    monkeypatch.setitem(COMPONENT_TYPES, "heavy", StudentT(FULL))
    with pytest.raises(TypeError, match="registered as 'heavy' has the name 'student'"):
        fastgmm.sample(toy, 2, covariance="heavy")


def test_a_new_move_keeps_the_posterior():
    assert geweke(RandomWalk(0.3).step, "full", count=3000) < Z_LIMIT


def test_a_new_move_that_forgets_the_prior_is_caught():
    class Planted(RandomWalk):
        def log_density(self, chains, parameters):
            return chains.engine.expect(parameters).log_likelihood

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
    monkeypatch.delattr("fastgmm.kernels.passes.sum_stripes")
    assert_allclose([other.update().log_likelihood for _ in steps], [step.log_likelihood for step in steps])
    assert_allclose(other.state.covariances, cpu.state.covariances)
