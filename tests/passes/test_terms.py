"""Piles, rounding and the background: the kernels against plain linear algebra."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize

from benchmarks import naive
from fastgmm.core.randomness import Randomness
from fastgmm.core.terms import Terms
from fastgmm.data.rows import Rows
from fastgmm.inference.problem import Target
from fastgmm.inference.search.em import run_em
from fastgmm.inference.work import Meter
from tests.support import (
    Z_LIMIT,
    as_parameters,
    conditionals,
    family_of,
    likelihood_with_terms,
    moments,
    naive_arguments,
    random_mixture,
    with_gaps,
)
from tests.support.joint import FIXED, model_of


def random_case(rng, covariance, components, features, rows, gaps):
    mixture = random_mixture(rng, components, features, covariance)
    X = with_gaps(mixture.sample(rows, rng)[0] * rng.choice([1, 3], (rows, 1)), gaps, rng)
    piled = np.flatnonzero(rng.random(features) < 0.7)
    spreads = np.zeros(X.shape)
    spreads[:, piled] = (rng.random(X.shape) * (rng.random(X.shape) < 0.4) * ~np.isnan(X))[:, piled]
    steps = rng.choice([0, 0.5, 2, 6], features)
    return mixture, X, spreads, Terms(piled, steps, np.r_[-3.0, -rng.uniform(1, 3, features)])


@given(
    covariance=st.sampled_from(["full", "diag", "spherical", "tied"]),
    precision=st.sampled_from(["float32", "float64"]),
    features=st.integers(1, 9),
    components=st.integers(1, 10),
    gaps=st.sampled_from([0, 0.3]),
    seed=st.integers(0, 1000),
)
def test_expectations_and_scores(covariance, precision, features, components, gaps, seed):
    rng = np.random.default_rng(seed)
    mixture, X, spreads, terms = random_case(rng, covariance, components, features, 30, gaps)
    counts, full = 1.0 + rng.poisson(gaps, len(X)), naive_arguments(mixture)[2]
    scores, centres, scatter = map(np.array, zip(*(conditionals(row, mixture) for row in X), strict=True))
    scores -= naive.charges(full, spreads) + ~np.isnan(X) @ naive.log_grid_masses(full, terms.steps).T
    with_far = np.c_[scores, terms.background[0] + ~np.isnan(X) @ terms.background[1:]]
    *shares, outliers = (naive.responsibilities(with_far) * counts[:, None]).T
    offsets = centres - mixture.means
    scatter += offsets[..., None] * offsets[..., None, :] + (spreads[..., None] * np.eye(features))[:, None]
    second = np.einsum("kn,nkij->kij", shares, scatter)
    second = second if family_of(covariance).correlated else np.einsum("kii->ki", second)

    tolerance = 3e-3 if precision == "float32" else 1e-8
    likelihood = likelihood_with_terms(X, spreads, terms, precision, counts)
    parameters = as_parameters(mixture)
    sums = likelihood.expect(parameters)
    expected = np.sum(shares, axis=1), np.einsum("kn,nki->ki", shares, offsets), second
    for found, wanted in zip(moments(sums), expected, strict=True):
        assert_allclose(found.reshape(wanted.shape), wanted, atol=tolerance)
    assert_allclose(sums.observed[0], np.array(shares) @ ~np.isnan(X), atol=tolerance)
    assert sums.outliers[0] == pytest.approx(outliers.sum(), abs=tolerance)
    assert sums.log_likelihood[0] == pytest.approx(counts @ naive.logsumexp(with_far), abs=tolerance)

    results = likelihood.scorer(parameters).score(Rows(X.T.copy(), spreads.T[terms.piled]), memberships=True)
    assert_allclose(results.log_density, naive.logsumexp(scores), atol=tolerance)
    assert_allclose(results.memberships.T, naive.responsibilities(scores), atol=tolerance)


@pytest.mark.parametrize(("components", "features"), [(2, 2), (9, 6)], ids=["by share", "by row"])
@pytest.mark.parametrize("irregular", [False, True])
def test_drawn_sums_average_to_the_expected_ones(covariance, components, features, irregular, rng):
    mixture, X, spreads, terms = random_case(rng, covariance, components, features, 300, 0.2 * irregular)
    likelihood = likelihood_with_terms(X, spreads, terms, "float32", 1.0 + rng.poisson(irregular, len(X)))
    parameters, keys = (
        as_parameters(mixture),
        rng.integers(2**64, size=2000, dtype=np.uint64),
    )
    expected = likelihood.expect(parameters)
    drawn = likelihood.draw(parameters.repeat(len(keys)), Randomness(keys, 0))
    assert_allclose(drawn.outliers + drawn.counts.sum(axis=1), likelihood.n_rows)
    assert expected.outliers[0] > 10
    often = expected.counts[0] > 1  # Rarer ones have too long a tail for a z-score.
    change = (drawn.packed - expected.packed)[:, often, 1:]
    assert (np.abs(change.mean(0)) <= Z_LIMIT * change.std(0) / np.sqrt(len(keys)) + 1e-3).all()


def test_em_finds_the_most_likely_gaussian_on_a_grid(rng):
    X = np.rint(0.4 * rng.normal(size=(20_000, 2)) * [1, 3])
    terms = Terms(steps=np.ones(2))
    model = model_of(FIXED, "diag", 1e-3, terms=terms)
    start = as_parameters(random_mixture(rng, 1, 2, "diag"))
    mode = run_em(Target(likelihood_with_terms(X, 0 * X, terms), model, Meter()), start, 10)

    def loss(variance, column):
        grid_mass = naive.log_grid_masses(np.array([[variance]]), [1.0])[0]
        return column.var() / variance / 2 + np.log(variance) / 2 + grid_mass

    best = [optimize.minimize_scalar(loss, bounds=(0.01, 9), args=(column,)).x for column in X.T]
    assert best[0] > 1.03 * X[:, 0].var()
    assert_allclose(mode.parameters.precision_cholesky.ravel() ** -2, best, rtol=0.003)
