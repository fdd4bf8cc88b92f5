"""From a folder and a sheet of samples to what differs, and back into copies of the files."""

import json
from pathlib import Path

import anndata
import flowio
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import fastgmm
from tests.support.batches import patients
from tests.support.fcs import CHANNELS, FLOW, RECORDED, fcs

X, BY, GROUPS = patients(np.random.default_rng(0), doubled=True)
DAYS = {sample: f"day {place % 2}" for place, sample in enumerate(GROUPS)}
ROWS = pd.DataFrame(
    X + 5 * np.array([[DAYS[sample] == "day 1"] for sample in BY]), columns=list("abc")
).round(4)
SHEET = pd.DataFrame({"arm": GROUPS, "day": DAYS}).assign(
    patient=np.arange(12) % 6, file=[f"{s}.csv" for s in GROUPS]
)
COMPARE = ("--samples", "sheet.csv", "--group", "arm")


@pytest.fixture
def folder(run):
    Path("in").mkdir()
    for sample, rows in ROWS.groupby(BY):
        rows.to_csv(f"in/{sample}.csv", index=False)
    SHEET.to_csv("sheet.csv", index=False)


def test_one_command_goes_from_a_folder_and_a_sheet_to_the_comparison(run, folder):
    printed = run("fit", "in", *COMPARE, "--batch", "day", "--seed", 0, "--out", "out")
    assert "What differs: treated against control (6 samples against 6)" in printed
    assert "In treated, cluster 2 is" in printed
    study = fastgmm.cluster("in", batch=DAYS, rng=0)
    assert study.n_clusters == 3
    pd.testing.assert_frame_equal(
        pd.read_csv("out/differences.csv"), study.compare_groups(GROUPS), check_dtype=False
    )
    by_column = study.compare_groups(GROUPS, profiles=study.profiles("in"))
    pd.testing.assert_frame_equal(pd.read_csv("out/column_differences.csv"), by_column, check_dtype=False)
    page = Path("out/report.html").read_text()
    assert page.index("What differs") < page.index('alt="Each sample"') < page.index("Overview")

    assert run("predict", "out", "in/s01.csv") == Path("out/rows/s01.csv").read_text()
    run("report", "out", "in", *COMPARE, "--pair", "patient", "--reference", "treated")
    assert "control against treated (6 pairs)" in Path("report.html").read_text()
    assert "differences.csv would not match" in run("fit", "in", "--out", "out", "--overwrite", fails=True)


def test_a_new_file_is_a_new_batch_unless_the_sheet_says_otherwise(run, folder, capfd):
    run("fit", "in", "--samples", "sheet.csv", "--batch", "day", "--seed", 0, "--out", "out")
    expected = pd.read_csv("out/rows/s01.csv")["cluster"]
    (ROWS[BY == "s01"] - 11).to_csv("new.csv", index=False)
    run("predict", "out", "new.csv", "--out", "new_rows.csv")
    assert (pd.read_csv("new_rows.csv")["cluster"] == expected).mean() > 0.99

    ROWS[BY == "s01"][:3].to_csv("few.csv", index=False)
    assert "a batch needs 10 rows" in run("predict", "out", "few.csv", fails=True)
    Path("later.csv").write_text("file,day\nfew.csv,day 1\nother.csv,day 3\n")
    run("predict", "out", "few.csv", "--samples", "later.csv", "--out", "few_rows.csv")
    assert_array_equal(pd.read_csv("few_rows.csv")["cluster"], expected[:3])


def test_one_file_may_hold_the_samples_and_their_batches(run, folder):
    ROWS.assign(sample=BY, run=[int(DAYS[sample][-1]) for sample in BY]).to_csv("all.csv", index=False)
    result = json.loads(
        run("fit", "all.csv", "--by", "sample", "--batch", "run", *COMPARE, "--json", "--out", "out")
    )
    assert (result["columns"], result["batches"], result["groups"]) == (
        list("abc"),
        [0, 1],
        ["control", "treated"],
    )
    assert np.argmin(result["differences"]["p"]) == 2
    assert run("predict", "out", "all.csv") == Path("out/rows.csv").read_text()


@pytest.mark.parametrize(
    "save",
    [
        lambda path: SHEET.assign(file="C:\\study\\" + SHEET["file"]).to_csv(
            path, sep=";", encoding="utf-8-sig"
        ),
        lambda path: path.write_text(
            "File , arm\n" + "".join(f"{s} , {g} \n\n" for s, g in reversed(GROUPS.items()))
        ),
        lambda path: path.write_text("Our study;\n\n" + SHEET[["file", "arm"]].to_csv(sep=";", index=False)),
        lambda path: SHEET.assign(notes="").to_csv(path, sep="\t", index=False, lineterminator="\r\n"),
    ],
)
def test_a_sheet_as_people_save_it_may_lie_among_the_files(run, folder, save):
    ROWS[:0].to_csv("in/sheet.csv")
    save(Path("in/sheet.csv"))
    options = ("-k", 1, "--json")
    result = json.loads(run("fit", "in", "--samples", "in/sheet.csv", "--group", "arm", *options))
    assert result["levels"] == list(GROUPS)
    assert result["groups"] == ["control", "treated"]


@pytest.mark.parametrize(
    ("sheet", "options", "message"),
    [
        (SHEET[1:], (), "it has no row for 's00'"),
        (
            pd.concat([SHEET, SHEET[:1].assign(file="s99.csv")]),
            (),
            "it lists 's99.csv', which the data lacks",
        ),
        (pd.concat([SHEET, SHEET[:1].assign(arm="x")]), (), "more than one row for the sample 's00'"),
        (SHEET.drop(columns="file"), (), "no column names any of the samples"),
        (SHEET, ("--pair", "subject"), "--pair names 'subject', but sheet.csv has no such column"),
        (SHEET, ("--batch", "run"), "--batch names 'run'"),
        (SHEET.assign(arm=["a"] + 11 * ["b"]), (), "the group 'a' has only the sample 's00'"),
        (SHEET.assign(day=["B"] + 11 * ["b"]), ("--batch", "day"), "has both 'B' and 'b'"),
        (SHEET.assign(day=[None] + 11 * ["b"]), ("--batch", "day"), "there is none for 's00'"),
    ],
)
def test_a_bad_sheet_is_refused_before_the_fit(run, folder, monkeypatch, sheet, options, message):
    monkeypatch.delattr(fastgmm, "cluster")
    sheet.to_csv("sheet.csv", index=False)
    assert message in run("fit", "in", *COMPARE, *options, fails=True)


def test_options_name_what_they_need(run, folder):
    assert "--group needs --samples" in run("fit", "in", "--group", "arm", fails=True)
    assert "--samples needs a study" in run("fit", "in/s00.csv", *COMPARE, fails=True)
    assert "is no .fcs file" in run("fit", "in", "--format", "fcs", "--out", "out", fails=True)


def test_names_of_groups_stay_text(run, folder):
    SHEET.replace({"treated": "<b>$x$</b>"}).to_csv("sheet.csv", index=False)
    run("fit", "in", *COMPARE, "-k", 2, "--out", "out")
    assert "<b>" not in Path("out/report.html").read_text()


WHOLE = np.random.default_rng(0).integers(1, 1024, RECORDED.shape)


@pytest.mark.parametrize(
    "content",
    [
        fcs(keywords=FLOW | {"P2G": 2, "TIMESTEP": 0.01, "CYT": "a/b"}),
        fcs(
            WHOLE,
            keywords={"DATATYPE": "I", "P3E": "4,1", "CYT": "a/b"} | {f"P{n}R": 1024 for n in range(1, 5)},
            types="u2",
        ),
    ],
    ids=["floats", "logarithmic"],
)
def test_an_fcs_copy_has_its_events_and_their_clusters(run, content):
    Path("tube.fcs").write_bytes(content)
    options = ("fit", "tube.fcs", "--clusters", 3, "--seed", 0)
    run(*options, "--format", "fcs", "--out", "copied")
    run(*options, "--format", "csv", "--out", "plain")
    original, copy = flowio.FlowData("tube.fcs"), flowio.FlowData("copied/rows.fcs")
    assert copy.pnn_labels == [*CHANNELS, "cluster", "probability"]
    assert (copy.pns_labels[:4], copy.text["cyt"]) == (original.pns_labels, "a/b")
    assert_allclose(copy.as_array()[:, :4], original.as_array(), rtol=1e-7 * (original.data_type == "I"))
    assert_allclose(
        copy.as_array()[:, 4:], pd.read_csv("plain/rows.csv")[["cluster", "probability"]], atol=1e-6
    )
    fit = fastgmm.load("copied")
    assert_array_equal(fit.predict("copied/rows.fcs"), fit.predict("tube.fcs"))


def test_an_fcs_copy_that_would_change_values_is_refused(run):
    Path("tube.fcs").write_bytes(fcs(RECORDED.astype(float) + 0.1, keywords={"DATATYPE": "D"}, types="f8"))
    assert "would change its channel 'Time'" in run(
        "fit", "tube.fcs", "--format", "fcs", "--out", "out", fails=True
    )


def test_an_h5ad_copy_gains_only_columns_of_obs(run):
    obs = pd.DataFrame(
        {"sample": pd.Categorical(BY), "cluster": "old"}, index=[f"c{n}" for n in range(len(X))]
    )
    data = anndata.AnnData(sparse.csr_matrix(X), obs, obsm={"X_umap": X[:, :2]}, uns={"note": "kept"})
    with anndata.settings.override(allow_write_nullable_strings=True):
        data.write_h5ad("cells.h5ad")
    run("fit", "cells.h5ad", "--by", "sample", "--format", "h5ad", "--seed", 0, "--out", "out")
    original, copy = anndata.read_h5ad("cells.h5ad"), anndata.read_h5ad("out/rows.h5ad")
    assert_array_equal(copy.X.toarray(), X)
    assert_array_equal(copy.obsm["X_umap"], X[:, :2])
    assert copy.uns["note"] == "kept"
    pd.testing.assert_frame_equal(copy.obs[["sample", "cluster"]], original.obs)
    assert_array_equal(copy.obs["cluster_2"].astype(int), fastgmm.load("out").predict("cells.h5ad"))
    assert "is an input" in run(
        "fit", "out/rows.h5ad", "--format", "h5ad", "--out", "out", "--overwrite", fails=True
    )
