import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastgmm
from fastgmm.sklearn import GaussianMixture, MixtureClustering
from tests.support import blobs

X, LABELS = blobs(6000)
MEANS = [[4, 7], [0, 0], [8, 0]]


def expected_failures(estimator):
    reason = "counts and repeats have one posterior, but give different draws"
    is_clusterer = isinstance(estimator, MixtureClustering)
    return {"check_sample_weight_equivalence_on_dense_data": reason} if is_clusterer else {}


@pytest.mark.filterwarnings("ignore::fastgmm.ConvergenceWarning", "ignore::fastgmm.DataWarning")
@parametrize_with_checks(
    [GaussianMixture(), MixtureClustering(draws=10)], expected_failed_checks=expected_failures
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_changing_the_import_changes_little(covariance):
    options = {
        "covariance_type": covariance,
        "means_init": MEANS,
        "n_init": 2,
        "tol": 1e-6,
        "random_state": 0,
    }
    ours, theirs = (kind(3, **options).fit(X) for kind in (GaussianMixture, mixture.GaussianMixture))
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_", "lower_bound_"):
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=0.02)
    for method in ("score", "bic", "aic"):
        assert getattr(ours, method)(X) == pytest.approx(getattr(theirs, method)(X), rel=3e-5)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=0.06)
    assert (ours.fit_predict(X) == theirs.predict(X)).mean() > 0.999
    rows, labels = ours.sample(300)
    assert (theirs.predict(rows) == labels).mean() > 0.98
    assert ours.converged_
    assert_array_equal(pickle.loads(pickle.dumps(ours)).score_samples(X), ours.score_samples(X))


def test_every_initial_value_and_a_warm_start():
    precisions = np.ones((3, 2))
    model = GaussianMixture(
        3,
        covariance_type="diag",
        weights_init=[0.2, 0.4, 0.4],
        means_init=MEANS,
        precisions_init=precisions,
        warm_start=True,
        random_state=0,
    )
    assert_allclose(model.fit(X).fit(X + 0.5).means_, np.add(MEANS, 0.5), atol=0.2)
    with pytest.raises(ValueError, match="means_init must have shape"):
        GaussianMixture(2, means_init=MEANS).fit(X)


def test_in_a_pipeline_under_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=np.random.RandomState(0)))
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 3]}, cv=2).fit(X)
    assert search.best_params_ == {"gaussianmixture__n_components": 3}


def test_unknown_k_missing_cells_and_weights_reach_the_sampler(rng):
    frame, counts = (
        pd.DataFrame(X, columns=["a", "b"]).mask(rng.random(X.shape) < 0.02),
        rng.integers(3, size=len(X)),
    )
    model = GaussianMixture("auto", random_state=3).fit(frame.round(), sample_weight=counts)
    assert_array_equal(
        model.posterior_.means.draws, fastgmm.sample(frame.round(), "auto", counts=counts, rng=3).means.draws
    )
    assert (model.posterior_.columns, len(model.weights_)) == (("a", "b"), model.n_components_)
    masked = np.ma.masked_equal([[1.0, 99.0]], 99)
    plain = GaussianMixture(3, random_state=0).fit(X)
    assert plain.score(masked) == plain.score([[1.0, np.nan]])


def test_attributes_set_by_hand_are_honoured():
    model, bare = GaussianMixture(3, random_state=0).fit(X), GaussianMixture(3)
    for name in ("weights_", "means_", "covariances_"):
        setattr(model, name, getattr(model, name)[::-1])
        setattr(bare, name, getattr(model, name))
    assert model.predict(model.means_).tolist() == bare.predict(model.means_).tolist() == [0, 1, 2]
    with pytest.raises(TypeError, match="posterior_"):
        fastgmm.evaluate(model, X)


def test_the_clusterer_is_cluster_with_scikit_learn_s_names():
    frame = pd.DataFrame(X[:600], columns=["a", "b"])
    model = MixtureClustering(2, random_state=0)
    clusters = fastgmm.cluster(frame, 2, rng=0)
    assert_array_equal(model.fit_predict(frame), clusters.predict(frame))
    assert_array_equal(model.cluster_centers_, clusters.means.mean())
    assert (model.n_clusters_, model.converged_, model.clustering_.columns) == (2, True, ("a", "b"))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(frame), clusters.predict_proba(frame))


@pytest.mark.parametrize("is_fitted", [False, True])
def test_the_precisions_factors_may_be_set_without_the_covariances(covariance, toy, is_fitted):
    theirs = mixture.GaussianMixture(2, covariance_type=covariance, random_state=0).fit(3 * toy)
    ours = GaussianMixture(2, covariance_type=covariance, random_state=0)
    if is_fitted:
        ours.fit(toy)
    for name in ("weights_", "means_", "precisions_cholesky_"):
        setattr(ours, name, getattr(theirs, name))
    assert_allclose(ours.score_samples(toy), theirs.score_samples(toy), rtol=1e-5)
