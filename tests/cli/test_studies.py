"""`fastgmm fit` on several files, or with a column of samples."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from tests.support import short_run, study

X, CODES, LABELS, _ = study(3, 300, gap=4.0)
FRAME = pd.DataFrame({"a": X[:, 0], "b": X[:, 1]}).round(6)


@pytest.fixture
def files(run):
    """Three samples, each saved in its own way."""
    Path("in").mkdir()
    FRAME[CODES == 0].to_csv("in/p1.csv", index=False)
    FRAME[CODES == 1][["b", "a"]].assign(note="x").to_csv("in/p2.csv", sep=";", decimal=",", index=False)
    FRAME[CODES == 2].to_parquet("in/p3.parquet", index=False)
    return ["in/p1.csv", "in/p2.csv", "in/p3.parquet"]


def test_files_go_to_a_table_their_own_rows_and_a_report(run, files):
    assert "Read 900 rows from 3 files" in run("fit", *files, "--seed", 0, "--out", "out")
    clusters = fastgmm.load("out")
    expected = fastgmm.cluster({f"p{code + 1}": FRAME[code == CODES] for code in range(3)}, rng=0)
    assert_array_equal(clusters.proportions.draws, expected.proportions.draws)
    table = pd.read_csv("out/proportions.csv", index_col=[0, 1])
    labels = expected.rows_frame({f"p{code + 1}": FRAME[code == CODES] for code in range(3)})
    counted = expected.proportions_frame().assign(rows=labels.groupby(["sample", "cluster"]).size())
    pd.testing.assert_frame_equal(table, counted, check_index_type=False)

    rows = pd.read_csv("out/rows/p2.csv", sep=";", decimal=",")
    assert list(rows) == ["b", "a", "note", "cluster", "probability"]
    assert_allclose(rows["probability"], clusters.predict_proba({"p2": rows}).max(axis=1), atol=1e-6)
    assert len(pd.read_parquet("out/rows/p3.parquet")) == 300
    assert "<td>p3</td>" in Path("out/report.html").read_text()
    assert run("predict", "out", "in/p2.csv") == Path("out/rows/p2.csv").read_text()

    result = json.loads(run("fit", "in", "--seed", 0, "--json"))
    assert result["levels"] == ["p1", "p2", "p3"]
    assert_allclose(result["proportions"], clusters.proportions.mean())
    assert "p3.parquet would not match" in run("fit", *files[:2], "--out", "out", "--overwrite", fails=True)


def test_a_new_file_gets_its_own_weights_even_under_an_old_name(run, files):
    run("fit", *files, "-k", 2, "--seed", 0, "--out", "out")
    new = FRAME[LABELS == 1]
    new.to_csv("p1.csv", index=False)
    rows = pd.read_csv(io.StringIO(run("predict", "out", "p1.csv")))
    assert_allclose(
        rows["probability"], fastgmm.load("out").predict_proba({"new": new}).max(axis=1), atol=1e-6
    )


def test_a_mismatch_names_the_file(run, files):
    FRAME.rename(columns={"b": "B"}).to_csv("in/p4.csv", index=False)
    message = run("fit", "in", fails=True)
    assert (
        "in/p4.csv: its columns of numbers are not those of in/p1.csv: it lacks 'b' and adds 'B'" in message
    )
    assert "in/p4.csv: no column named 'b'" in run("fit", "in", "--columns", "a,b", fails=True)
    assert "would both be the sample" in run("fit", files[0], files[0], fails=True)


def test_columns_may_name_samples_and_clusters_and_their_text_stays_text(run):
    samples = np.array(["=1+1", "<b>x", "10"])[CODES]
    gates = np.where(np.arange(900) < 40, np.array(["=T()", "<i>B"])[LABELS], "")
    FRAME.assign(who=samples, gate=gates).to_csv("in.csv", index=False)
    run("fit", "in.csv", "--by", "who", "--labels", "gate", "--seed", 0, "--probabilities", "--out", "out")
    table = pd.read_csv("out/proportions.csv")
    assert (set(table["sample"]), set(table["cluster"])) == ({"'=1+1", "<b>x", "10"}, {"'=T()", "<i>B"})
    rows = pd.read_csv("out/rows.csv")
    assert (rows["cluster"] == np.array(["'=T()", "<i>B"])[LABELS]).mean() > 0.96
    page = Path("out/report.html").read_text()
    assert "<b>" not in page
    assert "<i>" not in page
    assert run("predict", "out", "in.csv", "--probabilities") == Path("out/rows.csv").read_text()
    assert "Using: a, b\n" in run("fit", "out/rows.csv", "-k", 1)


def test_numbered_samples_sort_as_numbers_and_a_gap_is_named(run):
    frame = FRAME.assign(day=pd.array(np.array([10, 2, 1])[CODES], "Int64"))
    frame.to_csv("in.csv", index=False)
    assert json.loads(run("fit", "in.csv", "-k", 2, "--by", "day", "--json"))["levels"] == [1, 2, 10]
    frame.loc[6, "day"] = None
    frame.to_csv("in.csv", index=False)
    assert "in.csv: column 'day' is missing in row 7" in run("fit", "in.csv", "--by", "day", fails=True)


def test_only_some_files_need_have_labels(run, files):
    FRAME.assign(gate=np.array(["T", "B"])[LABELS])[CODES == 0].to_csv(files[0], index=False)
    assert sorted(json.loads(run("fit", *files, "--labels", "gate", "--seed", 0, "--json"))["names"]) == [
        "B",
        "T",
    ]
    assert "no column named 'gates'" in run("fit", *files, "--labels", "gates", fails=True)


@pytest.mark.filterwarnings("ignore::fastgmm.ConvergenceWarning")
@pytest.mark.parametrize(
    "options",
    [
        ["--by", "day"],
        ["--errors", "e_a,e_b", "--missing", -9],
        ["-k", 5, "--merge", 2],
        ["-k", 2, "--by", "day", "--merge"],
    ],
    ids=["by", "errors", "merge", "by and merge"],
)
def test_a_loaded_fit_gives_the_labels_of_its_rows(run, options, rng):
    X, by, _, _ = study(gap=2.5)
    table = pd.DataFrame(np.c_[X, rng.uniform(0.1, 2, X.shape), by], columns=["a", "b", "e_a", "e_b", "day"])
    table.loc[0, ["a", "e_a"]] = -9 if "--missing" in options else 0
    table.to_csv("in.csv", index=False)
    clusters = [] if "-k" in options else ["-k", 2, "--clusters", 2]
    run("fit", "in.csv", "--columns", "a,b", *options, *clusters, "--draws", 50, "--seed", 0, "--out", "out")
    labels = pd.read_csv("out/rows.csv")["cluster"]
    fit = fastgmm.load("out")
    for given in ("in.csv", table):
        assert_array_equal(fit.predict(given), labels)
    assert_array_equal(fit.predict(table, by=False, errors=False), fit.predict(table[["a", "b"]]))
    if "--merge" not in options:
        assert (fit.predict(table[["a", "b"]]) != labels).any()


def test_a_fit_in_python_remembers_its_columns_too():
    X, by, _, _ = study()
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "e_a": 0.5, "e_b": 0.7, "day": by})
    options = {"by": "day", "errors": ["e_a", "e_b"]}
    posterior = short_run(table, 2, **options)
    assert_array_equal(posterior.log_prob(table), posterior.log_prob(table, **options))
    halves = {"first": table[:800], "second": table[800:]}
    assert_array_equal(posterior.log_prob(halves), posterior.log_prob(table))
    given = table.drop(columns=["b", "e_b"])
    expected = posterior.conditional(given, "b", by="day", errors=["e_a"]).mean()
    assert_array_equal(posterior.conditional(given, "b").mean(), expected)
    assert posterior.proportions_in(table, draws=2).mean().shape == (2,)
