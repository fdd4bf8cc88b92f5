"""The passes against the naive reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from benchmarks import naive
from fastgmm.core.randomness import Randomness
from fastgmm.kernels.random import fill_row_uniforms
from fastgmm.kernels.vector import has_fused_multiply_add
from tests.support import (
    Z_LIMIT,
    as_parameters,
    family_of,
    likelihood_of,
    moments,
    naive_arguments,
    random_mixture,
)

KEYS = np.array([2026], np.uint64)
TOLERANCE = {"float32": 3e-5, "float64": 1e-11}
cases = given(
    covariance=st.sampled_from(["full", "diag", "spherical", "tied"]),
    precision=st.sampled_from(["float32", "float64"]),
    rows=st.sampled_from([1, 7, 255, 256, 257, 700, 2049, 5000]),
    features=st.integers(1, 19),
    components=st.integers(1, 12),
    seed=st.integers(0, 1000),
)


def set_up(covariance, precision, rows, features, components, seed):
    rng = np.random.default_rng(seed)
    mixture = random_mixture(rng, components, features, covariance)
    X = mixture.sample(rows, rng)[0].astype(precision).astype(float)
    return mixture, X, likelihood_of(X, precision), as_parameters(mixture)


def row_uniforms(rows, precision, sweep):
    uniforms = np.empty((-(-rows // 256), 256), precision)
    fill_row_uniforms(KEYS[0], sweep, 0, uniforms)
    return uniforms.ravel()[:rows].astype(float)


def check_sums(sums, X, mixture, shares, precision):
    offsets = X[:, None] - mixture.means
    second = np.einsum("nk,nki,nkj->kij", shares, offsets, offsets)
    if not family_of(mixture.covariance).correlated:
        second = np.einsum("kii->ki", second)
    expected = shares.sum(0), np.einsum("nk,nki->ki", shares, offsets), second
    for found, wanted in zip(moments(sums), expected, strict=True):
        assert_allclose(
            found.reshape(wanted.shape), wanted, rtol=0, atol=TOLERANCE[precision] * (20 + len(X))
        )
    total = naive.logsumexp(naive.log_joint(X, *naive_arguments(mixture))).sum()
    assert_allclose(sums.log_likelihood[0], total, rtol=TOLERANCE[precision], atol=TOLERANCE[precision])


@cases
def test_draw_pass_matches_the_reference_on_the_same_uniforms(
    covariance, precision, rows, features, components, seed
):
    mixture, X, likelihood, parameters = set_up(covariance, precision, rows, features, components, seed)
    scores = naive.log_joint(X, *naive_arguments(mixture))
    # Rounding decides a row whose uniform lies on a boundary, so take a sweep that has none.
    boundaries = naive.responsibilities(scores).cumsum(axis=1)
    sweep = next(s for s in range(99) if np.abs(boundaries.T - row_uniforms(rows, precision, s)).min() > 5e-6)
    labels = naive.draw_labels(scores, row_uniforms(rows, precision, sweep))
    sums = likelihood.draw(parameters, Randomness(KEYS, sweep))
    assert_array_equal(sums.counts[0], naive.statistics(X, labels, mixture.means, False)[0])
    check_sums(sums, X, mixture, np.eye(components)[labels], precision)


@cases
def test_expect_pass_matches_the_reference(covariance, precision, rows, features, components, seed):
    mixture, X, likelihood, parameters = set_up(covariance, precision, rows, features, components, seed)
    shares = naive.responsibilities(naive.log_joint(X, *naive_arguments(mixture)))
    check_sums(likelihood.expect(parameters), X, mixture, shares, precision)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_negligible_component_is_never_drawn(precision, rng):
    likelihood = likelihood_of(rng.normal(size=(2_000_000, 1)), precision)
    mixture = fastgmm.Mixture([0.25] * 4, [[-40], [0], [30], [40]], [1] * 4, "spherical")
    for sweep in range(40):
        counts = likelihood.draw(as_parameters(mixture), Randomness(KEYS, sweep)).counts[0]
        assert counts.tolist() == [0, 2_000_000, 0, 0]


@pytest.mark.parametrize("place", range(3))
def test_a_slight_component_is_drawn_at_its_rate(place):
    likelihood, weights = likelihood_of(np.zeros((2_000_000, 1)), "float32"), np.roll([2e-8, 0.5, 0.5], place)
    parameters = as_parameters(fastgmm.Mixture(weights, [[0]] * 3, [1] * 3, "spherical"))
    drawn = (
        likelihood.draw(parameters.repeat(900), Randomness(np.arange(900, dtype=np.uint64), place))
        .counts[:, place]
        .sum()
    )
    assert abs(drawn - 36) < Z_LIMIT * 6


def test_sums_do_not_depend_on_threads_or_on_the_batch(rng):
    mixture = random_mixture(rng, 5, 3, "full")
    X, parameters = mixture.sample(1_100_000, rng)[0], as_parameters(mixture)
    one, many = (likelihood_of(X, "float32", threads=threads) for threads in (1, 2))
    together = many.draw(parameters.repeat(3), Randomness(np.array([1, KEYS[0], 3], np.uint64), 4))
    assert_array_equal(one.draw(parameters, Randomness(KEYS, 4)).packed[0], together.packed[1])
    assert_array_equal(one.expect(parameters).packed, many.expect(parameters).packed)


@pytest.mark.skipif(not has_fused_multiply_add(), reason="the collapsed move then uses float64")
def test_float32_differences_of_log_likelihood_hold_at_ten_million_rows(covariance, rng):
    rows = 10_000_000
    mixture = random_mixture(rng, 3, 2, covariance)
    part, _ = mixture.sample(rows // 10, rng)
    X = np.concatenate([part + 1e-3 * rng.normal(size=2) for _ in range(10)])
    nearby = as_parameters(mixture).repeat(6)
    for values in nearby.arrays:
        values *= 1 + rng.normal(size=values.shape) * rows**-0.5
    nearby.log_weights[:] -= np.logaddexp.reduce(nearby.log_weights, axis=1, keepdims=True)
    single, double = (likelihood_of(X, p).expect(nearby).log_likelihood for p in TOLERANCE)
    assert np.abs(np.diff(single) - np.diff(double)).max() < 0.05
