"""Runs end: by their budget of work, or by a timeout."""

import itertools
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm.clustering import goal
from fastgmm.inference import budget
from fastgmm.inference.run import sampler
from fastgmm.inference.run import warm as warmup
from fastgmm.posterior import relabel
from tests.support import blobs, short_run

pytestmark = pytest.mark.slow
either_fit = pytest.mark.parametrize(
    "fit", [fastgmm.cluster, lambda X, **options: fastgmm.sample(X, 3, **options)], ids=["cluster", "sample"]
)


@pytest.fixture
def ticking(monkeypatch):
    """A clock that goes on by a millisecond whenever it is read."""
    ticks = itertools.count()
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks) / 1000)


def test_a_timeout_returns_the_draws_so_far_and_says_so(ticking):
    X = blobs()[0]
    with pytest.warns(fastgmm.ConvergenceWarning, match="timeout stopped it at .* raise timeout"):
        cut = fastgmm.sample(X, 6, method="gibbs", draws=100_000, warmup=0, timeout=20, rng=0)
    length = cut.whole.sizes.shape[1]
    assert 100 < length < 20_000
    assert "NOT CONVERGED" in cut.summary()


@pytest.mark.parametrize("n_components", [3, "auto"])
@pytest.mark.parametrize("method", ["auto", "collapsed", "independent"])
def test_a_timeout_that_has_passed_still_gives_a_posterior(n_components, method):
    X = blobs(20_000)[0]
    posterior = short_run(X, n_components, method=method, draws=None, timeout=1e-9)
    assert posterior.whole.sizes.shape[1] <= 63
    assert "search was stopped" in posterior.summary()
    assert np.isfinite(posterior.log_prob(X)).all()


def test_a_timeout_that_is_not_reached_changes_nothing(toy, toy_posterior):
    assert_array_equal(fastgmm.sample(toy, 2, rng=0, timeout=1e6).means.draws, toy_posterior.means.draws)


def test_a_run_that_timed_out_resumes(toy, tmp_path, ticking):
    options = {"draws": 5000, "warmup": 0, "checkpoint": tmp_path / "run"}
    assert short_run(toy, 2, timeout=2, **options).whole.sizes.shape[1] < 5000
    assert_array_equal(
        short_run(toy, 2, **options).means.draws, short_run(toy, 2, draws=5000, warmup=0).means.draws
    )


@pytest.mark.parametrize("bad", [0, -1, float("nan"), "10", True])
def test_a_bad_timeout(toy, bad):
    with pytest.raises(ValueError, match="timeout must be a number of seconds"):
        fastgmm.sample(toy, 2, timeout=bad)


def test_the_work_of_a_run_that_cannot_converge_follows_its_budget(monkeypatch, rng):
    X = rng.standard_t(4, (20_000, 2))
    for module, name in ((warmup, "SEARCH"), (warmup, "WARM_UP"), (sampler, "SAMPLING")):
        monkeypatch.setattr(module, name, budget.Stage(least_work=0, fits=0.1, timeout_share=1))
    with pytest.warns(fastgmm.ConvergenceWarning, match="n_components"):
        posterior = fastgmm.sample(X, 20, rng=0)
    assert posterior.run.passes < 2000
    assert "search was stopped" in posterior.summary()


def test_more_features_than_rows_get_advice_before_the_search(rng, monkeypatch):
    monkeypatch.setattr(warmup, "find_modes", None)
    with pytest.raises(fastgmm.DataWarning, match=r'30 rows cannot fix .* 40 features.*covariance="diag"'):
        fastgmm.sample(rng.normal(size=(30, 40)), 2)


def test_columns_that_are_never_observed_together_are_named(rng):
    X = rng.normal(size=(40_000, 3))
    X[:20_000, 0] = X[20_000:, 2] = np.nan
    with pytest.warns(fastgmm.DataWarning, match="column 0 and column 2 are never observed together"):
        assert "never observed together" in short_run(X, 1, method="gibbs", warmup=0).summary()
    short_run(X, 1, covariance="diag", method="gibbs", warmup=0)
    X[::20_000] = 0.5  # Rows that a sample may well miss.
    short_run(X, 1, method="gibbs", warmup=0)


def test_alignment_that_leaves_out_empty_components_matches_the_filled_ones_alike(monkeypatch):
    X = blobs(300)[0]
    options = {"prior": fastgmm.Prior(concentration=0.001), "method": "gibbs", "draws": 50}
    quick = short_run(X, 250, **options)
    monkeypatch.setattr(relabel, "_FEW", 1000)
    assert_allclose(quick.means.draws[:, :, :3], short_run(X, 250, **options).means.draws[:, :, :3])


def test_a_search_that_the_budget_cut_short_has_not_converged(monkeypatch, tmp_path):
    monkeypatch.setattr(warmup, "SEARCH", budget.Stage(least_work=0, fits=1e-6, timeout_share=0.6))
    X = blobs()[0]
    with pytest.warns(fastgmm.ConvergenceWarning, match="search was stopped.*budget of work; pass a timeout"):
        cut = fastgmm.sample(X, 3, rng=0)
    assert cut.verdict.converged
    cut.save(tmp_path / "fit")
    assert not fastgmm.load(tmp_path / "fit").converged
    assert "NOT CONVERGED: the search was stopped" in cut.summary()


@either_fit
def test_a_timeout_replaces_the_budget_of_the_search_and_may_cut_it_short(fit, monkeypatch):
    X = blobs()[0]
    for share in (0.6, 0):
        stage = budget.Stage(least_work=0, fits=1e-6, timeout_share=share)
        for module in (warmup, goal, budget):
            monkeypatch.setattr(module, "SEARCH", stage)
        if share:
            assert fit(X, rng=0, timeout=1e6).converged
    with pytest.warns(fastgmm.ConvergenceWarning, match="search was stopped.*share of the timeout"):
        assert not fit(X, rng=0, timeout=1e6).converged


@pytest.fixture
def six_gigabytes(monkeypatch):
    monkeypatch.setattr("fastgmm.errors.free_memory", lambda: 6 * 10**9)


@either_fit
def test_a_study_of_too_many_samples_is_refused_before_any_draw(fit, six_gigabytes, monkeypatch):
    monkeypatch.setattr("fastgmm.inference.run.job.warm_up", None)
    with pytest.raises(MemoryError, match=r"a study of 100,000 samples.*needs 7\.7 GB.*check that by names"):
        fit(blobs(100_000)[0], by=np.arange(100_000), rng=0)


@pytest.mark.parametrize("n_clusters", [257, 1000, 5000])
def test_too_many_clusters_are_refused(n_clusters):
    with pytest.raises(ValueError, match="clusters were asked for, but the limit is 256"):
        fastgmm.cluster(blobs(2000)[0], n_clusters)


def test_the_means_of_very_many_columns_are_summarised_without_all_their_draws(rng, monkeypatch):
    X = rng.normal(size=(100, 15_000)) + rng.normal(size=(3, 15_000))[np.arange(100) % 3]
    clustering = fastgmm.cluster(X, rng=0)
    whole = fastgmm.Empirical(clustering.means.draws[..., -50:])
    monkeypatch.setattr("fastgmm.errors.free_memory", lambda: 10**8)
    means = clustering.means
    assert_allclose(means.mean()[:, -50:], whole.mean())
    assert_allclose(means.std()[:, -50:], whole.std())
    assert_allclose(means.interval(0.9)[..., -50:], whole.interval(0.9))
    assert_allclose(means.sample(2, rng=0)[..., -50:], whole.sample(2, rng=0))
    with pytest.raises(MemoryError, match=r"means of 15,000 columns.*use mean\(\)"):
        means.running_mean()
