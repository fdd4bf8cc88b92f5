"""`annotate`: a few labelled rows name the components."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm.clustering.annotation import UNNAMED, name_components
from tests.support import blobs, study

X, CLUSTERS = blobs(900)
FEW = np.concatenate([np.flatnonzero(cluster == CLUSTERS)[:5] for cluster in range(3)])


@pytest.fixture(scope="module")
def clusters():
    return fastgmm.cluster(X, rng=0)


def test_names_join_clusters_and_go_everywhere(clusters, tmp_path):
    truth = np.array(["T cell", "$B_$", "T cell"])[CLUSTERS]
    named = clusters.annotate(X[FEW], truth[FEW])
    assert (named.names, named.groups) == (["T cell", "$B_$"], [[0, 2], [1]])
    assert (np.array(named.names)[named.predict(X)] == truth).mean() > 0.99
    assert named.proportions_frame().loc["T cell", "proportion"] == pytest.approx(
        clusters.weights[[0, 2]].sum()
    )
    assert_allclose(named.means_frame().loc["$B_$", "mean"], clusters.means.mean()[1])
    assert named.rows_frame([[8, 0]]).loc[0, ["cluster", "probability_$B_$"]].tolist() == [
        "$B_$",
        pytest.approx(1),
    ]
    assert "T cell" in named.summary()
    assert named.to_arviz().posterior["cluster"].values.tolist() == named.names

    plt.switch_backend("agg")
    for ax in (fastgmm.plots.overview(named, X), fastgmm.plots.heatmap(named)):
        ax.figure.canvas.draw()
        assert any("T cell" in text.get_text() for text in [*ax.texts, *ax.get_yticklabels()])
    plt.close("all")

    named.save(tmp_path / "fit")
    for loaded in (fastgmm.load(tmp_path / "fit"), pickle.loads(pickle.dumps(named))):
        assert (loaded.names, loaded.groups) == (named.names, named.groups)


def test_rows_may_lack_labels_and_what_none_reaches_stays_unnamed(clusters):
    labels = np.full(len(X), None)
    labels[FEW[:10]] = ["a"] * 5 + ["b"] * 5
    labels[np.flatnonzero(CLUSTERS == 2)[:2]] = ["", np.nan]
    named = clusters.annotate(X, labels)
    assert named.names == ["a", "b", "unnamed 1"]
    assert_array_equal(named.predict(X), clusters.predict(X))
    with pytest.raises(ValueError, match="no row has both a label"):
        clusters.annotate(X[:2], [None, None])


def test_a_name_with_too_few_rows_is_a_warning(clusters):
    with pytest.warns(fastgmm.DataWarning, match="labelled 'rare' are too few"):
        named = clusters.annotate([*X[FEW], [np.nan, np.nan]], ["a"] * 5 + ["b"] * 10 + ["rare"])
    assert named.names == ["b", "a"]


def test_a_contested_component_goes_to_the_name_that_is_more_common():
    """The rare name has more labelled rows in it, but only because both names got thirty."""
    counts = np.array([[24.0, 0], [6, 10], [0, 20]])
    assert name_components(counts, np.array([0.76, 0.21, 0.03])).tolist() == [0, 0, 1]


def test_one_stray_label_does_not_name_a_large_population():
    counts = np.array([[29.0, 0], [1, 0], [0, 30]])
    assert name_components(counts, np.array([0.02, 0.6, 0.38])).tolist() == [0, UNNAMED, 1]


def test_a_component_that_holds_two_names_is_divided_between_them(clusters, tmp_path, rng):
    truth = np.where(CLUSTERS > 0, "rest", np.where(X[:, 0] > 0.5, "high", "low"))
    few = np.concatenate([np.flatnonzero(truth == name)[:40] for name in ("high", "low", "rest")])
    named = clusters.annotate(X[few], truth[few])
    assert dict(zip(named.names, named.groups, strict=True)) == {"rest": [1, 2], "low": [0], "high": [0]}
    assert (np.array(named.names)[named.predict(X)] == truth).mean() > 0.95

    # Proportions and means are those of the rows that the model itself would give each name.
    simulated, _ = named.posterior.sample(50_000, rng)
    chances = named.predict_proba(simulated)
    assert_allclose(named.proportions.mean(), chances.mean(axis=0), atol=0.015)
    assert_allclose(named.means.mean(), chances.T @ simulated / chances.sum(axis=0)[:, None], atol=0.06)
    assert_allclose(named.predict_proba([[np.nan, np.nan]])[0], named.weights)
    assert named.names[named.predict([[2, np.nan]])[0]] != "low"

    named.save(tmp_path / "fit")
    assert_array_equal(fastgmm.load(tmp_path / "fit").predict_proba(X), named.predict_proba(X))


def test_overlap_alone_divides_nothing():
    rows, _, labels, _ = study(1, 3000, gap=2.5)
    named = fastgmm.sample(rows, 2, rng=0).merge(2).annotate(rows[:200], labels[:200])
    assert named.groups == [[0], [1]]


@pytest.mark.parametrize("n_names", [2, 3])
def test_labels_that_have_nothing_to_do_with_the_rows_are_a_warning(clusters, rng, n_names):
    with pytest.warns(fastgmm.DataWarning) as caught:
        clusters.annotate(X[:90], rng.permutation(CLUSTERS[:90] % n_names))
    assert "in the order of the rows" in str(caught[0].message)
