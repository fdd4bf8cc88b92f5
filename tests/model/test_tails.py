"""`tails`: Student-t components."""

import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastgmm
from fastgmm.core.randomness import Randomness
from fastgmm.model.kernels.student import Student
from tests.support import (
    Z_LIMIT,
    agreement,
    as_parameters,
    likelihood_of,
    misshapen,
    random_mixture,
    short_run,
)


def test_a_student_t_is_fitted_scored_and_saved(rng, tmp_path):
    shapes = random_mixture(rng, 2, 3, "full").covariances
    truth = fastgmm.Mixture([0.7, 0.3], [[0, 0, 0], [6, 0, 3]], shapes, tails=4)
    X, _ = truth.sample(2000, rng)
    posterior = fastgmm.sample(X, 2, tails=4, precision="float32", threads=1, rng=0)
    assert posterior.converged
    assert "Student-t with 4 degrees" in posterior.summary()
    for name in ("weights", "means", "covariances"):
        draws = getattr(posterior, name)
        assert (np.abs(draws.mean() - getattr(truth, name)) < Z_LIMIT * draws.std()).all()
    check = fastgmm.ppc(posterior, X, lambda rows: np.quantile(rows[:, 1], 0.995), rng=0)
    expected = np.quantile(truth.sample(400_000, rng)[0][:, 1], 0.995)
    assert check.replicated.mean() == pytest.approx(expected, rel=0.15)

    posterior.save(tmp_path / "fit.npz")
    point = pickle.loads(pickle.dumps(fastgmm.load(tmp_path / "fit.npz").mean()))
    parts = zip(point.weights, point.means, point.covariances, strict=True)
    density = sum(weight * stats.multivariate_t(mean, shape, df=4).pdf(X) for weight, mean, shape in parts)
    assert_allclose(point.log_prob(X), np.log(density), rtol=1e-9)


@pytest.mark.parametrize("degrees", [1.0, 4.5, 1000.0])
def test_the_scales_of_a_tile_are_gamma(degrees):
    """Rows at the mean have scales that are Gamma((degrees + 1) / 2) over degrees / 2."""
    rows, chains = 600, 4000
    likelihood = likelihood_of(np.zeros((rows, 1)), "float32", threads=1)
    likelihood.terms = likelihood.terms._replace(radial=Student(degrees))
    parameters = as_parameters(fastgmm.Mixture([1], [[0]], [[[1]]])).repeat(chains)
    totals = likelihood.draw(parameters, Randomness(np.arange(chains, dtype=np.uint64), 0)).scales[:, 0]
    shape = rows * (degrees + 1) / 2
    z = (totals * degrees / 2 - shape) / np.sqrt(shape)
    assert abs(z.mean()) < Z_LIMIT / np.sqrt(chains)
    assert abs(z.var() - 1) < Z_LIMIT * np.sqrt(2 / chains)


def test_an_unknown_k_finds_heavy_tailed_clusters_whole():
    X, labels = misshapen("student")
    posterior = short_run(X, "auto", tails=3, threads=1)
    assert len(posterior.weights.mean()) == 3
    assert agreement(posterior, X, labels) > 0.98


def test_the_estimator_and_the_command_line_take_tails(run, toy):
    np.save("in.npy", toy)
    expected = fastgmm.sample(toy, 2, tails=5, rng=0).means.mean()
    assert (
        json.loads(run("fit", "in.npy", "-k", 2, "--tails", 5, "--seed", 0, "--json"))["means"]
        == expected.tolist()
    )
    assert_array_equal(fastgmm.sklearn.GaussianMixture(2, tails=5, random_state=0).fit(toy).means_, expected)


@pytest.mark.parametrize("tails", [0.5, True, "4", np.inf, np.nan])
def test_bad_tails_are_refused(toy, tails):
    with pytest.raises(ValueError, match="tails must be degrees of freedom"):
        fastgmm.sample(toy, 2, tails=tails)
