"""The rule that groups components, on mixtures that are written down and not fitted."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm

import fastgmm
from fastgmm.clustering.landscape import survey_landscape
from fastgmm.clustering.overlap import Density
from fastgmm.model.components import COMPONENT_TYPES
from fastgmm.model.mixture import values_of
from fastgmm.passes.devices import backend_named
from tests.support import random_mixture, short_run


def density_of(mixture):
    return Density(values_of(mixture), COMPONENT_TYPES[mixture.covariance], backend_named(threads=1))


def posterior_at(mixture, rows=100_000):
    """One whose every draw is this mixture, as if of so many rows."""
    X = mixture.sample(50, rng=0)[0]
    options = {"covariance": mixture.covariance, "prior": fastgmm.Prior.standard(), "outliers": False}
    start = short_run(X, mixture.n_components, init=mixture, method="gibbs", warmup=0, draws=1, **options)
    draws = start.aligned
    for target, values in zip(
        (*draws.values, draws.counts), (*values_of(mixture), rows * mixture.weights), strict=True
    ):
        target[:] = values
    run = dataclasses.replace(start.run, n_observations=rows)
    return fastgmm.Posterior(draws, draws, mixture.covariance, run, backend_named(threads=1))


def round_ones(weights, means, sds=1.0):
    weights = np.divide(weights, np.sum(weights))
    variances = np.broadcast_to(np.square(sds), weights.shape)
    return fastgmm.Mixture(weights, np.reshape(means, (len(weights), -1)), variances, "spherical")


def found(mixture, rows=100_000, n_clusters=None):
    return sorted(posterior_at(mixture, rows).merge(n_clusters).groups)


pytestmark = pytest.mark.filterwarnings("ignore::fastgmm.DataWarning")
mixtures = st.builds(
    lambda seed, *shape: random_mixture(np.random.default_rng(seed), *shape),
    st.integers(0, 10_000),
    st.integers(1, 7),
    st.integers(1, 4),
    st.sampled_from(["full", "diag", "spherical", "tied"]),
)


@given(mixtures)
def test_cuts_are_nested_partitions(mixture):
    posterior = posterior_at(mixture)
    size = mixture.n_components
    assert 1 <= posterior.hierarchy.n_apart <= size
    for n_clusters in range(1, size + 1):
        groups = posterior.merge(n_clusters).groups
        assert len(groups) == n_clusters
        assert sorted(k for group in groups for k in group) == list(range(size))
        coarser = posterior.merge(max(1, n_clusters - 1)).groups
        assert all(any(set(group) <= set(parent) for parent in coarser) for group in groups)


@given(seed=st.integers(0, 10_000), log_scales=st.tuples(*[st.floats(-6, 6)] * 3))
def test_units_do_not_matter(seed, log_scales):
    mixture = random_mixture(np.random.default_rng(seed), 6, 3, "full")
    scales = 10.0 ** np.array(log_scales)
    covariances = mixture.covariances * np.outer(scales, scales)
    rescaled = fastgmm.Mixture(mixture.weights, (mixture.means + 100) * scales, covariances)
    assert found(rescaled) == found(mixture)


@pytest.mark.parametrize("gap", [1.5, 3.0, 5.0, 9.0])
def test_the_pass_between_two_gaussians_is_the_lowest_density_between_them(gap):
    line = np.linspace(0, gap, 2001)
    lowest = np.log(0.7 * norm.pdf(line) + 0.3 * norm.pdf(line, gap)).min()
    landscape = survey_landscape(density_of(round_ones([0.7, 0.3], [0, gap])))
    assert_allclose(landscape.passes[0, 1], lowest, atol=0.15)


def test_two_large_groups_part_at_a_shallow_valley():
    assert found(round_ones([1, 1], [0, 2.5])) == [[0, 1]]
    assert found(round_ones([1, 1], [0, 3.2])) == [[0], [1]]


@pytest.mark.parametrize("others", [1, 3, 10])
def test_unrelated_components_do_not_change_whether_two_part(others):
    for gap, groups in ((2.0, [[0, 1], [2]]), (4.0, [[0], [1], [2]])):
        assert found(round_ones([1, 1, others], [0, gap, 40])) == groups


def test_a_chain_of_components_is_one_cluster_however_long():
    means = [[1.5 * step, 0] for step in range(12)] + [[3, 7]]
    assert found(round_ones([1] * 13, means)) == [list(range(12)), [12]]


def test_a_core_and_its_tails_are_one_cluster():
    assert found(round_ones([0.7, 0.25, 0.05], np.zeros((3, 2)), [1, 3, 12])) == [[0, 1, 2]]
    assert found(round_ones([0.75, 0.25], np.zeros((2, 2)), [1, 0.2])) == [[0, 1]]


def test_a_light_knot_in_a_broad_cloud_is_its_own_cluster():
    assert found(round_ones([0.96, 0.04], [[0, 0, 0], [0.2, 0, 0]], [1, 0.08])) == [[0], [1]]


def test_a_rare_group_that_stands_apart_is_a_cluster_but_stragglers_are_not():
    mixture = round_ones([0.5, 0.5, 1e-4], [[0, 0], [10, 0], [0, 40]])
    assert found(mixture, rows=1_000_000) == [[0], [1], [2]]
    assert found(mixture, rows=30_000) == [[0, 2], [1]]


def test_no_cluster_is_spent_on_stragglers_or_an_empty_component():
    mixture = round_ones([0.5, 0.5, 3e-4, 1e-9], [[0, 0], [1, 0], [-90, 0], [0, 500]])
    first, second = found(mixture, rows=10_000, n_clusters=2)
    assert (0 in first, 1 in second) == (True, True)


@pytest.mark.parametrize("narrow_sd", [0.3, 0.01, 1e-5])
@pytest.mark.parametrize("features", [1, 3])
def test_the_valley_beside_a_narrow_and_heavy_cluster_is_found(narrow_sd, features, rng):
    X = np.r_[rng.normal(0, 1, (2000, features)), rng.normal(5 / features**0.5, narrow_sd, (3000, features))]
    assert short_run(X, 2).merge().n_clusters == 2
