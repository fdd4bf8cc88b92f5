"""Rows that are incomplete or repeated: the kernels against plain linear algebra, then whole runs."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastgmm
from benchmarks import naive
from fastgmm.core.randomness import Randomness
from fastgmm.core.sums import COUNT
from fastgmm.kernels import random
from fastgmm.kernels.jit import kernel
from fastgmm.passes.cpu.kernels.irregular import irregular
from fastgmm.posterior.diagnostics import diagnose
from tests.support import (
    Z_LIMIT,
    agreement,
    as_parameters,
    blobs,
    conditionals,
    family_of,
    likelihood_of,
    moments,
    naive_arguments,
    random_mixture,
    short_run,
    with_gaps,
)


@given(
    covariance=st.sampled_from(["full", "diag", "spherical", "tied"]),
    features=st.integers(1, 10),
    components=st.integers(1, 18),
    seed=st.integers(0, 1000),
)
def test_expectations_and_scores_match_linear_algebra(covariance, features, components, seed):
    rng = np.random.default_rng(seed)
    mixture = random_mixture(rng, components, features, covariance)
    X, counts = with_gaps(mixture.sample(30, rng)[0], 0.4, rng), 1.0 + rng.poisson(0.7, 30)
    scores, centres, spreads = map(np.array, zip(*(conditionals(row, mixture) for row in X), strict=True))
    shares, offsets = naive.responsibilities(scores), centres - mixture.means
    assert_allclose(mixture.log_prob(X), naive.logsumexp(scores), rtol=1e-9)
    assert_allclose(mixture.predict_proba(X), shares, atol=1e-9)

    shares = shares * counts[:, None]
    second = np.einsum("nk,nkij->kij", shares, spreads + offsets[..., None] * offsets[..., None, :])
    second = second if family_of(covariance).correlated else np.einsum("kii->ki", second)
    sums = likelihood_of(X, counts=counts).expect(as_parameters(mixture))
    expected = shares.sum(0), np.einsum("nk,nki->ki", shares, offsets), second
    for found, wanted in zip(moments(sums), expected, strict=True):
        assert_allclose(found.reshape(wanted.shape), wanted, atol=1e-8)
    assert sums.log_likelihood[0] == pytest.approx(counts @ naive.logsumexp(scores), rel=1e-10)


def test_labels_match_the_reference_on_the_same_uniforms(covariance, rng):
    mixture, keys = random_mixture(rng, 11, 3, covariance), np.array([7], np.uint64)
    X, uniforms = mixture.sample(5000, rng)[0], np.empty((20, 256))
    X[:, 1] = np.nan
    random.fill_row_uniforms(keys[0], 3, irregular.TILE_OFFSET, uniforms)
    weights, means, covariances = naive_arguments(mixture)
    scores = naive.log_joint(X[:, ::2], weights, means[:, ::2], covariances[:, ::2, ::2])
    sums = likelihood_of(X).draw(as_parameters(mixture), Randomness(keys, 3))
    assert_array_equal(
        sums.counts[0], np.bincount(naive.draw_labels(scores, uniforms.ravel()[:5000]), minlength=11)
    )


def test_a_count_draws_sums_as_its_repeats_would(covariance, rng):
    mixture, counts = random_mixture(rng, 3, 4, covariance), np.array([2, 3, 5, 150, 4])
    X = with_gaps(mixture.sample(5, rng)[0], 0.7, rng)
    batch, keys = (
        as_parameters(mixture).repeat(20_000),
        rng.integers(2**64, size=20_000, dtype=np.uint64),
    )
    for row, count in zip(X[:, None], counts, strict=True):
        counted = likelihood_of(row, counts=np.array([1.0 * count]))
        expected = counted.expect(batch.take([0])).packed.ravel()
        both = [
            e.draw(batch, Randomness(keys + np.uint64(n), 0)).packed.reshape(20_000, -1) - expected
            for n, e in enumerate([counted, likelihood_of(row.repeat(count, axis=0))])
        ]
        # Sums of components that are seldom drawn have too long a tail for a z-score.
        shares = expected.reshape(3, -1)[:, COUNT]
        often = (shares > 0.02).repeat(len(expected) // 3) & (both[1].std(0) > 1e-9)
        assert often.any()
        for change in (both[0], both[1], both[0] ** 2 - both[1] ** 2):
            assert (np.abs(change.mean(0)) <= Z_LIMIT * change.std(0) / np.sqrt(20_000))[often].all()


@pytest.mark.parametrize(
    ("trials", "chance"), [(1, 0.3), (7, 0.9), (60, 0.5), (500, 0.07), (1e9, 3e-9), (1e14, 0.4)]
)
def test_binomial_draws(trials, chance, rng):
    draws = _binomials(np.array([5, 0, 0, 0], np.uint64), float(trials), chance, np.empty(50_000))
    law = stats.binom(int(trials), chance)
    uniform = law.cdf(draws - 1) + rng.random(len(draws)) * law.pmf(draws)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-5


@kernel
def _binomials(stream, trials, chance, out):
    for place in range(len(out)):
        out[place] = random.binomial(stream, trials, chance)
    return out


def test_a_column_missing_wherever_another_is_large_is_recovered(rng):
    truth = np.array([[1.0, 1.6], [1.6, 4.0]])
    X = rng.multivariate_normal([0, 10], truth, 20_000)
    X[X[:, 0] > 0.3, 1] = np.nan
    posterior = fastgmm.sample(X, 1, rng=0)
    assert (np.abs(posterior.means.mean() - [0, 10]) < Z_LIMIT * posterior.means.std()).all()
    assert (np.abs(posterior.covariances.mean() - truth) < Z_LIMIT * posterior.covariances.std()).all()
    assert f"{np.isnan(X).sum():,} in column 1" in posterior.summary()


def test_clusters_are_found_when_no_row_is_complete(covariance, rng):
    X, labels = blobs()
    X = np.c_[X, X @ [[1, 1], [1, -1]] / 2**0.5] * 2 + rng.normal(size=(len(X), 4))
    X[np.arange(len(X)), rng.integers(4, size=len(X))] = np.nan
    assert agreement(short_run(X, 3, covariance=covariance), X, labels) > 0.97


def test_rows_that_say_nothing_change_no_draw(rng):
    X = with_gaps(blobs(40_000)[0], 0.1, rng)
    places = [0, 0, 17, 39_000, 40_000]
    plain, blank = short_run(X, 3), short_run(np.insert(X, places, np.nan, axis=0), 3)
    uncounted = short_run(np.insert(X, places, 1e6, axis=0), 3, counts=np.insert(np.ones(len(X)), places, 0))
    assert_array_equal(blank.covariances.draws, plain.covariances.draws)
    assert_array_equal(uncounted.covariances.draws, plain.covariances.draws)
    assert_allclose(plain.predict_proba([[np.nan, np.nan]])[0], plain.weights.mean())
    assert plain.log_prob([[np.nan, np.nan]]) == pytest.approx(0, abs=1e-9)


def test_every_way_to_say_missing_is_the_same(rng):
    X = with_gaps(np.rint(8 * blobs(300)[0]), 0.2, rng)
    cells = np.where(np.isnan(X), None, X)
    forms = (
        np.ma.masked_equal(np.nan_to_num(X, nan=-999), -999),
        cells.tolist(),
        pd.DataFrame(X).astype("Int64"),
        pl.DataFrame(X).fill_nan(None),
    )
    for form in forms:
        assert_array_equal(short_run(form, 3).means.draws, short_run(X, 3).means.draws)
    with pytest.raises(ValueError, match="column 2 has nothing observed"):
        fastgmm.sample(np.c_[X, X[:, 0] * np.nan], 3)


def test_the_log_likelihood_is_that_of_the_observed_cells_in_the_users_units(rng):
    X, counts = with_gaps(blobs(500)[0] * [1e3, 0.1], 0.3, rng), rng.integers(4, size=500)
    gibbs = fastgmm.Gibbs(X, 3, counts=counts, rng=0)
    expected = counts @ gibbs.state.log_prob(X)
    assert gibbs.update().log_likelihood == pytest.approx(expected, rel=1e-6)


def test_imputed_means_and_draws(covariance, rng):
    truth = random_mixture(rng, 2, 3, covariance)
    posterior = short_run(truth.sample(50_000, rng)[0], 2, covariance=covariance, init=truth)
    X = np.array([[0.3, np.nan, np.nan], [1.0, 2.0, 3.0], [np.nan, -0.5, 0.1]])
    means, copies = posterior.impute(X, draws=80), posterior.impute(X.repeat(300, axis=0), 80, rng=0)
    copies = copies.reshape(80, 3, 300, 3).swapaxes(0, 1).reshape(3, -1, 3)
    for row, mean, draws in zip(X, means, copies, strict=True):
        scores, centres, spreads = conditionals(row, posterior.mean())
        shares, seen = naive.responsibilities(scores[None])[0], ~np.isnan(row)
        assert (draws[:, seen] == row[seen]).all()
        assert_array_equal(mean[seen], row[seen])
        assert_allclose(mean, shares @ centres, atol=5e-3)
        variance = shares @ (np.einsum("kii->ki", spreads) + (centres - mean) ** 2)
        for change in (draws - mean, (draws - mean) ** 2 - variance):
            assert (np.abs(change.mean(0)) < Z_LIMIT * change.std(0) / np.sqrt(len(draws)) + 1e-9).all()


def test_counts_and_repeats_give_the_same_posterior(covariance, rng):
    X = np.rint(blobs(6000)[0] + rng.normal(size=(6000, 2)))
    distinct, counts = np.unique(X, axis=0, return_counts=True)
    runs = (
        short_run(X, 3, covariance=covariance, draws=600),
        short_run(distinct, 3, covariance=covariance, counts=counts, draws=600, rng=1),
    )
    for name in ("weights", "means", "covariances"):
        both = [getattr(run, name).draws - getattr(runs[0], name).mean() for run in runs]
        for a, b in (both, np.square(both)):
            assert (
                np.abs((a - b).mean((0, 1))) < Z_LIMIT * np.hypot(diagnose(a).mcse, diagnose(b).mcse)
            ).all()


def test_a_histogram_of_a_billion_pixels(rng):
    levels = np.arange(256)
    chances = 0.7 * stats.norm.pdf(levels, 100, 15) + 0.3 * stats.norm.pdf(levels, 140, 18)
    posterior = fastgmm.sample(levels, 2, counts=rng.multinomial(10**9, chances / chances.sum()), rng=0)
    assert posterior.weights.std()[0] < 2e-4
    assert (
        np.abs(posterior.means.mean().ravel() - [100, 140]) < Z_LIMIT * posterior.means.std().ravel()
    ).all()


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([1, -1, 1], r"counts\[1\] is -1, which is negative"),
        ([1, 1, 0.5], r"counts\[2\] is 0.5, which is not a whole number"),
        ([np.nan, 1, 1], "not a whole number"),
        ([0, 0, 0], "zero for every row"),
        ([1, 1], "each of the 3 rows"),
        (["a", "b", "c"], "whole numbers"),
        ([1e15, 1, 1], "beyond the limit"),
    ],
)
def test_bad_counts(counts, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fastgmm.sample([1.0, 2.0, 4.0], 1, counts=counts)
