"""Where the rows cannot support full matrices, `cluster` takes principal components or one shared matrix."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

import fastgmm
from fastgmm.clustering.reduction import choose_model
from fastgmm.data.projection import find_projection
from fastgmm.data.table import ArrayTable
from tests.support import agreement, wide_rows

FRAME, LABELS, CENTRES = wide_rows()


@pytest.fixture(scope="module")
def clusters():
    return fastgmm.cluster(FRAME, rng=0)


@given(seed=st.integers(0, 1000), rows=st.integers(8, 40), features=st.integers(4, 40))
def test_scores_are_those_of_scikit_learn(seed, rows, features):
    X = np.random.default_rng(seed).normal(size=(rows, features)) + 5
    projection = find_projection(X.T, None, 3)
    scores = projection.scores(X.T.copy()).T
    pca = PCA(3, svd_solver="full").fit(X)
    assert_allclose(np.abs(scores), np.abs(pca.transform(X)), atol=1e-8)
    assert_allclose(projection.restore(scores), pca.inverse_transform(pca.transform(X)), atol=1e-8)
    assert projection.share_kept == pytest.approx(pca.explained_variance_ratio_.sum())


@given(seed=st.integers(0, 1000), seen=st.lists(st.booleans(), min_size=9, max_size=9).filter(any))
def test_a_gap_counts_as_its_mean_given_the_rest_of_its_row(seed, seen):
    X = np.random.default_rng(seed).normal(size=(50, 9))
    projection = find_projection(X.T, None, 3)
    axes, seen = np.array(projection.axes), np.array(seen)
    covariance = axes.T * projection.variances @ axes + projection.noise * np.eye(9)
    offsets = (X[0] - projection.centre)[seen]
    filled = covariance[:, seen] @ np.linalg.solve(covariance[np.ix_(seen, seen)], offsets)
    assert_allclose(projection.scores(np.where(seen, X[0], np.nan)[:, None])[:, 0], axes @ filled, atol=1e-9)


def test_a_column_in_other_units_does_not_take_over():
    X = FRAME.to_numpy() * np.r_[1e6, np.ones(FRAME.shape[1] - 1)]
    assert np.abs(find_projection(X.T, None, 2).axes)[:, 0].max() < 0.5


@pytest.mark.parametrize(
    ("shape", "repeats", "may_reduce", "family", "axes"),
    [
        ((30, 8), 1, True, "full", None),
        ((600, 12), 1, True, "tied", None),
        ((600, 12), 20, True, "full", None),
        ((600, 50), 1, True, "tied", 20),
        ((100, 50), 1, True, "tied", 5),
        ((20_000, 50), 1, True, "full", 20),
        ((600, 50), 1, False, "tied", None),
    ],
)
def test_the_model_is_as_large_as_the_rows_support(shape, repeats, may_reduce, family, axes, rng):
    chosen, projection = choose_model(
        ArrayTable(rng.normal(size=shape)), np.full(shape[0], repeats), 1, may_reduce
    )
    assert (chosen.name, projection and len(projection.axes)) == (family, axes)


def test_few_rows_of_strongly_correlated_columns_keep_few_axes_with_full_matrices(rng):
    X = rng.normal(size=(600, 5)) @ rng.normal(size=(5, 50)) + 0.3 * rng.normal(size=(600, 50))
    family, projection = choose_model(ArrayTable(X), None, 1, may_reduce=True)
    assert (family.name, len(projection.axes)) == ("full", 8)


def test_results_are_in_the_user_s_columns(clusters):
    assert (clusters.n_clusters, clusters.converged) == (3, True)
    assert agreement(clusters, FRAME[FRAME.columns[::-1]], LABELS) > 0.99
    assert clusters.columns == tuple(FRAME.columns)
    assert clusters.posterior.columns[:2] == ("PC1", "PC2")
    assert_allclose(clusters.means.mean()[clusters.predict(CENTRES)], CENTRES, atol=0.4)
    assert "The 60 columns were reduced to 20 principal components" in clusters.summary()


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
