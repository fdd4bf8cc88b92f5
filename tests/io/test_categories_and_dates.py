"""Columns of categories and dates, as features of `cluster`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm.io.input import Input
from tests.support import agreement

RNG = np.random.default_rng(0)
LABELS = RNG.integers(2, size=400)
DAYS = 19_000 + 300 * LABELS + RNG.integers(60, size=400)
FRAME = pd.DataFrame(
    {
        "x": RNG.normal(size=400).round(3),
        "plan": np.where(LABELS == 1, "pro", RNG.choice(["free", "trial"], 400, p=[0.7, 0.3])),
        "joined": pd.to_datetime(DAYS, unit="D"),
    }
)
COLUMNS = ("x", "plan=free", "plan=trial", "joined (days)")
NUMBERS = np.c_[FRAME["x"], FRAME["plan"] == "free", FRAME["plan"] == "trial", DAYS]


def coded(X):
    table = Input(X).coded_table(None, None, ())
    return table.columns, table.per_row(np.transpose)


@pytest.fixture(scope="module")
def clusters():
    return fastgmm.cluster(FRAME, rng=0)


@pytest.mark.parametrize(
    "X",
    [
        FRAME,
        FRAME.astype({"plan": "category"}),
        FRAME.assign(joined=FRAME["joined"].dt.date),
        FRAME.assign(joined=FRAME["joined"].dt.tz_localize("UTC")),
        FRAME.assign(joined=FRAME["joined"].dt.strftime("%Y-%m-%d")),
        FRAME.assign(joined=FRAME["joined"].dt.strftime("%Y%m%d").astype(int)),
        pl.from_pandas(FRAME),
        pa.Table.from_pandas(FRAME),
    ],
)
def test_every_way_to_hold_them_gives_the_same_numbers(X):
    columns, numbers = coded(X)
    assert columns == COLUMNS
    assert_array_equal(numbers, NUMBERS)


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y%m%d", "parquet"])
def test_a_file_s_are_used_when_named_and_its_note_says_so(form, tmp_path):
    path = tmp_path / ("in.parquet" if form == "parquet" else "in.csv")
    FRAME.to_parquet(path) if form == "parquet" else FRAME.to_csv(path, index=False, date_format=form)
    with pytest.warns(fastgmm.DataWarning, match="'plan'.*'joined'.*categories and dates that are named"):
        assert coded(path)[0] == ("x",)
    columns, numbers = coded(fastgmm.File(path, columns=list(FRAME)))
    assert columns == COLUMNS
    assert_array_equal(numbers, NUMBERS)


def test_they_shape_the_clusters_and_are_kept_with_the_fit(clusters, tmp_path):
    assert agreement(clusters, FRAME, LABELS) == 1
    labels = clusters.predict(FRAME)
    assert_allclose(clusters.means.mean(), pd.DataFrame(NUMBERS).groupby(labels).mean(), atol=0.05, rtol=1e-4)
    clusters.save(tmp_path / "fit")
    FRAME.to_csv(tmp_path / "in.csv", index=False)
    for loaded in (fastgmm.load(tmp_path / "fit"), pickle.loads(pickle.dumps(clusters))):
        assert_array_equal(loaded.predict(FRAME[LABELS == 0][["joined", "plan", "x"]]), labels[LABELS == 0])
        assert_array_equal(loaded.predict(tmp_path / "in.csv"), labels)


def test_a_new_category_is_missing_and_a_bad_date_is_named(clusters):
    assert_array_equal(*(clusters.predict_proba(FRAME.assign(plan=plan)) for plan in ("gold", None)))
    with pytest.raises(ValueError, match="column 'joined' holds 'soon', which is not a date"):
        clusters.predict(FRAME.assign(joined="soon"))


def test_identifiers_and_ambiguous_dates_are_left_out_of_a_frame():
    extra = {"email": [f"user{row}@example.org" for row in range(400)], "seen": "01/02/2024"}
    with pytest.warns(fastgmm.DataWarning, match=r"'email' \(identifier\), 'seen' \(dates that are not"):
        assert coded(FRAME.assign(**extra))[0] == COLUMNS


def test_rare_categories_share_a_flag():
    columns, numbers = coded(pd.DataFrame({"town": [f"t{row % 40:02}" for row in range(400)]}))
    assert (len(columns), columns[-1], numbers[:, -1].sum()) == (11, "town=(other)", 290)


def test_a_word_among_numbers_is_still_an_error_and_sample_takes_no_categories():
    with pytest.raises(ValueError, match="row 3, column 'x' holds 'oops'"):
        coded(FRAME.assign(x=FRAME["x"].astype(object).mask(FRAME.index == 3, "oops")))
    with pytest.raises(ValueError, match="column 'plan' holds"):
        fastgmm.sample(FRAME, 2)
