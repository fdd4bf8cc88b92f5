"""Parquet files and folders, and columns of lists, from Python and from the command line."""

import io
import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

import fastgmm
from fastgmm.io.input import Input
from tests.support import blobs, cells_of, short_run

X = blobs(120)[0]
FRAME = pd.DataFrame(X, columns=["a", "b"])


def fit(run, *arguments):
    return json.loads(run("fit", *arguments, "-k", 3, "--seed", 0, "--json"))


def test_python_and_the_command_line_choose_the_same_columns(run):
    frame = FRAME.assign(flag=X[:, 0] > 4, note="x", when=np.linspace(0, 1, 120) ** 2).set_index("when")
    frame.to_parquet("in.parquet")
    result = fit(run, "in.parquet")
    assert result["left_out"] == {"flag": "true or false", "note": "not numbers", "when": "row index"}
    for given in ("in.parquet", fastgmm.File("in.parquet")):
        with pytest.warns(
            fastgmm.DataWarning,
            match=r"left out the columns 'flag' .*'note' \(not numbers\); `cluster` can use",
        ):
            assert fastgmm.sample(given, 3, rng=0).means.mean().tolist() == result["means"]
    assert_array_equal(cells_of(fastgmm.File("in.parquet", ["flag", "a"])), frame[["flag", "a"]] * 1.0)


FOLDERS = {
    "dask": lambda: dd.from_pandas(FRAME, npartitions=12).to_parquet(
        "in", compute_kwargs={"scheduler": "sync"}
    ),
    "partitions": lambda: pyarrow.parquet.write_to_dataset(
        pa.table(FRAME.assign(site=np.repeat(["001", "02"], 60))), "in", partition_cols=["site"]
    ),
    "polars": lambda: pl.from_pandas(FRAME.assign(site=np.repeat([2, 10], 60))).write_parquet(
        "in", partition_by="site"
    ),
}


@pytest.mark.parametrize("writer", FOLDERS)
def test_a_folder_of_parts_is_one_table_in_order(run, writer):
    FOLDERS[writer]()
    Path("in/_SUCCESS").touch()
    result = fit(run, "in", "--out", "out")
    assert (result["columns"], "levels" in result) == (["a", "b"], False)
    assert_array_equal(pd.read_parquet("out/rows.parquet")[["a", "b"]], X)
    assert_array_equal(cells_of(fastgmm.File("in", ["b", "a"])), X[:, ::-1])
    assert len(run("predict", "out", "in").splitlines()) == 121
    if writer != "dask":
        assert short_run("in", 3, by="site").levels == ([2, 10] if writer == "polars" else ["001", "02"])


def test_parts_may_differ_in_their_types_but_not_in_their_columns(run):
    Path("in.parquet").mkdir()
    pd.DataFrame({"a": [1, 5]}).to_parquet("in.parquet/first")
    pd.DataFrame({"a": [2.5]}).to_parquet("in.parquet/second")
    assert cells_of("in.parquet").tolist() == [[1], [5], [2.5]]
    pd.DataFrame({"A": [2.5]}).to_parquet("in.parquet/third")
    assert "first and third has A, a" in run("fit", "in.parquet", fails=True)


LISTS = [None if row == 7 else cells for row, cells in enumerate(X.tolist())]
WITH_GAP = np.where(np.arange(120)[:, None] == 7, np.nan, X)
EMBEDDINGS = {
    "pandas": lambda: pd.DataFrame({"emb": [cells and np.array(cells) for cells in LISTS]}),
    "polars list": lambda: pl.DataFrame({"emb": LISTS}),
    "polars array": lambda: pl.DataFrame({"emb": LISTS}, {"emb": pl.Array(pl.Float64, 2)}),
    "arrow": lambda: pa.table({"emb": LISTS}),
}


@pytest.mark.parametrize("form", EMBEDDINGS)
def test_a_column_of_lists_is_a_block_of_features(form, tmp_path):
    table = EMBEDDINGS[form]()
    pyarrow.parquet.write_table(pa.table(table), path := tmp_path / "in.parquet")
    for given in (table, table["emb"], path):
        assert_array_equal(cells_of(given), WITH_GAP)
    posterior = short_run(table, 3)
    assert posterior.columns == ("emb_0", "emb_1")
    assert_array_equal(posterior.log_prob(path), posterior.log_prob(WITH_GAP))
    assert_array_equal(posterior.impute(table), posterior.impute(WITH_GAP))


def test_the_command_line_fits_an_embedding_and_keeps_it_whole(run):
    table = pa.table({"tokens": [[1], [2, 3]] * 60, "emb": LISTS, "text": ["x"] * 120})
    pyarrow.parquet.write_table(table, "in.parquet")
    assert fit(run, "in.parquet", "--out", "out")["columns"] == ["emb_0", "emb_1"]
    assert pyarrow.parquet.read_table("out/rows.parquet").select(range(3)).equals(table)
    rows = pd.read_csv(io.StringIO(run("predict", "out", "in.parquet")))
    assert [json.loads(cell) if isinstance(cell, str) else None for cell in rows["emb"]] == LISTS


def test_lists_of_another_length_are_refused(run):
    posterior = short_run(pa.table({"emb": LISTS}), 3)
    posterior.save("fit.npz")
    wider = pa.table({"emb": np.c_[X, X].tolist()})
    pyarrow.parquet.write_table(wider, "wider.parquet")
    assert "has lists of 4, but the fit had 2" in run("predict", "fit.npz", "wider.parquet", fails=True)
    with pytest.raises(ValueError, match="has lists of 4, but the fit had 2"):
        posterior.predict(wider)

    ragged = pa.table({"emb": [*LISTS, [1.0, 2, 3]]})
    pyarrow.parquet.write_table(ragged, "ragged.parquet")
    assert "row 121, column 'emb' is a list of 3" in run("fit", "ragged.parquet", fails=True)
    with pytest.raises(ValueError, match="row 120, column 'emb' is a list of 3"):
        short_run(ragged, 3)


def test_a_name_that_is_used_twice_is_numbered_in_fit_and_predict_alike(run):
    FRAME.to_csv("in.csv", header=["CD4", "CD4"], index=False)
    assert "share a name go, in order, as CD4, CD4_2" in run("fit", "in.csv", "-k", 3, "--out", "out")
    assert run("predict", "out", "in.csv") == Path("out/rows.csv").read_text()


def test_text_and_flags_in_parquet_stop_nothing(run):
    rare = np.isin(np.arange(120), [5, 119]).astype(int)  # Its last cell is the sum of the others.
    FRAME[["a"]].assign(rare=rare, chromosome=["1", "2", "X"] * 40).to_parquet("in.parquet")
    with pytest.warns(fastgmm.DataWarning, match="'chromosome' .not numbers"):
        assert_array_equal(cells_of("in.parquet"), np.c_[X[:, 0], rare])


def test_a_file_s_own_columns_stand_in_for_those_of_a_fit(run):
    FRAME.assign(c=X[:, 1], d=X[:, 0]).to_parquet("in.parquet")
    posterior = short_run(FRAME, 3)
    assert_array_equal(
        posterior.log_prob(fastgmm.File("in.parquet", ["c", "d"])), posterior.log_prob(X[:, ::-1])
    )
    assert_array_equal(posterior.log_prob(fastgmm.File("in.parquet", ["b", "a"])), posterior.log_prob(X))


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/table", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("given", ["table", "table/year=2020"])
def test_a_table_that_keeps_its_deleted_rows_is_refused(run, log, given):
    Path("table/year=2020").mkdir(parents=True)
    FRAME.to_parquet("table/year=2020/part-00000-a.snappy.parquet")
    Path("table", log).parent.mkdir()
    Path("table", log).touch()
    assert "rows that were deleted or replaced. Read it with" in run("fit", given, fails=True)
    with pytest.raises(ValueError, match="deleted"):
        cells_of(given)


def test_predictions_fit_a_dask_frame_of_which_some_columns_were_fitted(tmp_path, rng):
    frame = pd.DataFrame(np.c_[blobs(4000)[0], rng.normal(size=(4000, 10))], columns=list("abcdefghijkl"))
    dd.from_pandas(frame, 8).to_parquet(tmp_path / "parts")
    lazy = dd.read_parquet(tmp_path / "parts")
    posterior = short_run(FRAME, 3)
    for given in (lazy, lazy[["b", "a"]], lazy.assign(a=lazy["a"] + 0)):
        labelled = lazy.assign(label=posterior.predict(given)).compute()
        assert_array_equal(labelled["label"], posterior.predict(frame))


@pytest.mark.parametrize(
    "kind", [pa.date32(), *(pa.timestamp("us", tz) for tz in (None, "UTC", "Asia/Tokyo"))]
)
def test_a_date_names_one_sample_wherever_it_is_read_from(tmp_path, kind):
    table = pa.table(
        {"a": X[:, 0], "day": pa.array(np.full(120, np.datetime64("2024-01-31T00:00", "us"))).cast(kind)}
    )
    pyarrow.parquet.write_table(table, path := tmp_path / "in.parquet")
    forms = (path, table, table.to_pandas(), pl.from_arrow(table))
    (name,) = {Input(form).table("day").levels.values for form in forms}
    assert name[0].startswith("2024-01-31")
