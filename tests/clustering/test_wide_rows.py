"""Where the rows cannot support full matrices, `cluster` takes the axes that part the clusters."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression

import fastgmm
from fastgmm.data.projection import find_projection
from tests.support import agreement, wide_rows

FRAME, LABELS, CENTRES = wide_rows()


@pytest.fixture(scope="module")
def clusters():
    return fastgmm.cluster(FRAME, rng=0)


@given(seed=st.integers(0, 1000), rows=st.integers(8, 40), features=st.integers(4, 40))
def test_scores_are_those_of_scikit_learn(seed, rows, features):
    X = np.random.default_rng(seed).normal(size=(rows, features)) + 5
    projection = find_projection(X.T, np.ones(X.shape[1]), None, 3)
    scores = projection.scores(X.T.copy()).T
    pca = PCA(3, svd_solver="full").fit(X)
    assert_allclose(np.abs(scores), np.abs(pca.transform(X)), atol=1e-8)
    assert_allclose(projection.restore(scores), pca.inverse_transform(pca.transform(X)), atol=1e-8)


@given(seed=st.integers(0, 1000), seen=st.lists(st.booleans(), min_size=9, max_size=9).filter(any))
def test_a_gap_counts_as_its_mean_given_the_rest_of_its_row(seed, seen):
    X = np.random.default_rng(seed).normal(size=(50, 9))
    projection = find_projection(X.T, np.ones(X.shape[1]), None, 3)
    axes, seen = np.array(projection.axes), np.array(seen)
    covariance = axes.T * projection.variances @ axes + projection.noise * np.eye(9)
    offsets = (X[0] - projection.centre)[seen]
    filled = covariance[:, seen] @ np.linalg.solve(covariance[np.ix_(seen, seen)], offsets)
    assert_allclose(projection.scores(np.where(seen, X[0], np.nan)[:, None])[:, 0], axes @ filled, atol=1e-9)


@given(seed=st.integers(0, 1000))
def test_blended_scores_restore_to_the_regression_of_the_rows_on_them(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(80, 6)) @ rng.normal(size=(6, 6)) + 3
    projection = find_projection(X.T, rng.uniform(0.1, 9, 6), None, 6).blended(rng.normal(size=(2, 6)))
    scores = projection.scores(X.T.copy()).T
    assert_allclose(projection.restore(scores), LinearRegression().fit(scores, X).predict(scores), atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "options", "covariance", "is_reduced"),
    [
        ((30, 8), {}, "full", False),
        ((200, 12), {}, "full", True),
        ((200, 12), {"counts": np.full(200, 60)}, "full", False),
        ((100, 24), {"prior": fastgmm.Prior()}, "tied", False),
        ((100, 300), {"covariance": "diag"}, "diag", False),
    ],
)
def test_the_model_is_as_large_as_the_rows_support(shape, options, covariance, is_reduced, rng):
    with pytest.warns(fastgmm.ConvergenceWarning):
        posterior = fastgmm.cluster(rng.normal(size=shape), 2, draws=5, rng=0, **options).posterior
    assert (posterior.covariance, posterior.n_features < shape[1]) == (covariance, is_reduced)


def test_intervals_of_the_means_allow_for_what_the_reduction_left_out(clusters):
    errors = 1 / np.sqrt(len(FRAME) * clusters.weights)[:, None]
    assert_allclose((clusters.means.std() / errors).mean(axis=1), 1, rtol=0.1)


def test_results_are_in_the_user_s_columns(clusters):
    assert (clusters.n_clusters, clusters.converged) == (3, True)
    assert agreement(clusters, FRAME[FRAME.columns[::-1]], LABELS) > 0.99
    assert clusters.columns == tuple(FRAME.columns)
    assert clusters.posterior.columns[:2] == ("axis 1", "axis 2")
    assert_allclose(clusters.means.mean()[clusters.predict(CENTRES)], CENTRES, atol=0.4)
    assert "The 60 columns were reduced to the 10 blends of them" in clusters.summary()


def test_rows_with_gaps_are_labelled(clusters, rng):
    gappy = FRAME.mask(rng.random(FRAME.shape) < 0.3)
    assert agreement(clusters, gappy, LABELS) > 0.97
    nothing = pd.DataFrame(np.nan, [0], FRAME.columns)
    assert_allclose(clusters.predict_proba(nothing)[0], clusters.weights, atol=0.02)
    assert agreement(fastgmm.cluster(gappy, rng=0), FRAME, LABELS) > 0.97


def test_the_axes_are_saved(clusters, tmp_path):
    clusters.save(tmp_path / "fit")
    assert_array_equal(fastgmm.load(tmp_path / "fit").predict_proba(FRAME), clusters.predict_proba(FRAME))


def test_what_needs_every_column_is_refused(clusters):
    with pytest.raises(ValueError, match="impute needs a model of every column"):
        clusters.posterior.impute(FRAME)
    with pytest.raises(ValueError, match="60"):
        clusters.predict(FRAME.to_numpy()[:, :20])
    with pytest.raises(ValueError, match="row 3, column 'c7' is infinite"):
        clusters.predict(FRAME.assign(c7=np.where(FRAME.index == 3, np.inf, 0)))
