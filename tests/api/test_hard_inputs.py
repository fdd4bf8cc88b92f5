"""Inputs that break other mixture libraries. Settings are the defaults, except where a test names a prior."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastgmm
from tests.support import Z_LIMIT, agreement, blobs, matrices, short_run

pytestmark = pytest.mark.slow

B, LABELS = blobs()


def fit(X, n_components, **options):
    return fastgmm.sample(X, n_components, rng=0, **options)


def variances(posterior):
    full = matrices(posterior.covariances.mean(), posterior.covariance, *posterior.means.mean().shape)
    return np.einsum("kii->ki", full)


def sample_variances(X, labels):
    return np.array([X[labels == k].astype(float).var(axis=0) for k in range(labels.max() + 1)])


def assert_finite(posterior, X):
    for values in (*posterior.aligned.arrays, posterior.log_prob(X), posterior.predict_proba(X)):
        assert np.isfinite(values).all()


@pytest.mark.parametrize(("scale", "shift"), [(500, 1e4), (1e-4, 0), ([1, 1e6], 0), (1e-100, 0), (1e100, 0)])
def test_units_do_not_matter(scale, shift):
    X = B * scale + shift
    posterior, plain = fit(X, 3), fit(B, 3)
    assert_array_equal(posterior.predict(X), plain.predict(B))
    assert_allclose((posterior.means.mean() - shift) / scale, plain.means.mean(), atol=0.02)
    assert_allclose(variances(posterior) / np.square(scale), variances(plain), rtol=0.02)


@pytest.mark.parametrize(
    "X",
    [
        B + 1e9,
        (B + 1e4).astype(np.float32),
        B + 8e6 * np.array([[0, 0], [1, 0], [0.5, 1]])[LABELS],
        B + 8e6 * LABELS[:, None],
    ],
    ids=["offset", "float32 offset", "tight", "tight in a line"],
)
def test_far_from_the_origin_or_tight(X, covariance):
    posterior = fit(X, 3, covariance=covariance)
    assert_allclose(variances(posterior), sample_variances(X, LABELS), rtol=0.1)


@pytest.mark.parametrize("angle", [0, 0.5, np.pi / 4])
@pytest.mark.parametrize("seed", range(3))
def test_parallel_sheets(angle, seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=(400, 1000, 4000)[seed])
    sheets = rng.normal(size=(len(labels), 2)) * [1000, 0.1] + np.outer(labels, [0, 1])
    X = sheets @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    assert agreement(fit(X, 2), X, labels) > 0.999


@pytest.mark.parametrize("extra", [np.full(len(B), 7.0), B.sum(axis=1)], ids=["constant", "sum"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_idle_column_is_named(extra, dtype, covariance):
    X = np.column_stack([B, extra]).astype(dtype)
    with pytest.warns(fastgmm.DataWarning, match="column 2"):
        posterior = fit(X, 3, covariance=covariance)
    assert_finite(posterior, X)
    assert "column 2" in posterior.summary()
    assert agreement(posterior, X, LABELS) > 0.99
    np.linalg.cholesky(matrices(posterior.covariances.draws, covariance, 3, 3))


@pytest.mark.parametrize("family", ["full", "tied"])
def test_idle_columns_change_no_draw_and_are_put_back(family, rng):
    X = np.r_[rng.normal(0, 1, (100, 2)), rng.normal([4, 0], 1, (100, 2))]
    wider = np.c_[np.full(200, 7.0), X, 3 + 2 * X[:, 0] - X[:, 1]]
    wider[5, 0] = np.nan
    options = {"covariance": family, "draws": 50}
    with pytest.warns(fastgmm.DataWarning, match="left out"):
        posterior, gibbs = (
            short_run(wider, "auto", **options),
            fastgmm.Gibbs(wider[6:], 2, covariance=family, rng=0),
        )
    plain = short_run(X, "auto", **options)
    assert_allclose(posterior.means.draws[..., 1:3], plain.means.draws)
    assert_allclose(posterior.means.draws @ [1, 2, -1, -1], 4)
    mixing = np.array([[0, 0], [1, 0], [0, 1], [2, -1]])
    expected = mixing @ plain.covariances.draws @ mixing.T + np.diag([1 / (2 * np.pi), 0, 0, 0])
    assert_allclose(posterior.covariances.draws, expected, atol=1e-6)
    assert_allclose(posterior.predict_proba(wider), plain.predict_proba(X), atol=1e-4)
    assert gibbs.state.log_prob(wider[6:]).sum() == pytest.approx(gibbs.update().log_likelihood, rel=1e-5)
    with pytest.warns(fastgmm.DataWarning):
        assert_allclose(
            fastgmm.Gibbs(wider, 2, covariance=family, init=gibbs.state).state.means, gibbs.state.means
        )


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_an_idle_column_gives_back_the_cells_that_it_determines(order, rng):
    X = rng.normal(size=(5000, 2))
    Y = np.c_[X, X.sum(axis=1)]
    Y[Y[:, 2] > 0.5, 0] = np.nan
    with pytest.warns(fastgmm.DataWarning, match="left out"):
        posterior = fit(Y[:, order], 1)
    assert (np.abs(posterior.means.mean()) < Z_LIMIT * posterior.means.std()).all()
    assert_allclose(variances(posterior)[0], np.array([1, 1, 2])[list(order)], rtol=0.1)


def test_a_total_is_kept_where_it_is_all_that_is_known_of_its_parts(rng):
    X = rng.normal(size=(5000, 3))
    Y = np.c_[X, X.sum(axis=1)]
    Y[Y[:, 3] > 1, :2] = np.nan
    with pytest.warns(fastgmm.DataWarning, match="unless it says something of missing cells"):
        posterior = fit(Y, 1)
    assert (np.abs(posterior.means.mean()) < Z_LIMIT * posterior.means.std()).all()


def test_a_relation_that_one_row_breaks_keeps_its_column():
    X = blobs(100_000)[0]
    X = np.c_[X, X.sum(axis=1) + (np.arange(len(X)) == 54_321)]
    with pytest.warns(fastgmm.DataWarning, match="all the same"):
        assert np.isfinite(short_run(X, 4, method="gibbs", warmup=5).log_prob(X)).all()


def test_rare_values_narrow_the_floor_wherever_they_lie(rng):
    X = np.zeros(300_000)
    X[rng.choice(len(X), 12, replace=False)] = rare = rng.normal(100, 1, 12)
    posterior = short_run(X, 2, method="gibbs")
    assert posterior.run.floor == pytest.approx([np.diff(np.sort(rare)).min() ** 2 / (2 * np.pi)])
    assert abs(posterior.means.mean()[1, 0] - rare.mean()) < 0.5
    assert short_run(np.arange(6.0), 2, counts=[1e7, 20, 20, 20, 20, 4000]).run.floor == pytest.approx(
        [1 / (2 * np.pi)]
    )


def test_a_wild_value_gets_a_component_or_is_refused():
    assert_allclose(np.sort(short_run(np.r_[B[:, 1], 1e10], 3).covariances.mean().ravel())[:2], 1, rtol=0.15)
    with pytest.raises(ValueError, match=r"column 0 holds -1e\+30.*missing"):
        fastgmm.sample(np.r_[B[:, 1], -1e30], 3)


def test_a_tight_cluster_far_from_the_heaviest_is_predicted(rng):
    X = np.r_[rng.normal(-1000, 100, 3300), rng.normal(0, 1e-6, 3000), rng.normal(1000, 100, 3700)]
    posterior = short_run(X, 3)
    assert_allclose(posterior.log_prob(X), posterior.mean().log_prob(X), atol=0.2)


@pytest.mark.parametrize("rows", [1, 200])
def test_all_rows_equal(rows, covariance):
    X = np.tile([3.0, -1.0], (rows, 1))
    with pytest.warns(fastgmm.DataWarning, match="column 0, column 1: constant"):
        posterior = short_run(X, 2, covariance=covariance, draws=None)
    assert_finite(posterior, X)


@pytest.mark.parametrize("rows", [3000, 200_000])
def test_integer_rounded_data(rows, covariance):
    X, labels = blobs(rows)
    posterior = fit(np.rint(X), 3, covariance=covariance)
    expected = sample_variances(np.rint(X), labels)
    if covariance == "tied":
        expected[:] = np.bincount(labels) @ expected / rows
    elif covariance == "spherical":
        expected[:] = expected.mean(axis=1, keepdims=True)
    assert_allclose(variances(posterior), expected, rtol=0.03)
    assert "tied values" not in posterior.summary()


@pytest.mark.parametrize(
    ("rows", "features", "family", "gap"),
    [(60, 100, "full", 2), (60, 100, "full", 5), (200, 1000, "diag", 1), (60, 1000, "diag", 1)],
)
@pytest.mark.filterwarnings("ignore:60 rows cannot fix")
def test_many_features(rows, features, family, gap, rng):
    labels = np.arange(rows) % 2
    X = rng.normal(size=(rows, features)) + gap * labels[:, None]
    posterior = short_run(X, 2, covariance=family, draws=None)
    assert_finite(posterior, X)
    assert agreement(posterior, X, labels) == 1


@pytest.mark.parametrize("method", ["auto", "collapsed"])
def test_far_too_many_components(method):
    assert_finite(short_run(B[:300], 200, method=method), B)


@pytest.mark.parametrize("method", ["auto", "collapsed"])
def test_tiny_concentration_and_shape(method, covariance):
    prior = fastgmm.Prior(concentration=1e-6, variance_shape=1e-3)
    posterior = short_run(B, 8, prior=prior, method=method, covariance=covariance, draws=100)
    assert_finite(posterior, B)
    assert agreement(posterior, B, LABELS) > 0.99


def test_spare_components_are_left_empty_and_marked():
    X, labels = blobs(200_000)
    posterior = fit(X, 5, prior=fastgmm.Prior(concentration=0.01))
    assert agreement(posterior, X, labels) > 0.999
    assert posterior.summary().count("empty in") == 2


def test_a_rare_cluster_gets_its_own_component(rng):
    X, _ = blobs(400_000)
    X[:100] = rng.normal(size=(100, 2)) + np.array([-9, 0])
    posterior = fit(X, 4)
    assert posterior.weights.mean()[3] * len(X) == pytest.approx(100, abs=10)
    assert (posterior.predict(X[:100]) == 3).mean() > 0.95


def test_memberships_respect_the_weights(rng):
    X = np.r_[rng.normal(0, 1, 190_000), rng.normal(2.5, 1, 10_000)]
    grid = np.linspace(-1, 4, 11)
    major, minor = 0.95 * stats.norm.pdf(grid), 0.05 * stats.norm.pdf(grid, 2.5)
    assert_allclose(fit(X, 2).predict_proba(grid)[:, 1], minor / (major + minor), atol=0.06)


@pytest.mark.parametrize("distance", [1e6, 1e20, 1e100])
def test_predicting_far_away(distance, toy_posterior):
    X = [[distance, 0], [-distance, distance], [0, 0]]
    assert np.isfinite(toy_posterior.log_prob(X)).all()
    assert toy_posterior.log_prob(X)[0] < -(distance**2)
    assert_allclose(toy_posterior.predict_proba(X).sum(axis=1), 1)


@pytest.mark.filterwarnings("ignore:60 rows cannot fix")
@pytest.mark.parametrize("outliers", ["auto", True])
def test_more_clipped_columns_than_rows(outliers, rng):
    X = np.maximum(rng.normal(size=(60, 100)) - 1, 0)
    posterior = short_run(X, 4, outliers=outliers)
    assert_finite(posterior, X)
    if outliers == "auto":
        assert_allclose(posterior.aligned.counts.sum(axis=2), 60)
