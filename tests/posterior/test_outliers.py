"""Rows that lie far from every cluster, in a fit and in what it is asked to label."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm.cli.main import main
from tests.support import CORNERS, agreement, corners, short_run

B, LABELS = corners()


def with_strays(kind, rows=30_000):
    X = B[:rows].copy()
    if kind == "row":
        X[-1] = 800
    elif kind == "cell":
        X[-1, 1] = 9999
    elif kind == "beside a gap":
        X[-1] = [np.nan, -1e7]
    else:
        X[-20:] = np.random.default_rng(0).normal(size=(20, 2)) * 1000
    return X, list(range(rows - (20 if kind == "many" else 1), rows))


@pytest.mark.parametrize(
    ("kind", "size", "rows"),
    [
        *((kind, 3, 30_000) for kind in ("row", "cell", "beside a gap", "many")),
        ("row", "auto", 30_000),
        ("cell", 3, 300),
    ],
)
def test_strays_take_no_component_and_are_named(kind, size, rows):
    X, strays = with_strays(kind, rows)
    posterior = fastgmm.sample(X, size, rng=0)
    assert agreement(posterior, B[:rows], LABELS[:rows]) > 0.999
    assert_allclose(posterior.covariances.mean(), [np.eye(2)] * 3, atol=8 / np.sqrt(rows))
    assert np.flatnonzero(posterior.outlier_proba(X) > 0.5).tolist() == strays
    assert (posterior.outlier_proba([[1e9, 1e9], [-50, -50]]) > 0.99).all()
    assert posterior.run.start.n_outliers == len(strays)
    assert f"(row {strays[0]}" in posterior.summary()
    assert fastgmm.evaluate(posterior, X, "waic") > -4.2


def test_every_family_and_every_way_to_start(covariance):
    X, _ = with_strays("row", 3000)
    found = short_run(X, 3, covariance=covariance)
    poor = fastgmm.Mixture([1 / 3] * 3, CORNERS / 4 + 1, found.covariances.mean(), covariance)
    gibbs = fastgmm.Gibbs(X, 3, covariance=covariance, init=found.mean(), rng=0)
    gibbs.update()
    for posterior in (found, short_run(X, 3, covariance=covariance, init=poor), gibbs.posterior()):
        assert posterior.run.start.outlier_rows == (2999,)
        assert posterior.covariances.mean().max() < 1.3


def test_clean_rows_get_the_plain_model():
    default, plain = (
        short_run(
            B, 3, init=fastgmm.Mixture([1 / 3] * 3, CORNERS, [np.eye(2)] * 3), method="gibbs", outliers=choice
        )
        for choice in ("auto", False)
    )
    assert_array_equal(default.covariances.draws, plain.covariances.draws)
    searched = short_run(B, 3)
    assert searched.run.encoding.background is None
    assert searched.outlier_proba(B).max() < 0.5
    assert not plain.outlier_proba([[4, 4], [800, 0]]).any()


def test_without_the_background_a_stray_takes_a_component():
    assert short_run(with_strays("row")[0], 3, outliers=False).weights.mean()[2] < 1e-3


@pytest.mark.slow
def test_a_whole_cluster_in_the_background_is_a_warning():
    X = np.r_[B[:3000] + 20 * CORNERS[LABELS[:3000]], B[:100] / 8 + 1e4]
    with pytest.warns(fastgmm.DataWarning, match="100 of the 3,100 rows.*raise n_components"):
        short_run(X, 3)
    assert len(short_run(X, "auto").weights.mean()) > 3


def test_the_command_line_counts_far_rows_from_1(tmp_path, capsys):
    pd.DataFrame(with_strays("row", 300)[0], columns=["a", "b"]).to_csv(
        path := tmp_path / "in.csv", index=False
    )
    assert main(["fit", str(path), "-k", "3", "--seed", "0"]) == 0
    assert "1 row (row 300)" in capsys.readouterr().out
    assert main(["fit", str(path), "-k", "3", "--seed", "0", "--no-outliers", "--no-ties"]) == 0
    assert "background" not in capsys.readouterr().out


def test_rows_in_other_units_or_transformed_twice_get_a_warning(rng):
    raw = np.expm1(B[:3000] / 2 + 3)
    posterior = short_run(raw, 3, transform="log1p")
    for wrong in (raw * 1000, np.log1p(raw), raw[:30] * 1000, np.expm1(B[:300] / 1000 + 3)):
        for label in (posterior.predict, posterior.predict_proba, posterior.merge().predict):
            with pytest.warns(fastgmm.DataWarning, match="fit far worse"):
                label(wrong)
    # These give none: new rows, heavier tails, and a tenth of strays.
    heavy = CORNERS[LABELS] + rng.standard_t(3, B.shape)
    for fine in (B[3000:], B[:36:3], heavy.clip(-5, 20), np.r_[B[:900], B[:100] + 50]):
        posterior.predict(np.expm1(fine / 2 + 3))


@pytest.mark.parametrize("stray", [None, 800, -1e7])
def test_a_far_row_is_an_outlier_whatever_strays_the_fit_had(stray, toy):
    X = toy if stray is None else np.r_[toy, [[stray, stray]]]
    posterior = short_run(X, 2)
    eight_sds_off = [1, 1 + 8 * 0.1**0.5]
    assert (posterior.outlier_proba([[1000, -1000], eight_sds_off]) > 0.999).all()
    assert posterior.outlier_proba(toy).max() < 0.5


def test_rows_with_large_errors_or_beside_idle_columns_are_no_outliers(rng):
    X = rng.normal(size=(1000, 6))
    assert short_run(X, 1).outlier_proba(100 * X, errors=100).max() < 0.5
    wider = np.c_[X, X.sum(axis=1), np.ones((1000, 30))]
    with pytest.warns(fastgmm.DataWarning, match="left out"):
        posterior = short_run(wider, 1)
    assert posterior.outlier_proba(wider).max() < 0.5
    wider[:, [0, 6]] += 15
    assert posterior.outlier_proba(wider).min() > 0.5


def test_labelling_a_file_flags_and_counts_a_new_population(run, capfd, rng):
    pd.DataFrame(B[:3000], columns=["a", "b"]).to_csv("old.csv", index=False)
    new = np.r_[B[3000:5910], rng.normal([-8.5, 0], 1, (90, 2))]
    pd.DataFrame(new, columns=["a", "b"]).to_csv("new.csv", index=False)
    run("fit", "old.csv", "--seed", 0, "--out", "out")
    assert list(pd.read_csv("out/rows.csv")) == ["a", "b", "cluster", "probability"]
    assert main(["predict", "out", "new.csv", "--out", "labelled.csv"]) == 0
    rows = pd.read_csv("labelled.csv")
    is_marked = rows["outlier_probability"] > 0.5
    assert not is_marked[:2910].any()
    assert is_marked.sum() >= 85
    assert f"Outliers: {is_marked.sum()} rows" in capfd.readouterr().err
    assert rows["probability"][is_marked].max() < 0.5
    frame = fastgmm.load("out").rows_frame("new.csv")
    assert_allclose(frame["outlier_probability"], rows["outlier_probability"], atol=1e-6)
    assert_allclose(frame[is_marked].filter(regex="probability_|outlier").sum(axis=1), 1, atol=1e-6)


def sizes_in(report):
    table = re.findall(
        r"<tr><td>(?:<span.*?</span> )?(.*?)</td><td>([\d,]+)</td>", report.split("</table>")[0]
    )
    return {name: int(rows.replace(",", "")) for name, rows in table}


@pytest.mark.parametrize(
    "options", [[], ["--labels", "name"], ["--by", "day"]], ids=["plain", "named", "study"]
)
def test_outliers_are_marked_and_the_sizes_are_those_of_the_labels(run, options, rng):
    X, strays = with_strays("many", 3000)
    X[:25] = rng.normal([3.5, 0], 0.6, (25, 2))  # A rare kind in the tail of another.
    names = np.where(np.arange(3000) < 25, "rare", np.array(list("pqr"))[LABELS[:3000]]).astype(object)
    names[150:] = None
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "name": names, "day": np.arange(3000) % 2})
    table.to_csv("in.csv", index=False)
    printed = run(
        "fit", "in.csv", "--columns", "a,b", *options, "-k", 3, "--clusters", 3, "--seed", 0, "--out", "out"
    )
    rows = pd.read_csv("out/rows.csv")
    is_marked = rows["outlier_probability"] > 0.5
    assert np.flatnonzero(is_marked).tolist() == strays
    assert rows["probability"][is_marked].max() < 1e-3
    counted = rows["cluster"].astype(str).mask(is_marked, "outliers").value_counts().to_dict()
    assert sizes_in(Path("out/report.html").read_text()) == counted
    assert all(re.search(rf"^ *{name} +{size:,}\b", printed, re.MULTILINE) for name, size in counted.items())
    clustering = fastgmm.load("out")
    assert re.search(r"outliers +20\n", clustering.summary())
    expected = clustering.proportions_frame()["rows"].groupby("cluster").sum()
    shares = clustering.rows_frame(table).filter(like="probability_").sum()
    assert_allclose(expected, [shares[f"probability_{name}"] for name in expected.index], atol=3)
    if "--by" in options:
        by_day = rows[~is_marked].groupby(["day", "cluster"]).size()
        assert_array_equal(pd.read_csv("out/proportions.csv")["rows"], by_day)


@pytest.mark.parametrize("kind", ["clipped", "binary", "uniform"])
def test_the_background_does_not_take_the_rows_of_many_bounded_columns(kind, rng):
    X = {
        "clipped": np.maximum(rng.normal(size=(300, 100)) - 1, 0),
        "binary": rng.integers(2, size=(300, 100)),
        "uniform": rng.random((300, 100)),
    }[kind]
    posterior = short_run(X, 2, covariance="diag")
    assert posterior.aligned.counts.sum(axis=2).min() >= 297
    assert (posterior.outlier_proba(X) > 0.5).sum() <= 3
