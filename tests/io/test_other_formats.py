"""Standard input, workbooks and AnnData."""

import io
import json
import os
import sys
import threading
from pathlib import Path

import anndata
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastgmm
from tests.support import blobs, cells_of, short_run
from tests.support.fcs import fcs

X = np.round(blobs(120)[0] * 64) / 64  # Exact in float32, and in a workbook.
FRAME = pd.DataFrame(X, columns=["a", "b"])
anndata.settings.allow_write_nullable_strings = True  # All text is of that kind in pandas 3.


def fit(run, *arguments):
    return json.loads(run("fit", *arguments, "-k", 3, "--seed", 0, "--json"))


@pytest.fixture(scope="module")
def means():
    return fastgmm.sample(X, 3, rng=0).means.mean().tolist()


def npy():
    np.save(file := io.BytesIO(), X)
    return file.getvalue()


PIPED = {
    "csv": lambda: FRAME.to_csv().encode(),
    "parquet": FRAME.to_parquet,
    "npy": npy,
    "fcs": lambda: fcs(X, ["FSC", "SSC"], {}),
}


@pytest.mark.parametrize("kind", PIPED)
def test_standard_input(run, means, monkeypatch, kind):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PIPED[kind]())))
    result = fit(run, "-")
    assert result["means"] == means


def test_predict_reads_standard_input_and_named_pipes(run, toy_posterior, monkeypatch):
    toy_posterior.save("fit.npz")
    text = "a,b\n1.5,1\n-1,-1\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    out = run("predict", "fit.npz", "-")
    assert pd.read_csv(io.StringIO(out))["cluster"].tolist() == [1, 0]
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=[text], daemon=True).start()
    assert run("predict", "fit.npz", "pipe") == out
    assert "no rows" in run("predict", "fit.npz", "-", fails=True)
    study = FRAME.assign(site=["x", "y"] * 60).to_csv(index=False)
    threading.Thread(target=Path("pipe").write_text, args=[study], daemon=True).start()
    assert short_run("pipe", 3, by="site").levels == ["x", "y"]


def test_a_workbook_is_read_as_its_csv_would_be(run, means):
    owls = FRAME.assign(id=np.arange(120) * 7, seen=pd.Timestamp("2020-01-02"), note='say "hi", twice')
    with pd.ExcelWriter("in.xlsx") as book:
        pd.DataFrame(["Read me"]).to_excel(book, sheet_name="About", header=False, index=False)
        owls.to_excel(book, sheet_name="Owls", startrow=2, startcol=1, index=False)
        book.sheets["Owls"]["A1"] = "Survey, final"
        FRAME[:50].to_excel(book, sheet_name="Hens")
    with pytest.warns(fastgmm.DataWarning, match="only 'Owls' of the sheets About, Owls, Hens"):
        assert_array_equal(cells_of(fastgmm.File("in.xlsx", ["a", "b"])), X)
    assert_array_equal(cells_of(fastgmm.File("in.xlsx", ["a", "b"], sheet="Hens")), X[:50])
    assert fit(run, "in.xlsx", "--sheet", "Owls", "--out", "out")["means"] == means
    assert pd.read_csv("out/rows.csv")[["id", "note"]].equals(owls[["id", "note"]])
    assert "the sheets are About, Owls, Hens" in run("fit", "in.xlsx", "--sheet", "Jays", fails=True)


def annotated(store=np.asarray):
    obs = pd.DataFrame({"donor": ["p", "q"] * 60, "depth": np.arange(120.0)}, [f"c{n}" for n in range(120)])
    return anndata.AnnData(
        store(X),
        obs,
        pd.DataFrame(index=["CD4", "CD8"]),
        layers={"doubled": store(2 * X)},
        obsm={"X_pca": X[:, ::-1].copy()},
    )


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata_gives_its_x_a_layer_or_an_obsm_key(store, tmp_path):
    data = annotated(store)
    data.write_h5ad(path := tmp_path / "in.h5ad")
    for given in (data, path):
        assert_array_equal(cells_of(given), X)
    assert_array_equal(cells_of(data[10:20, ["CD8"]]), X[10:20, 1:])
    assert_array_equal(cells_of(fastgmm.File(path, ["CD8"], layer="doubled")), 2 * X[:, 1:])
    assert_array_equal(cells_of(fastgmm.File(path, obsm="X_pca")), X[:, ::-1])
    data.obs["odd"] = [1, "x", None] * 40
    data.obs["kind"] = np.where(X[:, 1] > 3.5, "high", "low")
    posterior = short_run(data, 3, by="donor")
    assert posterior.levels == ["p", "q"]
    assert posterior.merge(3).annotate(data, "kind").names == ["low", "high"]


def test_a_fit_to_an_obsm_key_labels_the_cells_and_takes_that_key_again(run):
    (data := annotated()).write_h5ad("in.h5ad")
    assert fit(run, "in.h5ad", "--obsm", "X_pca", "--out", "out")["columns"] == ["X_pca_0", "X_pca_1"]
    rows = pd.read_parquet("out/rows.parquet")
    assert list(rows) == ["obs_name", "donor", "depth", "cluster", "probability"]
    assert rows["obs_name"].tolist() == data.obs_names.tolist()
    assert_array_equal(fastgmm.load("out").predict(data), rows["cluster"])
    assert_array_equal(pd.read_csv(io.StringIO(run("predict", "out", "in.h5ad")))["cluster"], rows["cluster"])
    assert "its obsm keys X_pca" in run("fit", "in.h5ad", "--obsm", "X_umap", fails=True)
    anndata.AnnData(obs=data.obs, obsm=dict(data.obsm)).write_h5ad("bare.h5ad")
    assert "choose with --layer or --obsm" in run("fit", "bare.h5ad", fails=True)


def test_any_column_of_obs_may_be_there_or_name_the_samples(run):
    data = annotated()
    data.obs["CD4"] = data.obs["donor"]
    data.write_h5ad("in.h5ad")
    assert fit(run, "in.h5ad", "--by", "CD4", "--out", "out")["columns"] == ["CD4", "CD8"]
    assert len(run("predict", "out", "in.h5ad").splitlines()) == 121
    data.obs["bin"] = pd.cut(data.obs["depth"], [-1, 59, 119])
    data.obs["span"] = pd.interval_range(0, 120)
    data.obs["wave"] = 1j
    posterior = short_run(data, 3, by="CD4")
    assert (posterior.columns, posterior.levels) == (("CD4", "CD8"), ["p", "q"])
    assert short_run(data, 3, by="bin").levels == ["(-1, 59]", "(59, 119]"]


def test_merged_cells_give_their_value_to_each_row(tmp_path):
    book = openpyxl.Workbook()
    for row in [["A title"], ["dose", "a", "b"], *([dose, *X[dose]] for dose in range(12))]:
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    book.save(path := tmp_path / "in.xlsx")
    expected = cells_of(fastgmm.File(path, ["dose", "a", "b"]))
    book.active.merge_cells("A4:A6")
    book.active.merge_cells("B8:C8")
    book.save(path)
    expected[1:4, 0] = 1
    expected[5, 2] = np.nan
    with pytest.warns(fastgmm.DataWarning, match="2 ranges of merged cells, from row 4 .* are missing"):
        assert_array_equal(cells_of(fastgmm.File(path, ["dose", "a", "b"])), expected)
