import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from benchmarks import naive
from fastgmm.posterior.relabel import alignment, reorder
from tests.support import Z_LIMIT, blobs, matrices, short_run

OVERLAPPING = blobs(400)[0] + np.random.default_rng(1).normal(size=(400, 2)) * 2


def test_empirical_summaries(rng):
    draws = rng.normal(size=(3, 50, 2))
    empirical, pooled = fastgmm.Empirical(draws), draws.reshape(-1, 2)
    assert_allclose([empirical.mean(), empirical.std()], [pooled.mean(0), pooled.std(0)])
    assert_allclose(empirical.interval(0.8), np.quantile(pooled, [0.1, 0.9], axis=0))
    assert_allclose(empirical.running_mean()[1, 9], draws[1, :10].mean(0))
    assert np.isin(empirical.sample(7, rng=0), pooled).sum() == 14


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_predictions_average_over_draws(covariance, precision):
    posterior = short_run(OVERLAPPING, 3, covariance=covariance, precision=precision, draws=10)
    full = matrices(posterior.covariances.draws, covariance, 3, 2)
    draws = zip(
        *(np.concatenate(part) for part in (posterior.weights.draws, posterior.means.draws, full)),
        strict=True,
    )
    scores = [naive.log_joint(OVERLAPPING, *draw) for draw in draws]
    tolerance = 1e-5 if precision == "float32" else 1e-12
    shares = np.mean([naive.responsibilities(score) for score in scores], axis=0)
    assert_allclose(posterior.predict_proba(OVERLAPPING), shares, atol=tolerance)
    assert_array_equal(posterior.predict(OVERLAPPING), shares.argmax(axis=1))
    assert_allclose(posterior.log_prob(OVERLAPPING), np.log(np.exp(scores).sum(2).mean(0)), atol=tolerance)


@given(rows=st.lists(st.integers(0, 499), min_size=1, max_size=300), far=st.booleans())
def test_a_row_s_result_does_not_depend_on_the_others(toy, toy_posterior, rows, far):
    company = np.vstack([toy[rows], [[1e30, 0]]]) if far else toy[rows]
    for method in (toy_posterior.log_prob, toy_posterior.predict_proba):
        assert_array_equal(method(company)[: len(rows)], method(toy)[rows])


def test_shuffled_labels_are_restored(covariance, rng):
    posterior = short_run(blobs(400)[0], 3, covariance=covariance, draws=50)
    shuffled = posterior.aligned.copy()
    for place in np.ndindex(4, 50):
        order = rng.permutation(3)
        for part in shuffled.by_component:
            part[place] = part[place][order]
    reorder(shuffled, alignment(shuffled))
    assert_array_equal(shuffled.means, posterior.means.draws)
    assert_array_equal(shuffled.blocks, posterior.aligned.blocks)
    assert (np.diff(posterior.weights.mean()) < 0).all()


def test_assignments_follow_the_memberships():
    posterior = short_run(OVERLAPPING, 3, draws=250)
    labels = posterior.assignments(OVERLAPPING[:40], rng=0).draws
    assert labels.shape == (4, 250, 40)
    expected = posterior.predict_proba(OVERLAPPING[:40], draws=1000)
    assert_allclose(np.eye(3)[labels].mean((0, 1)), expected, atol=Z_LIMIT * 0.5 / 1000**0.5)


def test_predictive_samples_follow_the_posterior(toy_posterior):
    X, labels = toy_posterior.sample(40_000, rng=0)
    assert_allclose(np.bincount(labels) / 40_000, toy_posterior.weights.mean(), atol=Z_LIMIT * 0.5 / 200)
    assert_allclose(X[labels == 1].mean(0), toy_posterior.means.mean()[1], atol=Z_LIMIT * 0.33 / 100)


def test_the_summary_shows_the_verdict_and_every_component(toy_posterior):
    text = toy_posterior.summary()
    assert "500 rows x 2 columns" in text
    assert "Converged" in text
    assert all(f"{weight:.4f}" in text for weight in toy_posterior.weights.mean())


def test_a_posterior_pickles(toy, toy_posterior):
    assert_array_equal(pickle.loads(pickle.dumps(toy_posterior)).log_prob(toy), toy_posterior.log_prob(toy))
