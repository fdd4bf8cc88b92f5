import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, stats

import fastgmm
from benchmarks import naive
from fastgmm.core.terms import PLAIN_TERMS
from fastgmm.model.coordinates import Coordinates
from tests.support import (
    Z_LIMIT,
    as_parameters,
    family_of,
    likelihood_with_terms,
    naive_arguments,
    random_mixture,
)
from tests.support.joint import LEARNT, all_terms, model_of


@given(
    st.sampled_from(["full", "diag", "spherical", "tied"]),
    st.integers(1, 6),
    st.integers(1, 9),
    st.integers(0, 99),
)
def test_a_mixture_matches_the_reference(covariance, components, features, seed):
    rng = np.random.default_rng(seed)
    mixture, X = random_mixture(rng, components, features, covariance), 3 * rng.normal(size=(300, features))
    scores = naive.log_joint(X, *naive_arguments(mixture))
    assert_allclose(mixture.log_prob(X), naive.logsumexp(scores), rtol=1e-12, atol=1e-12)
    assert_allclose(mixture.predict_proba(X), naive.responsibilities(scores), rtol=1e-9, atol=1e-290)


def test_simulated_rows_have_their_component_s_moments(covariance, rng):
    mixture = random_mixture(rng, 3, 2, covariance)
    X, labels = mixture.sample(100_000, rng)
    for k, (weight, mean, matrix) in enumerate(zip(*naive_arguments(mixture), strict=True)):
        white = np.linalg.solve(np.linalg.cholesky(matrix), (X[labels == k] - mean).T)
        error = Z_LIMIT * np.sqrt(2 / white.shape[1])
        assert_allclose(white @ white.T / white.shape[1], np.eye(2), atol=error)
        assert_allclose([*white.mean(axis=1), (labels == k).mean()], [0, 0, weight], atol=error)


def test_a_component_of_no_weight_is_allowed():
    mixture = fastgmm.Mixture([1, 0], [[0], [5]], [1, 1], "spherical")
    assert_allclose(mixture.log_prob([5.0]), stats.norm.logpdf(5))
    assert mixture.predict_proba([5.0]).tolist() == [[1, 0]]


def test_prior_density_matches_scipy(covariance, rng):
    mixture = random_mixture(rng, 3, 2, covariance)
    scale = 1.7 if covariance == "spherical" else np.array([1.7, 0.6])
    if family_of(covariance).correlated:
        wishart = stats.invwishart(2 * 2.5 + 1, 2 * np.diag(scale))
        spread = sum(map(wishart.logpdf, mixture.covariances.reshape(-1, 2, 2)))
    else:
        spread = stats.invgamma.logpdf(mixture.covariances, 2.5, scale=scale).sum()
    expected = (
        stats.dirichlet.logpdf(mixture.weights, [0.7] * 3) + stats.norm.logpdf(mixture.means, [1, 2], 3).sum()
    )
    assert_allclose(fastgmm.Prior(0.7, [1, 2], 3, 2.5, scale).log_prob(mixture), expected + spread)


def test_the_standard_prior_is_the_tutorial_s(rng):
    mixture = random_mixture(rng, 2, 2, "diag")
    expected = stats.norm.logpdf(mixture.means).sum() + stats.invgamma.logpdf(mixture.covariances, 1).sum()
    assert_allclose(fastgmm.Prior.standard().log_prob(mixture), expected)


def test_a_hyperprior_is_integrated_out(rng):
    mixture = random_mixture(rng, 3, 2, "spherical")

    def joint(scale):
        return np.exp(fastgmm.Prior(1, 0, 1, 2, scale).log_prob(mixture)) * stats.gamma.pdf(
            scale, 3, scale=1 / 2
        )

    expected = np.log(integrate.quad(joint, 0, 30, epsabs=0)[0])
    assert_allclose(fastgmm.Prior(1, 0, 1, 2, fastgmm.Gamma(3, 2)).log_prob(mixture), expected)


@pytest.mark.parametrize("terms", [PLAIN_TERMS, all_terms(3)], ids=["plain", "all terms"])
def test_the_collapsed_gradient_is_that_of_the_density(covariance, terms, rng):
    mixture = random_mixture(rng, 3, 3, covariance)
    likelihood = likelihood_with_terms(mixture.sample(200, rng)[0], rng.random((200, 3)), terms)
    coordinates = Coordinates(
        model_of(LEARNT, covariance, 0.1, 3, terms), as_parameters(mixture), 200 * mixture.weights
    )
    point, steps = rng.normal(size=coordinates.size), 1e-5 * np.eye(coordinates.size)
    points = np.vstack([point, point + steps, point - steps])
    parameters = coordinates.write(points, coordinates.mode.repeat(len(points)))
    values, gradients = coordinates.density(parameters, likelihood.expect(parameters))
    assert_allclose(coordinates.read(parameters), points, atol=1e-10)
    assert_allclose(gradients[0], np.subtract(*values[1:].reshape(2, -1)) / 2e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fastgmm.Mixture([0.5, 0.6], [[0], [1]], [1, 1], "spherical"), "sum to 1"),
        (lambda: fastgmm.Mixture([1], [0, 1], [1], "spherical"), "means must have shape"),
        (lambda: fastgmm.Mixture([1], [[0, 1]], [[1, 1]]), "covariances must have shape"),
        (lambda: fastgmm.Mixture([1], [[0, 1]], [[1, 0]], "diag"), "positive variances"),
        (lambda: fastgmm.Mixture([1], [[0, 1]], [[1, 2], [2, 1]], "tied"), "positive definite"),
        (lambda: fastgmm.Mixture([1], [[0, 1]], [[1, 0.5], [0, 1]], "tied"), "symmetric"),
        (lambda: fastgmm.Prior(mean_scale=0), "mean_scale must be positive"),
        (lambda: fastgmm.Prior(mean=np.nan), "mean must be finite"),
        (lambda: fastgmm.Gamma(1, -1), "rate must be positive"),
        (lambda: fastgmm.Prior().log_prob(fastgmm.Mixture([1], [[0]], [1], "spherical")), "given in full"),
    ],
)
def test_bad_parameters_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
