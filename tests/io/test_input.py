import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastgmm
from tests.support import blobs, cells_of, short_run

WHOLE = np.rint(blobs(300)[0] * 8 + 40)


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


FORMS = {
    **{name: lambda X, name=name: X.astype(name) for name in ("f2", "f4", ">f8", "g", "u1", ">i4", "O")},
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "list": np.ndarray.tolist,
    "masked": np.ma.MaskedArray,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "polars": lambda X: pl.DataFrame(X, schema=["a", "b"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_draws(form):
    assert_array_equal(short_run(FORMS[form](WHOLE), 3).means.draws, short_run(WHOLE, 3).means.draws)


def test_the_input_is_left_as_it_was():
    X = np.asfortranarray(WHOLE)
    short_run(X, 3).predict(X)
    assert_array_equal(X, WHOLE)


@pytest.mark.parametrize("wrap", [np.array, list, pd.Series, pl.Series])
def test_one_dimension_is_one_feature(wrap):
    assert_array_equal(short_run(wrap(WHOLE[:, 0]), 2).means.draws, short_run(WHOLE[:, :1], 2).means.draws)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_name(frame):
    a, b = WHOLE.T
    posterior = short_run(frame({"a": a, "b": b}), 3)
    assert posterior.columns == ("a", "b")
    shuffled = frame({"note": ["text"] * len(a), "b": b, "a": a})
    assert_array_equal(posterior.predict_proba(shuffled), posterior.predict_proba(WHOLE))
    with pytest.raises(ValueError, match="no column named 'b'"):
        posterior.predict(frame({"a": a, "c": b}))


def with_cell(value):
    X = WHOLE.copy()
    X[17, 1] = value
    return X


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (with_cell(np.inf), "row 17, column 1 is infinite"),
        (with_cell(-1e200), "row 17, column 1 is -1e\\+200, beyond"),
        (pd.DataFrame(with_cell(np.inf), columns=["a", "b"]), "row 17, column 'b'"),
        ([[1, 2], [3, "four"]], "row 1, column 1 holds 'four'"),
        (pd.DataFrame({"a": [1, 2], "b": ["1", "2"]}), "row 0, column 'b' holds the text '1'"),
        (pl.DataFrame({"a": [1, 2], "b": ["x", "y"]}), "row 0, column 'b' holds 'x'"),
        (pd.DataFrame({"when": pd.to_datetime(["2020-01-01"])}), "column 'when' has type datetime"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "more than one column named 'a'"),
        (WHOLE * 1j, "complex"),
        (sparse.csr_array(WHOLE), "sparse"),
        (np.empty((0, 2)), "no rows"),
        (np.empty((3, 0)), "no columns"),
        (np.ones((2, 2, 2)), "shape \\(2, 2, 2\\)"),
        ([[1, 2], [3]], "row 1 has 1 values"),
        (None, "NoneType"),
    ],
)
def test_bad_data_gets_one_line_that_names_the_cause(X, message):
    with pytest.raises((ValueError, TypeError), match=message) as caught:
        fastgmm.sample(X, 2)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 0},
        {"n_components": 2.5},
        {"n_components": True},
        {"covariance": "Full"},
        {"method": "nuts"},
        {"draws": 0},
        {"warmup": -1},
        {"chains": 0},
        {"threads": 0},
        {"precision": "half"},
        {"rng": "seed"},
        {"progress": "yes"},
        {"prior": "flat"},
        {"prior": fastgmm.Prior(mean=[0, 0, 0])},
        {"prior": fastgmm.Prior(variance_shape=[1, 2])},
        {"init": [0, 1]},
        {"init": fastgmm.Mixture([1], [[0, 0]], [np.eye(2)])},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        fastgmm.sample(WHOLE, **{"n_components": 2, **options})


def test_the_wrong_width_is_refused(toy_posterior):
    with pytest.raises(ValueError, match="3 columns, but the model has 2"):
        toy_posterior.predict(np.ones((4, 3)))


def test_what_cannot_fit_in_memory_is_refused_at_once(toy_posterior):
    with pytest.raises(MemoryError, match=r"GB.*lower draws"):
        fastgmm.sample(WHOLE, 3, draws=10**12)
    with pytest.raises(MemoryError, match="fewer rows"):
        toy_posterior.assignments(np.broadcast_to(0.0, (10**11, 2)))


def test_numbered_columns_are_matched_by_their_numbers():
    frame = pd.DataFrame(WHOLE)
    for given, other in ((frame, frame[[1, 0]]), (frame[[1, 0]], frame)):
        posterior = short_run(given, 3)
        assert_array_equal(posterior.log_prob(other), posterior.log_prob(given.to_numpy()))


def test_imputed_columns_come_in_the_order_of_the_frame():
    frame = pd.DataFrame(with_cell(np.nan), columns=["a", "b"])
    posterior = short_run(frame, 3)
    assert_array_equal(posterior.impute(frame[["b", "a"]]), posterior.impute(frame)[:, ::-1])


def as_records(columns):
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch, as_records])
def test_every_table_with_names_is_matched_by_them_everywhere(table):
    a, b = with_cell(np.nan).T
    rows = np.c_[a, b]
    posterior = short_run(table({"a": a, "b": b}), 3)
    swapped = table({"note": ["text"] * len(a), "b": b, "a": a})
    for model in (posterior, posterior.mean()):
        assert_array_equal(model.predict_proba(swapped), model.predict_proba(rows))
        assert_array_equal(model.log_prob(swapped), model.log_prob(rows))
        with pytest.raises(ValueError, match="no column named 'b'"):
            model.log_prob(table({"a": a, "c": b}))
    assert_array_equal(posterior.impute(swapped), posterior.impute(rows)[:, ::-1])


def test_the_path_of_a_text_file_gives_the_fit_of_its_numbers(toy, tmp_path):
    frame = pd.DataFrame(toy, columns=["a", "b"])
    frame.assign(name="x").to_csv(tmp_path / "rows.csv", sep=";", decimal=",", index=False)
    frame[["b", "a"]].to_csv(tmp_path / "swapped.csv", index=False)
    with pytest.warns(fastgmm.DataWarning, match="left out the columns 'name'"):
        posterior = short_run(tmp_path / "rows.csv", 2)
    assert_array_equal(posterior.means.draws, short_run(frame, 2).means.draws)
    assert_array_equal(posterior.log_prob(tmp_path / "swapped.csv"), posterior.log_prob(frame))


def test_an_error_in_a_text_file_gives_advice_that_python_can_follow(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n1.5,2\n2.5,oops\n3.5,1\n")
    with pytest.raises(ValueError, match=r"rows.csv: row 2, column 'b' holds 'oops'.*drop_rows=\[2\]"):
        fastgmm.sample(tmp_path / "rows.csv", 1)
    assert short_run(fastgmm.File(tmp_path / "rows.csv", "b", drop_rows=[2]), 1).run.n_rows == 2


def test_a_warning_names_only_the_first_of_many_columns():
    with pytest.warns(fastgmm.DataWarning, match="^column 2, .* column 11 and 290 more: constant") as caught:
        short_run(np.c_[WHOLE, np.ones((300, 300))], 3, covariance="diag")
    assert len(str(caught[0].message)) < 250


def test_a_null_in_an_arrow_dictionary_is_missing():
    def encoded(values):
        return pa.chunked_array([pa.array(values).dictionary_encode()])

    X, labels = blobs(300)
    names = [None if row % 3 else "pqr"[label] for row, label in enumerate(labels)]
    table = pa.table({"a": encoded([None, *X[1:, 0]]), "b": X[:, 1], "name": encoded(names)})
    assert np.isnan(cells_of(table.select(["a", "b"]))[0, 0])
    assert np.isnan(cells_of(table["a"])[0, 0])
    for by in ("name", table["name"]):
        with pytest.raises(ValueError, match="is missing in row 1"):
            short_run(table if isinstance(by, str) else X, 3, by=by)
    with pytest.raises(ValueError, match=r"counts\[0\] is nan"):
        short_run(X, 3, counts=encoded([None, *[2] * 299]))
    clusters = short_run(table.select(["a", "b"]), 3).merge(3)
    assert clusters.annotate(table, "name").groups == clusters.annotate(table, names).groups
    assert clusters.annotate(table, "name").names == ["p", "q", "r"]
