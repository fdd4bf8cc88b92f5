"""`compare_groups`: its test, and what it refuses."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import fastgmm
from fastgmm.clustering.differences import Design, compared
from tests.support import Z_LIMIT
from tests.support.batches import CENTRES, patients

X, BY, GROUPS = patients(np.random.default_rng(0), doubled=True)
PAIRS = {sample: place % 6 for place, sample in enumerate(GROUPS)}


@pytest.fixture(scope="module")
def study():
    return fastgmm.cluster(X, by=BY, rng=0)


def design_of(each, is_paired=False):
    samples = list(range(2 * each))
    pairs = {sample: sample % each for sample in samples} if is_paired else None
    return Design.of(samples, {sample: sample // each for sample in samples}, pairs, None)


@given(st.integers(2, 9), st.booleans(), st.integers(0, 1000))
def test_exact_figures_give_student_s_test(each, is_paired, seed):
    figures = np.random.default_rng(seed).normal(size=(2 * each, 5))
    found = compared(design_of(each, is_paired), figures, np.full(figures.shape, 1e-14), 0.9)
    expected = (stats.ttest_rel if is_paired else stats.ttest_ind)(figures[each:], figures[:each])
    assert_allclose(found["p"], expected.pvalue, rtol=1e-4)
    assert_allclose([found["low"], found["high"]], expected.confidence_interval(0.9), atol=1e-4)
    assert_allclose(found["q"], stats.false_discovery_control(found["p"]))


@pytest.mark.parametrize("is_paired", [False, True])
def test_null_p_values_are_uniform_though_samples_differ_in_their_certainty(is_paired, rng):
    variances = np.tile([0.01, 0.01, 0.05, 0.05, 0.3, 1.0], 2)[:, None].repeat(4000, axis=1)
    figures = rng.normal(0, np.sqrt(0.3 + variances))
    design = design_of(6, is_paired)
    assert abs((compared(design, figures, variances, 0.95)["p"] < 0.05).mean() - 0.05) < Z_LIMIT * np.sqrt(
        0.05 * 0.95 / 4000
    )

    figures[6:] += 1
    weighted, unweighted = (
        compared(design, figures, each, 0.95)["p"] for each in (variances, 1e-9 + 0 * variances)
    )
    assert (weighted < 0.05).mean() > (unweighted < 0.05).mean()


def test_uncertain_samples_that_happen_to_agree_prove_nothing():
    figures = np.repeat([0.0, 0.3], 3)[:, None]
    assert compared(design_of(3), figures, np.ones((6, 1)), 0.95)["p"] > 0.5


def test_a_sample_with_no_figure_is_left_out_with_its_pair(rng):
    figures = rng.normal(size=(8, 2))
    figures[0, 0] = figures[:3, 1] = np.nan
    found = compared(design_of(4, True), figures, np.full((8, 2), 1e-14), 0.95)
    assert found["p"][0] == pytest.approx(stats.ttest_rel(figures[5:, 0], figures[1:4, 0]).pvalue, rel=1e-4)
    assert np.isnan([found[name][1] for name in found]).all()


def test_a_doubled_population_is_found(study):
    found = study.compare_groups(GROUPS)
    assert list(found) == ["cluster", "effect", "low", "high", "p", "q"]
    assert found.attrs["groups"] == ["control", "treated"]
    assert found["p"].argmin() == 2
    assert 0 < found["low"][2] < 1 < found["high"][2]

    logs = np.log2(study.proportions.mean())
    assert_allclose(found["effect"], logs[6:].mean(axis=0) - logs[:6].mean(axis=0), atol=0.05)
    for reverse in (
        study.compare_groups(GROUPS, reference="treated"),
        study.compare_groups(pd.Series(GROUPS).astype(pd.CategoricalDtype(["treated", "control"]))),
    ):
        assert_allclose(reverse[["effect", "p"]], found[["effect", "p"]] * [-1, 1])
    assert study.rename({2: "rare"}).compare_groups(GROUPS, PAIRS)["cluster"].tolist() == ["0", "1", "rare"]


def test_pairs_take_out_how_patients_differ(rng):
    shares = np.tile(np.linspace(0.1, 0.5, 5), 2) * np.repeat([1, 1.25], 5)
    by = np.arange(10).repeat(4000)
    study = fastgmm.cluster(rng.normal(8 * (rng.random(len(by)) < shares[by])), by=by, rng=0)
    groups = {sample: sample // 5 for sample in range(10)}
    assert study.compare_groups(groups)["p"][1] > 0.3
    assert study.compare_groups(groups, {sample: sample % 5 for sample in range(10)})["p"][1] < 0.01


@pytest.mark.parametrize("rate", [0, 0.001])
def test_a_rare_population_is_no_commoner_in_small_samples(rate, rng):
    sizes = [3000] * 30 + [300] * 30
    labels = [rng.choice(3, size, p=[0.6, 0.4 - rate, rate]) for size in sizes] + [rng.choice(3, 3000)]
    rows = {sample: CENTRES[own] * 2 + rng.normal(size=(len(own), 3)) for sample, own in enumerate(labels)}
    groups = {sample: sample // 30 for sample in range(60)} | {60: None}
    assert fastgmm.cluster(rows, 3, rng=0).compare_groups(groups)["p"][2] > 2 * stats.norm.sf(Z_LIMIT)


def test_a_batch_s_offset_in_a_column_that_was_not_fitted_is_no_difference(rng):
    days = dict(zip(GROUPS, [0] * 5 + [1, 0] + [1] * 5, strict=True))
    rows = pd.DataFrame(X, columns=list("abc"))
    fit = fastgmm.cluster(rows, by=BY, batch=days, rng=0)
    rows["marker"] = rng.normal([5 * days[sample] for sample in BY])
    found = fit.compare_groups(GROUPS, profiles=fit.profiles(rows, by=BY))
    assert_allclose(found.query("column == 'marker'")["effect"], [0, 0, 0], atol=0.5)


def test_a_column_that_changes_within_a_cluster_is_found(study, rng):
    labels = study.predict(X, by=BY)
    treated = np.array([GROUPS[sample] == "treated" for sample in BY])
    rows = pd.DataFrame(X, columns=list("abc")).assign(sample=BY, arm=treated.astype(int))
    named = fastgmm.cluster(rows[[*"abc", "sample"]], by="sample", rng=0)
    own_levels = 0.1 * rng.normal(size=12).repeat(1000)
    rows["marker"] = rng.normal(own_levels + 1.0 * treated * (labels == 1))
    found = named.compare_groups(GROUPS, profiles=named.profiles(rows, by="sample"))
    assert set(found["column"]) == {*"abc", "marker"}
    (change,) = found[found["q"] < 0.01].itertuples()
    assert (change.cluster, change.column) == (1, "marker")
    assert change.effect == pytest.approx(1, abs=0.3)
    with pytest.raises(ValueError, match="for each sample"):
        named.compare_groups(GROUPS, profiles=named.profiles(rows))
    with pytest.raises(ValueError, match="profiles lacks 's00'"):
        named.compare_groups(GROUPS, profiles=named.profiles(rows[1000:], by="sample"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": GROUPS | dict.fromkeys(list(GROUPS)[1:6])}, "group 'control' has only the sample 's00'"),
        ({"groups": GROUPS | {"s00": "Control"}}, "two groups, but there are 3"),
        ({"groups": dict.fromkeys(GROUPS, "a")}, "two groups, but there are 1"),
        ({"groups": GROUPS | {"s99": "control"}}, "groups names 's99'"),
        ({"groups": dict(list(GROUPS.items())[1:])}, "lacks the sample 's00'"),
        ({"groups": GROUPS, "pairs": PAIRS | {"s00": 1}}, "pair 0 must have one sample of each group"),
        ({"groups": GROUPS, "pairs": PAIRS | {"s00": None}}, "no pair for 's00'"),
        ({"groups": GROUPS, "reference": "placebo"}, "reference is 'placebo'"),
        ({"groups": list(GROUPS.values())}, "must map each sample"),
    ],
)
def test_a_bad_design_is_refused(study, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        study.compare_groups(**options)


def test_only_a_study_has_groups():
    with pytest.raises(ValueError, match="only a study"):
        fastgmm.cluster(X[:300], rng=0).compare_groups(GROUPS)


def test_groups_that_share_no_batch_get_a_warning():
    with pytest.warns(fastgmm.DataWarning, match="No batch holds samples of both groups"):
        fastgmm.cluster(X, by=BY, batch=GROUPS, rng=0).compare_groups(GROUPS)


def test_the_picture_has_a_point_for_each_sample(study):
    *pairs, points = fastgmm.plots.groups(study, GROUPS, PAIRS)[2].lines
    assert len(pairs) == 6
    assert_allclose(points.get_ydata(), 100 * study.proportions.mean()[:, 2], rtol=0.02)
