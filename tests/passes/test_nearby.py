"""The passes about a centre, against ordinary passes in float64."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from benchmarks import naive
from fastgmm.core.arrays import UNCLEAR
from fastgmm.core.terms import PLAIN_TERMS, Terms
from fastgmm.data.rows import Rows
from fastgmm.inference.problem import Target
from fastgmm.inference.top.curvature import curvature_at, dense_laplace
from fastgmm.inference.top.optimise import Origin, find_map, gradients_at
from fastgmm.inference.work import Meter
from fastgmm.kernels import dense
from fastgmm.likelihood.likelihood import MOST_LEFT_OUT
from fastgmm.passes.cpu.envelope import envelope_of
from fastgmm.passes.devices import backend_named
from fastgmm.passes.neighbourhood import Changes, Neighbourhood
from tests.support import as_parameters, likelihood_of, likelihood_with_terms, naive_arguments, random_mixture
from tests.support.joint import whole_choleskys
from tests.support.moves import about

families = st.sampled_from(["full", "diag", "spherical", "tied"])


def some_terms(features):
    steps = np.r_[0.8, np.zeros(features - 1)]
    return Terms(np.arange(0, features, 2), steps, np.log([1e-3, *[0.1] * features]))


@given(families, st.integers(1, 11), st.integers(1, 6), st.integers(1, 700), st.booleans(), st.booleans())
def test_a_tally_of_all_rows_matches_an_expect_pass(covariance, features, components, rows, plain, irregular):
    rng = np.random.default_rng(rows)
    mixture = random_mixture(rng, components, features, covariance)
    X = mixture.sample(rows, rng)[0]
    terms = PLAIN_TERMS if plain else some_terms(features)
    counts = rng.integers(1, 3, rows).astype(float) if irregular else None
    spreads = rng.random(X.shape) * (rng.random(X.shape) < 0.2)
    coordinates, mixtures = about(mixture, rows, 70, rng, terms)
    reach = Changes.between(coordinates.mode, mixtures, terms).reach
    # Some lie outside.
    neighbourhood = Neighbourhood(coordinates.mode, np.quantile(reach, 0.98, axis=0), is_curved=rows % 3 > 0)
    found = (
        likelihood_with_terms(X, spreads, terms, "float32", counts)
        .tally(mixtures, neighbourhood, 1 + rows % 2, 0)
        .sums
    )
    expected = likelihood_with_terms(X, spreads, terms, "float64", counts).expect(mixtures)
    assert_allclose(found.log_likelihood, expected.log_likelihood, atol=MOST_LEFT_OUT, rtol=1e-6)
    assert_allclose(found.counts, expected.counts, atol=2 * MOST_LEFT_OUT)
    assert_allclose(found.outliers, expected.outliers, atol=2 * MOST_LEFT_OUT)


@given(families, st.integers(1, 6), st.integers(0, 1000))
def test_no_score_changes_by_more_than_the_reach_allows(covariance, features, seed):
    rng = np.random.default_rng(seed)
    centre, other = (random_mixture(rng, 3, features, covariance) for _ in range(2))
    X = np.r_[centre.means, rng.normal(size=(200, features)) * rng.exponential(3, (200, 1))]
    before, after = (
        naive.log_joint(X, each.weights, each.means, naive_arguments(each)[2]) for each in (centre, other)
    )
    shortfall = np.maximum(np.diag(before[:3]) - before, 0)
    a, b, c = Changes.between(as_parameters(centre), as_parameters(other), PLAIN_TERMS).reach[0].T
    assert (np.abs(after - before) <= (a + b * np.sqrt(shortfall) + c * shortfall) * (1 + 1e-9) + 1e-7).all()


def test_a_tally_of_ten_million_rows_is_within_a_twentieth_of_float64(rng):
    """The clusters are just so far apart that many masses are left out."""
    means = np.array([[0, 0], [2.5, 0], [9, 0], [9, 6.5], [0, 7]]) + 20
    mixture = fastgmm.Mixture([0.3, 0.3, 0.2, 0.15, 0.05], means, [[[1, 0.4], [0.4, 1]]] * 5)
    X = mixture.sample(10_000_000, rng)[0]
    coordinates, mixtures = about(mixture, len(X), 12, rng)
    reach = Changes.between(coordinates.mode, mixtures, PLAIN_TERMS).reach.max(axis=0)
    found = (
        likelihood_of(X, "float32").tally(mixtures, Neighbourhood(coordinates.mode, reach, True), 1, 0).sums
    )
    assert_allclose(
        found.log_likelihood, likelihood_of(X, "float64").expect(mixtures).log_likelihood, atol=0.05, rtol=0
    )


def test_the_passes_give_the_same_on_any_number_of_threads(rng):
    mixture = random_mixture(rng, 4, 3, "full")
    X = mixture.sample(30_000, rng)[0]
    coordinates, mixtures = about(mixture, len(X), 5, rng)
    neighbourhood = Neighbourhood(coordinates.mode, np.ones((4, 3)), True, 1.0)
    one, two = (likelihood_of(X, "float32", threads=threads) for threads in (1, 2))
    assert_array_equal(*(each.tally(mixtures, neighbourhood, 1, 0).sums.packed for each in (one, two)))
    assert_array_equal(*(each.expansion(coordinates.mode, True).information for each in (one, two)))


@pytest.mark.parametrize(("features", "plain"), [(1, True), (3, False), (9, True)])
def test_the_exact_curvature_matches_differences_of_the_gradient(covariance, features, plain, rng):
    mixture = random_mixture(rng, 3, features, covariance)
    X = mixture.sample(20_000, rng)[0]
    terms = PLAIN_TERMS if plain else some_terms(features)
    likelihood = likelihood_with_terms(X, 0.3 * (rng.random(X.shape) < 0.1), terms, "float32")
    coordinates, _ = about(mixture, len(X), 1, rng, terms)
    origin = Origin.at(likelihood, coordinates.model, coordinates.mode, coordinates.counts)
    steps = 0.2 * np.eye(coordinates.size)
    before, after = (gradients_at(likelihood, origin.coordinates, *points) for points in (-steps, steps))
    assert_allclose(curvature_at(likelihood, origin.coordinates), (before - after) / 0.4, atol=2e-3)


def test_the_dense_approximation_finds_the_slowest_direction(rng):
    mixture = fastgmm.Mixture([0.6, 0.4], [[0, 0], [2.5, 0]], [np.eye(2)] * 2)
    likelihood = likelihood_of(mixture.sample(20_000, rng)[0], "float32")
    coordinates, _ = about(mixture, 20_000, 1, rng)
    origin = find_map(
        Target(likelihood, coordinates.model, Meter()),
        Origin.at(likelihood, coordinates.model, coordinates.mode, coordinates.counts),
    )
    curvature = curvature_at(likelihood, origin.coordinates)
    laplace = dense_laplace(likelihood, origin, rng)
    assert laplace.curvatures.min() == pytest.approx(np.linalg.eigvalsh(curvature)[0], rel=0.01)
    roots = laplace.colour(np.eye(len(curvature)))
    assert_allclose(roots @ curvature @ roots.T, np.eye(len(curvature)), atol=0.01)
    assert_allclose(laplace.whiten(roots), np.eye(len(curvature)), atol=1e-10)


@given(st.integers(1, 40))
def test_the_product_matches_numpy_s(size):
    left, right = np.random.default_rng(size).normal(size=(2, size, size))
    assert_allclose(dense.product(np.triu(left), np.tril(right)), np.triu(left) @ np.tril(right), atol=1e-10)


@given(families, st.integers(1, 9), st.integers(1, 5), st.sampled_from([30, 1000, 100_000]), st.booleans())
def test_a_clear_label_is_the_most_probable_over_all_draws(covariance, features, components, rows, plain):
    rng = np.random.default_rng(features)
    mixture = random_mixture(rng, components, features, covariance)
    terms = PLAIN_TERMS if plain else some_terms(features)
    _, draws = about(mixture, rows, 48, rng, terms)
    X = mixture.sample(3000, rng)[0] * rng.choice([1, 1, 1, 3, 1e30], (3000, 1))
    X[0, 0] = np.nan
    spreads = rng.random((len(terms.piled), 3000)) * (rng.random((len(terms.piled), 3000)) < 0.2)
    scorer = backend_named().scorer(draws, terms, "float32")
    labels = scorer.clear_labels(Rows(X.T, spreads), np.arange(components))
    clear = labels != UNCLEAR
    assert_array_equal(
        labels[clear],
        scorer.score(Rows(X.T, spreads)[clear], True).memberships.argmax(axis=0) if clear.any() else [],
    )
    assert rows < 100_000 or clear.mean() > 0.55


@given(families, st.integers(1, 6), st.integers(2, 48))
def test_an_envelope_bounds_the_mean_and_variance_of_every_score(covariance, features, count):
    rng = np.random.default_rng(count)
    _, draws = about(random_mixture(rng, 3, features, covariance), 200, count, rng)
    X = 2 * rng.normal(size=(100, features))

    def scores(mixtures):
        offsets = (X - mixtures.means[:, :, None])[..., None]
        roots = whole_choleskys(mixtures)
        shortfalls = np.square(roots[:, :, None] @ offsets).sum((3, 4)) / 2
        constants = mixtures.log_weights + np.log(np.einsum("nkii->nki", roots)).sum(axis=2)
        return constants[..., None] - shortfalls, shortfalls

    centre, reach, variance_shares = envelope_of(draws, PLAIN_TERMS.piled)
    (mean,), (shortfall,) = scores(centre)
    a, b, c = reach.T[..., None]
    assert_allclose(scores(draws)[0].mean(axis=0), mean, atol=1e-8)
    most_change = a + b * np.sqrt(shortfall) + c * shortfall
    assert (scores(draws)[0].var(axis=0) <= variance_shares[:, None] * most_change**2).all()
