"""Comments, titles, aligned columns and encodings, and that no row comes or goes without a word."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastgmm
from fastgmm.io.formats.text_lines import split_comments
from tests.support import blobs, cells_of, table_of

X = np.round(blobs(40)[0], 2)
FRAME = pd.DataFrame(X, columns=["a", "b"])
LINES = [f"{a},{b}\n" for a, b in X]
ROWS = "".join(LINES)


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "in.txt").write_bytes(text.encode(encoding))
        return tmp_path / "in.txt"

    return save


def numpy_text(**options):
    np.savetxt(text := io.StringIO(), X, **options)
    return text.getvalue()


SAME = {
    "aligned": FRAME.to_string(index=False),
    "aligned, with an index": FRAME.to_string(),
    "aligned, with quotes": '"a"    "b"\n' + numpy_text(fmt="%8.2f"),
    "numpy's header": numpy_text(header="made today\na b"),
    "numpy's header, with commas": numpy_text(header="a,b", delimiter=","),
    "many comments": '# one, "two\n' * 2000 + "a,b\n" + ROWS,
    "a comment like a header": "# x,y\na,b\n" + ROWS,
    "a mark as a name": "#,a,b\n" + "".join(f"{row},{line}" for row, line in enumerate(LINES)),
    "row names": "a b\n" + "".join(f"r{row} {a} {b}\n" for row, (a, b) in enumerate(X)),
    "a title with a comma": "Survey of owls, final\na,b\n" + ROWS,
    "a title set apart": "Survey,final\n\na,b\n" + ROWS,
}


@pytest.mark.parametrize("variant", SAME)
def test_it_gives_the_clean_table(saved, variant):
    path = saved(SAME[variant])
    assert_array_equal(cells_of(fastgmm.File(path, ["a", "b"])), X)


@pytest.mark.parametrize("row", [3, 35])
def test_two_spaces_are_an_empty_cell_where_no_others_pad(saved, row):
    frame = FRAME.assign(c=X[:, 0] + 1)
    frame.loc[row, "b"] = np.nan
    path = saved(frame.to_csv(sep=" ", index=False))
    assert_array_equal(cells_of(fastgmm.File(path, delimiter=" ")), frame)


def test_a_short_header_is_refused_unless_the_first_column_names_the_rows(saved):
    with pytest.raises(ValueError, match="the header on line 1 has 2 cells, but rows have 3"):
        cells_of(saved("a,b\n" + ROWS.replace("\n", ",0\n")))


@pytest.mark.parametrize("order", [["a", "street", "b"], ["a", "b", "street"]])
@pytest.mark.parametrize("every", [1, 9])
def test_a_mark_after_a_house_s_number_is_no_comment(saved, order, every):
    streets = ["Elm Road" if row % every else f"{row} # Main St" for row in range(40)]
    path = saved(FRAME.assign(street=streets)[order].to_csv(index=False))
    with pytest.warns(
        fastgmm.DataWarning, match="left out the columns 'street' .not numbers.; `cluster` can use"
    ):
        assert_array_equal(cells_of(path), X)


def test_it_asks_before_it_takes_most_rows_for_comments(saved):
    path = saved(
        "colour,a,b\n" + "".join(f"{'#ff0' if row > 1 else 'red'},{x}" for row, x in enumerate(LINES))
    )
    with pytest.raises(ValueError, match="38 lines that begin with # look like rows, and only 2 others"):
        cells_of(path)
    with pytest.warns(fastgmm.DataWarning, match="left out 38 lines"):
        assert len(cells_of(fastgmm.File(path, ["a", "b"], comments=True))) == 2


def test_a_header_in_a_comment_also_answers_to_its_first_cell_as_written(saved):
    assert table_of(saved(SAME["numpy's header, with commas"]), columns=["# a", "b"]).n_features == 2


def test_rows_that_are_commented_out_are_counted(saved):
    lines = [f"owl,{line}" for line in LINES]
    path = saved("".join(["name,a,b\n", *lines[:9], "#owl,1,2\n", "  # a note\n", *lines[9:], "# The end"]))
    with pytest.warns(fastgmm.DataWarning, match="left out 3 lines among the rows.*comments=False"):
        assert_array_equal(cells_of(fastgmm.File(path, ["a", "b"])), X)
    path = saved("".join(["name,a,b\n", "#owl,1,2\n", *lines]))
    assert len(cells_of(fastgmm.File(path, ["a", "b"], comments=False))) == 41


@pytest.mark.parametrize("first", ["#ff0000", '"#1"', "#N/A", '"two\n# lines"', "flat 5 # 3"])
def test_a_mark_in_a_cell_is_no_comment(saved, first):
    others = first if first == "#ff0000" else "owl"
    text = "".join(
        ["name,a,b\n", *(f"{others if row % 9 else first},{line}" for row, line in enumerate(LINES))]
    )
    assert_array_equal(cells_of(fastgmm.File(saved(text), ["a", "b"])), X)


@given(st.lists(st.lists(st.text('#a1 ,"\n', max_size=5), min_size=2, max_size=2), max_size=5))
def test_quoted_cells_hold_no_comment(rows):
    text = pd.DataFrame(rows).to_csv(index=False, quoting=1)
    assert "".join(line for line, _ in split_comments(io.StringIO(text))) == text


def test_leading_rows_with_nothing_but_a_name_are_rows(saved):
    path = saved("owl,,\nhen,,\n" + "".join(f"jay,{line}" for line in LINES))
    assert_array_equal(cells_of(fastgmm.File(path, ["x1", "x2"])), np.r_[np.full((2, 2), np.nan), X])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n,\n" + ROWS + " ,\n\n", "left out 2 rows whose cells are all empty"),
        ("a\n" + "\n".join(map(str, X[:, 0])).replace("\n", "\n\n", 3), "left out 3 rows whose cells"),
        ("Owls\n" + ROWS, "left out 1 line above the first row, from 'Owls'"),
        ("a,b\n" + ROWS.replace("\n", "  # odd, see notes\n", 3), "the comments that end 3 rows"),
        ("#1.5,2\n" + ROWS, "left out 1 line among the rows"),
    ],
    ids=["empty cells", "empty lines of one column", "no header", "comments after rows", "a first row"],
)
def test_what_is_left_out_is_counted(saved, text, message):
    with pytest.warns(fastgmm.DataWarning, match=message):
        assert_array_equal(cells_of(saved(text))[:, 0], X[:, 0])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(run, saved, encoding):
    path = saved("größe,b\n" + ROWS, encoding)
    assert "--encoding" in run("fit", path, fails=True)
    assert "unknown encoding" in run("fit", path, "--encoding", "runic", fails=True)
    assert "Using: größe, b" in run("fit", path, "-k", 1, "--encoding", encoding)
    assert_array_equal(cells_of(fastgmm.File(path, encoding=encoding)), X)


def test_a_large_file_is_tidied_in_scratch_space(saved, monkeypatch):
    monkeypatch.setattr("fastgmm.io.formats.buffers._MOST_IN_MEMORY", 100)
    assert_array_equal(cells_of(saved(SAME["aligned"])), X)
