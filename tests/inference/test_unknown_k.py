import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import fastgmm
from fastgmm.model.k_prior import KPrior
from tests.support import agreement, blobs, short_run


def test_the_auto_prior_is_beta_negative_binomial():
    from scipy.stats import betanbinom

    assert_allclose(KPrior.of("auto").log_prior, betanbinom.logpmf(np.arange(100), 1, 4, 3))


@pytest.mark.parametrize("rounded", [False, True])
def test_auto_finds_three_blobs(covariance, rounded):
    X, labels = blobs(20_000)
    X = np.rint(X) if rounded else X
    posterior = fastgmm.sample(X, "auto", covariance=covariance, rng=0)
    assert (posterior.n_clusters.draws == 3).mean() > 0.9
    assert (posterior.n_components.draws >= posterior.n_clusters.draws).all()
    assert posterior.n_components.draws.dtype.kind == "i"
    assert agreement(posterior, X, labels) > 0.99
    assert "Number of clusters: 3" in posterior.summary()


@pytest.mark.parametrize("clusters", [1, 12])
def test_auto_finds_one_cluster_or_many(clusters, rng):
    X = 7.0 * np.c_[np.divmod(rng.integers(clusters, size=50_000), 4)] + rng.normal(size=(50_000, 2))
    assert len(fastgmm.sample(X, "auto", rng=0).weights.mean()) == clusters


@pytest.mark.parametrize(("method", "name"), [("auto", "independent"), ("collapsed", "blend")])
def test_moves_without_labels_serve_an_overlapping_pair(method, name, rng):
    X = np.r_[rng.normal(0, 1, 150_000), rng.normal(2.2, 1, 50_000)]
    posterior = fastgmm.sample(X, "auto", method=method, rng=0)
    assert posterior.run.method == name
    assert_allclose(posterior.weights.mean(), [0.75, 0.25], atol=0.02)


def test_densities_use_every_draw_and_components_the_most_probable_number(rng):
    X = np.r_[rng.normal(0, 1, 20), rng.normal(4, 1, 15)]
    posterior = short_run(X, range(1, 9), covariance="diag", draws=300)
    whole, clusters = posterior.whole, posterior.n_clusters.draws
    modal = np.bincount(clusters.ravel()).argmax()
    assert len(np.unique(clusters)) > 2
    assert posterior.predict_proba(X).shape == (35, modal)
    assert 0 <= (clusters == modal).sum() - posterior.weights.draws[..., 0].size < 4
    assert_allclose(posterior.weights.draws.sum(2), 1)
    variances = whole.blocks[..., 0, 0]
    densities = np.exp(-((X - whole.means) ** 2) / (2 * variances)) / np.sqrt(2 * np.pi * variances)
    expected = np.log((whole.weights[..., None] * densities).sum(2).mean((0, 1)))
    assert_allclose(posterior.log_prob(X, draws=1200), expected, atol=1e-4)
    assert posterior.sample(500, rng=0)[1].max() < modal


def test_a_range_bounds_k_and_says_when_it_binds():
    X, _ = blobs()
    with pytest.warns(fastgmm.DataWarning, match="upper limit of 2"):
        capped = fastgmm.sample(X, range(1, 3), rng=0)
    assert "upper limit of 2" in capped.summary()
    assert set(short_run(X, range(4, 40, 5), draws=100).n_components.draws.ravel()) <= set(range(4, 40, 5))
    assert_array_equal(short_run(X, range(3, 4)).means.draws, short_run(X, 3).means.draws)


@pytest.mark.parametrize("bad", [range(0), range(3), range(1, 10**12), "many", None])
def test_bad_sizes(bad):
    with pytest.raises(ValueError, match="n_components"):
        fastgmm.sample([1.0, 2.0], bad)


def test_gibbs_steps_over_k(toy):
    gibbs = fastgmm.Gibbs(toy[:30], "auto", rng=0)
    sizes = [(gibbs.update(), gibbs.state.n_components)[1] for _ in range(400)]
    assert len(set(sizes)) > 1
    assert_array_equal(gibbs.posterior().n_components.draws, [sizes])


def test_merging_recovers_two_heavy_tailed_clusters(rng):
    labels = rng.integers(2, size=20_000)
    X = rng.normal(size=(20_000, 2)) / np.sqrt(rng.chisquare(5, (20_000, 1)) / 5) + 14 * labels[:, None]
    posterior = short_run(X, "auto", draws=100)
    merged = posterior.merge()
    assert len(posterior.weights.mean()) > len(merged.groups) == 2
    assert adjusted_rand_score(labels, merged.predict(X)) > 0.99
    assert_allclose(merged.predict_proba(X).mean(0), merged.weights, atol=0.01)
    assert len(posterior.merge(3).groups) == 3
    with pytest.raises(ValueError, match="only"):
        posterior.merge(99)


def test_clusters_that_are_apart_are_not_merged(toy_posterior):
    assert toy_posterior.merge().groups == [[0], [1]]
