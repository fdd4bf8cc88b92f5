import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

import fastgmm
from benchmarks import naive
from fastgmm.criticism.prior_predictive import _covariances, _size_chances
from fastgmm.model.k_prior import KPrior
from tests.support import Z_LIMIT, blobs, matrices, short_run
from tests.support.joint import LEARNT, above_floor, model_of, prior_covariances

X, _ = blobs(600)


def scores_by_draw(posterior, rows, weighted):
    """Shaped (draw, row, component)."""
    weights, means = (e.draws.reshape(-1, *e.draws.shape[2:]) for e in (posterior.weights, posterior.means))
    full = matrices(posterior.covariances.draws, posterior.covariance, *means.shape[1:])
    draws = zip(weights**weighted, means, np.concatenate(full), strict=True)
    return np.array([naive.log_joint(rows, *draw) for draw in draws])


def test_the_tutorials_matrix(covariance):
    posterior = short_run(X, 3, covariance=covariance)
    expected = scores_by_draw(posterior, X, weighted=False).mean(axis=0)
    assert_allclose(fastgmm.log_likelihoods(posterior, X), expected, rtol=1e-4)
    assert_array_equal(fastgmm.most_likely_components(posterior, X), expected.argmax(axis=1))
    variances = matrices(posterior.covariances.draws, covariance, 3, 2)[..., 0, 0]
    marginal = stats.norm.logpdf(1.5, posterior.means.draws[..., 0], np.sqrt(variances)).mean((0, 1))
    assert_allclose(fastgmm.log_likelihoods(posterior, [[1.5, np.nan]])[0], marginal)


def test_metrics_match_their_definitions():
    posterior, rows = short_run(X, 3, draws=10), blobs(400_000, seed=1)[0]
    densities = posterior.log_prob(rows)
    errors = rows - posterior.predict_proba(rows) @ posterior.means.mean()
    for metric, values in [
        ("log_density", densities),
        ("mse", np.square(errors).mean(1)),
        ("mean_absolute_error", np.abs(errors).mean(1)),
        (lambda rows, fitted: (rows - fitted)[:, 1], errors[:, 1]),
    ]:
        score = fastgmm.evaluate(posterior, rows, metric)
        assert_allclose(
            [score, score.standard_error, score.total], [values.mean(), stats.sem(values), values.sum()]
        )
    assert fastgmm.evaluate(posterior, rows, lambda a, b: np.abs(a - b).mean()) == pytest.approx(
        np.abs(errors).mean()
    )
    by_draw = logsumexp(scores_by_draw(posterior, X, weighted=True), axis=2)
    waic = logsumexp(by_draw, axis=0) - np.log(40) - by_draw.var(axis=0, ddof=1)
    assert fastgmm.evaluate(posterior, X, "waic") == pytest.approx(waic.mean(), abs=1e-5)
    with pytest.raises(ValueError, match="metric must be one of"):
        fastgmm.evaluate(posterior, X, "accuracy")


def test_counts_are_repeats_and_blank_rows_do_not_count(toy, toy_posterior, rng):
    counts, rows = rng.integers(4, size=len(toy)), np.where(rng.random(toy.shape) < 0.3, np.nan, toy)
    for metric in ("log_density", "mse"):
        counted = fastgmm.evaluate(toy_posterior, rows, metric, counts=counts)
        repeated = fastgmm.evaluate(
            toy_posterior, rows.repeat(counts * ~np.isnan(rows).all(1), axis=0), metric
        )
        assert_allclose([counted, counted.standard_error], [repeated, repeated.standard_error])


def test_a_comparison_ranks_fits_by_paired_differences():
    fits = {f"K={k}": short_run(X, k) for k in (1, 3, 2)}
    table = fastgmm.compare(fits, X, "log_density")
    assert list(table) == list(fastgmm.compare(fits, X, "mse")) == ["K=3", "K=2", "K=1"]
    paired = fits["K=2"].log_prob(X) - fits["K=3"].log_prob(X)
    difference = table["K=2"]["difference"]
    assert_allclose([difference, difference.standard_error], [paired.mean(), stats.sem(paired)])
    assert str(table).splitlines()[1].split()[0] == "K=3"


def test_a_check_flags_heavy_tails_but_not_a_right_model(rng):
    heavy = rng.standard_t(4, 3000)
    check = fastgmm.ppc(fastgmm.sample(heavy, 1, rng=0), heavy, stats.kurtosis, rng=0)
    assert (check.p_value, check.observed, check.replicated.shape) == (0, stats.kurtosis(heavy), (100,))
    # Under a right model the p-value of a statistic that the fit ignores is near uniform.
    sets = rng.normal(size=(40, 300))
    shares = [
        fastgmm.ppc(short_run(rows, 1, warmup=10), rows, stats.kurtosis, rng=rng).p_value for rows in sets
    ]
    assert abs(np.mean(shares) - 0.5) < Z_LIMIT / np.sqrt(12 * 40)


def test_replicates_miss_the_cells_that_the_rows_miss(toy, toy_posterior, rng):
    rows = np.where(rng.random(toy.shape) < 0.2, np.nan, toy)
    check = fastgmm.ppc(toy_posterior, rows, lambda values: np.isnan(values).ravel(), 3)
    assert (check.replicated == np.isnan(rows).ravel()).all()
    with pytest.raises(ValueError, match="missing cells"):
        fastgmm.ppc(toy_posterior, rows, np.mean)
    assert fastgmm.ppc(toy_posterior, toy, len, 2, counts=np.full(500, 3)).observed == 1500


def test_prior_predictive_rows_follow_the_prior(covariance, toy):
    prior = fastgmm.Prior(1, [5, -5], 2, 6, 10)
    rows = fastgmm.prior_predictive(
        toy, 3, covariance=covariance, prior=prior, n_samples=3000, n_rows=1, rng=0
    )[:, 0]
    for change in (rows - [5, -5], (rows - [5, -5]) ** 2 - (2**2 + 10 / (6 - 1))):
        assert (np.abs(change.mean(0)) < Z_LIMIT * stats.sem(change)).all()
    assert np.isfinite(
        fastgmm.prior_predictive(np.c_[np.rint(toy), np.ones(500)], "auto", covariance=covariance, rng=0)
    ).all()


def test_prior_draws_respect_the_floor_as_the_model_does(covariance, rng):
    model, plain = model_of(LEARNT, covariance, 0.3), prior_covariances(LEARNT, covariance, 3, 20_000, rng)
    kept = plain[above_floor(matrices(plain, covariance, 3, 2), 0.3)]
    drawn = np.array([_covariances(model, 3, rng).ravel() for _ in range(1500)])
    assert stats.ks_2samp(drawn, kept.reshape(len(kept), -1)).pvalue.min() > 1e-5
    above = [above_floor(matrices(plain, covariance, 3, 2)[:, :size], 0.3).mean() for size in (1, 3)]
    assert_allclose(
        _size_chances(model, KPrior.of(range(1, 4, 2))),
        above / np.sum(above),
        atol=Z_LIMIT / np.sqrt(4 * len(kept)),
    )


def test_uncertainty_is_what_the_best_component_leaves(toy_posterior):
    rows = np.linspace(-1, 1, 41).repeat(2).reshape(-1, 2)
    assert_allclose(toy_posterior.uncertainty(rows), 1 - toy_posterior.predict_proba(rows).max(1))
