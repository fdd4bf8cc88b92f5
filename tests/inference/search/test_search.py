"""What the search finds, and what the posterior says of it."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import entr

import fastgmm
from benchmarks import workloads
from fastgmm.inference.kernels.entropy import merged_entropies
from fastgmm.inference.search.crowds import densest_crowd
from fastgmm.kernels.tiles import as_tiles
from fastgmm.sklearn import GaussianMixture
from tests.support import CORNERS, blobs, corners, short_run


@pytest.mark.parametrize(
    ("rows", "tight", "place"),
    [(20_000, 200, 0.5), (20_000, 200, 0.0), (20_000, 200, 1.5), (3000, 60, 0.5), (400_000, 400, 0.5)],
)
def test_a_tight_cluster_inside_a_broad_one_is_found(rows, tight, place, rng):
    X = np.r_[rng.normal(size=(rows, 3)), place + 0.05 * rng.normal(size=(tight, 3))]
    posterior = short_run(X, "auto")
    assert_allclose(posterior.means.mean(), [[0] * 3, [place] * 3], atol=0.06)
    assert posterior.weights.mean()[1] * len(X) == pytest.approx(tight, rel=0.25)


@pytest.mark.parametrize("features", [1, 3, 10, 40])
def test_a_crowd_is_the_tight_rows_and_plain_rows_seldom_have_one(features, rng):
    plain = rng.normal(size=(20, features, 5000))
    assert sum(len(densest_crowd(rows, rng)) > 0 for rows in plain) <= 1
    crowd = densest_crowd(np.c_[0.3 + 0.003 * plain[1, :, :100], plain[0]], rng)
    assert (crowd < 100).mean() > 0.6


def test_many_plain_rows_in_one_feature_have_no_crowd(rng):
    assert not len(densest_crowd(rng.normal(size=(1, 400_000)), rng))


def test_the_summary_says_how_many_starts_agreed():
    posterior = short_run(blobs()[0], 3)
    assert "2 of 2 independent starts reached this mode" in posterior.summary()
    assert "independent starts" not in short_run(blobs()[0], 3, init=posterior.mean()).summary()


def test_probabilities_of_k_are_stated_only_where_chains_crossed(rng):
    many = fastgmm.sample(corners()[0], "auto", rng=0).summary()
    assert "Number of clusters: 3, chosen by the search" in many
    assert "100%" not in many
    fewer, more = map(float, re.search(r"about (\S+) for 2 and (\S+) for 4", many.replace(",", "")).groups())
    # Merging two blobs 8 apart multiplies a variance by 17, and saves the choice between them.
    assert fewer == pytest.approx(20_000 * (np.log(2) - np.log(17) / 2), rel=0.05)
    assert -60 < more < 0
    few = short_run(np.r_[rng.normal(0, 1, 20), rng.normal(4, 1, 15)], "auto", draws=500).summary()
    assert re.search(r"Number of clusters: \d \(\d+%\), \d \(", few)


@pytest.mark.parametrize("closeness", [1, 2])
def test_clusters_of_equal_size_come_in_one_order(closeness):
    X, labels = corners(3000)
    X -= CORNERS[labels] * (1 - 1 / closeness)
    X = np.r_[X[labels == 0], X[labels == 1], X[labels == 1, ::-1]]  # The last two mirror each other.
    first, *others = (fastgmm.sample(X, 3, rng=seed).means.mean() for seed in range(6))
    assert_allclose(others, [first] * 5, atol=0.05)


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_the_posterior_maps_the_components_of_init(method, tmp_path):
    means = np.array([[4.5, 6], [0.5, 0], [7, 1]])
    init = fastgmm.Mixture([0.6, 0.2, 0.2], means, [np.eye(2)] * 3)
    posterior = short_run(blobs()[0], 3, init=init, method=method)
    posterior.save(tmp_path / "fit")
    assert posterior.init_order.tolist() == fastgmm.load(tmp_path / "fit").init_order.tolist() == [2, 0, 1]
    assert short_run(blobs()[0], 3).init_order is None


def test_init_order_tells_apart_components_with_one_mean(rng):
    X = np.r_[rng.normal(0, 5, 3000), rng.normal(0, 0.5, 1000)]
    init = fastgmm.Mixture([0.5, 0.5], [[0], [0]], [0.3, 20], "spherical")
    assert short_run(X, 2, covariance="spherical", init=init).init_order.tolist() == [1, 0]


def test_reg_covar_bounds_the_variances_below(covariance):
    X = blobs()[0] * 0.25
    model = GaussianMixture(3, covariance_type=covariance, reg_covar=0.1, random_state=0).fit(X)
    draws = model.posterior_.covariances.draws
    variances = np.einsum("...ii->...i", draws) if covariance in ("full", "tied") else draws
    assert 0.1 <= variances.min() < 0.101
    tiny = GaussianMixture(3, covariance_type=covariance, random_state=0).fit(X * 4e-6)
    assert tiny.covariances_.max() < 2e-12


@pytest.mark.parametrize("seed", range(2))
def test_a_pair_that_only_all_rows_can_tell_apart_is_split(seed):
    levels = np.indices((40, 16)).reshape(2, -1).T
    truth = fastgmm.Mixture([1 / 3] * 3, [[9, 7.5], [10.6, 7.5], [28, 7.5]], [np.eye(2) * [4, 2]] * 3)
    counts = np.random.default_rng(0).poisson(1e9 * np.exp(truth.log_prob(levels)))
    posterior = short_run(levels, 3, counts=counts, rng=seed)
    assert posterior.weights.mean().min() > 0.2


def test_a_pair_whose_direction_no_sample_shows_is_split():
    levels = np.indices((32, 32, 32)).reshape(3, -1).T
    chances = np.exp(workloads.blobs("full-3x4", 1, 2)[1].log_prob((levels - 15.5) / 2))
    counts = np.random.default_rng(0).multinomial(10**9, chances / chances.sum())
    assert short_run(levels, 4, counts=counts).weights.mean().min() > 0.2


def test_the_entropy_that_a_merge_removes(rng):
    shares = rng.dirichlet([0.1] * 4, 700).T
    shares[:, :50] = np.eye(4)[:, :1]
    pairs = np.array([[0, 1], [3, 1], [2, 3]])
    expected = (entr(shares[pairs]).sum(axis=1) - entr(shares[pairs].sum(axis=1))).sum(axis=1)
    assert merged_entropies(as_tiles(shares, "float32"), pairs) == pytest.approx(expected, rel=1e-5)
