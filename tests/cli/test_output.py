"""What the labelled rows make of the user's own cells."""

import csv
import io
from pathlib import Path

import pyarrow.parquet
import pytest


@pytest.fixture
def predict(run, toy_posterior):
    """Labels two rows that have these further columns."""

    def call(columns, *options, delimiter=","):
        toy_posterior.save("fit.npz")
        columns = {"a": ["1", "-1"], "b": ["1", "-1"]} | columns
        with open("in.csv", "w", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([columns, *zip(*columns.values(), strict=True)])
        return run("predict", "fit.npz", "in.csv", "--columns", "a,b", "--header", 1, *options)

    return call


def test_formulas_gain_an_apostrophe_and_signed_numbers_do_not(predict):
    formulas = ["=A1", "+A1", "-A1", "@A1", " -$A$1", "-1+2", "+cmd|x", "-E5", "-total"]
    others = ["-1.5", "+3", "-1e-5", "-5%", "-inf", "-", "++", "-ve", "a-1"]
    out = predict({f"c{place}": [cell, "x"] for place, cell in enumerate(formulas + others)})
    _, row, _ = csv.reader(io.StringIO(out))
    assert row[2:-2] == ["'" + cell for cell in formulas] + others


def test_text_in_and_parquet_out_gives_each_column_its_type(predict):
    cells = {
        "whole": (["7", " NA"], [7, None]),
        "key": ([str(2**63 - 1), "1"], [2**63 - 1, 1]),
        "decimal": (["1,5", "2"], [1.5, 2.0]),
        "postcode": (["01234", "56789"], ["01234", "56789"]),
        "telephone": (["+4412", "+3312"], ["+4412", "+3312"]),
        "long": ([str(2**64 + 1), "1"], [str(2**64 + 1), "1"]),
        "mixed": (["1", "one"], ["1", "one"]),
    }
    predict({name: given for name, (given, _) in cells.items()}, "--out", "out.parquet", delimiter=";")
    written = pyarrow.parquet.read_table(Path("out.parquet")).to_pydict()
    assert {name: written[name] for name in cells} == {name: kept for name, (_, kept) in cells.items()}
    assert written["a"] == [1, -1]
