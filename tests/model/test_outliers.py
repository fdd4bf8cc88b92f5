"""Far rows change nothing for the others: not the prior on the means, and not the clutter."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastgmm
from fastgmm.data.stretches import Stretches
from fastgmm.data.units import Units
from fastgmm.inference.moves.thinned import ThinnedSweeps
from fastgmm.model.components.mean_prior import MeanPrior
from tests.support import Z_LIMIT, agreement, cluttered, short_run
from tests.support.joint import LEARNT, PARTS, geweke, sweep, with_prior
from tests.support.moves import collapsed

# Each gives far rows, how many clusters they add, and their errors.
OUTLIERS = {
    "a row": lambda rng: (np.full((1, 8), -999), 0, None),
    "a cluster": lambda rng: (1000 + rng.normal(size=(50, 8)), 1, None),
    "most rows": lambda rng: (1e5 + rng.normal(size=(400, 8)), 1, None),
    "scattered rows": lambda rng: (1000 * rng.normal(size=(20, 8)), 0, None),
    "rows with errors as large": lambda rng: (rng.normal(1e4, 3e3, (3, 8)), 0, 1e4),
}


@pytest.mark.filterwarnings("ignore:.* of the 170 rows lie far")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", OUTLIERS)
def test_clusters_that_are_8_sds_apart_stay_apart(kind, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=150)
    near = rng.normal(size=(150, 8)) + 8 * np.eye(3, 8, -1)[labels]
    far, added, error = OUTLIERS[kind](rng)
    X = np.r_[near, far]
    errors = error and np.r_[np.full(near.shape, 0.1), np.full(far.shape, error)]
    clustering = fastgmm.cluster(X, errors=errors, rng=0)
    assert clustering.n_clusters == 3 + added
    assert agreement(clustering, near, labels) > 0.97
    assert agreement(short_run(X, "auto", errors=errors, draws=200), near, labels) > 0.97


@pytest.mark.parametrize("covariance", ["full", "spherical"])
def test_a_far_cluster_leaves_the_prior_near_the_others_as_it_was(covariance, rng):
    near = rng.normal(size=(300, 2))
    X = np.r_[near, rng.normal(size=(100, 2)) + np.array([1e6, 0])]
    rows = fastgmm.prior_predictive(
        X, 1, covariance=covariance, prior=fastgmm.Prior(variance_scale=1), n_samples=2000, n_rows=1, rng=0
    )
    share_near = (np.abs(rows[:, 0]) < 100).all(axis=1).mean()
    assert share_near == pytest.approx(0.9 * 0.75, abs=Z_LIMIT * 0.5 / 2000**0.5)


@pytest.mark.parametrize("wild", [[9999], [-1e7, 1e4, 1e4, 500]])
def test_wild_values_do_not_thin_the_clutter(wild):
    X, _ = cluttered(0.2)
    X[-len(wild) :, 0] = wild
    posterior = fastgmm.sample(X, 3, outliers=True, rng=0)
    assert abs(posterior.outlier_weight.mean() - 0.2) < Z_LIMIT * posterior.outlier_weight.std()
    assert (posterior.outlier_proba(X[-len(wild) :]) > 0.99).all()
    assert np.abs(posterior.sample(2000, rng=0)[0]).max() < 20
    assert -10 < posterior.conditional([[15.0]], 0).quantile(0.95)[0] < 20
    assert posterior.log_prob([[200, 0]]) == pytest.approx(-35, abs=8)


@pytest.mark.parametrize("values", [[1, 10, 100, 1000], [0, 1, 100], [0, 0.5, 1, 10]])
def test_a_column_of_few_values_makes_no_clutter(values, rng):
    X = np.c_[
        rng.normal(size=(600, 2)) + np.arange(600)[:, None] % 2 * [8, 0],
        rng.permutation(np.resize(values, 600)),
    ]
    assert short_run(X, 2, outliers=True, draws=100).outlier_weight.mean() < 0.03


def test_a_wild_value_in_a_binary_column_adds_one_row_to_the_clutter(rng):
    X = np.c_[cluttered(0.2)[0], rng.integers(2, size=6000)]
    before = short_run(X, 3, outliers=True, draws=100).outlier_weight
    X[-1, 2] = -999
    after = short_run(X, 3, outliers=True, draws=100).outlier_weight
    assert after.mean() == pytest.approx(before.mean(), abs=before.std())


def test_clutter_that_is_sparse_and_broad_is_not_wild(rng):
    X = np.r_[rng.normal(0, 1, 500), rng.normal(8, 1, 500), rng.uniform(-1000, 1000, 20)]
    posterior = fastgmm.sample(X, 2, outliers=True, rng=0)
    assert posterior.outlier_weight.mean() == pytest.approx(0.02, abs=0.003)
    assert posterior.log_prob([333]) == pytest.approx(np.log(0.02 / 2000), abs=0.4)


def test_a_far_row_is_left_out_with_more_columns_than_rows(rng):
    X = np.r_[rng.normal(size=(20, 30)), np.full((1, 30), -999)]
    posterior = short_run(X, 1)
    assert np.diagonal(posterior.covariances.mean()[0]).max() < 10
    assert np.flatnonzero(posterior.outlier_proba(X) > 0.5).tolist() == [20]


@given(st.integers(20, 3000), st.floats(2, 9), st.integers(1, 4))
def test_the_length_of_a_column_leaves_out_the_way_to_far_values(rows, power, count):
    near = np.random.default_rng(rows).normal(size=rows)
    far = 10**power * np.array([1, -1, 2, -3])[:count]
    stretches = Stretches.of(np.r_[near, far])
    assert 0.4 * np.ptp(near) < stretches.length <= np.ptp(near) + 1e-9
    assert stretches.hold(np.r_[near, far]).all()
    assert not stretches.hold(far * 0.75).any()
    shares = np.linspace(0.01, 0.99, 7)
    assert_allclose(stretches.cdf(stretches.quantile(shares)), shares)


@pytest.mark.parametrize(
    "values", [[3.0], [0, 1], np.arange(50), np.r_[np.linspace(-3, 3), np.linspace(5, 11)]]
)
def test_an_ordinary_column_is_one_stretch(values):
    assert_array_equal(Stretches.of(np.array(values)), [[min(values)], [max(values)]])


def test_the_density_and_the_gradient_of_a_prior_with_parts(rng):
    weights, centres, sds = PARTS
    prior = MeanPrior.of(*PARTS, Units.plain(3))
    means = rng.normal(size=(5, 3))
    expected = np.log((weights * stats.norm.pdf(means[:, None], centres, sds)).sum(axis=1)).sum(axis=1)
    assert_allclose(prior.log_prob(means), expected)
    steps = 1e-6 * np.eye(3)
    slopes = (prior.log_prob(means[:, None] + steps) - prior.log_prob(means[:, None] - steps)) / 2e-6
    assert_allclose(prior.gradient(means), slopes, atol=1e-6)


MOVES = {
    "sweep": (sweep, 3),
    "collapsed": (collapsed, 3),
    "unknown K": (sweep, range(1, 6)),
    "thinned": (ThinnedSweeps(4).step, range(1, 6)),
}


@pytest.mark.parametrize("name", MOVES)
def test_moves_are_exact_under_a_prior_with_parts(name, covariance):
    move, sizes = MOVES[name]
    assert geweke(move, covariance, LEARNT, 0.2, sizes=sizes, parts=True) < Z_LIMIT


@pytest.mark.parametrize("name", MOVES)
def test_parts_without_their_weights_are_caught(name):
    move, sizes = MOVES[name]

    def planted(chains):
        means = chains.model.prior.means
        chains.model = with_prior(chains.model, means=means._replace(log_weights=np.zeros((2, 3))))
        move(chains)

    assert geweke(planted, "diag", LEARNT, 0.2, sizes=sizes, parts=True) > Z_LIMIT
