"""`File`: a path, with the options for reading it."""

import copy
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastgmm.data.reading import Extraction, Reading
from fastgmm.errors import check_choice, check_count, import_extra


def _names(value: str | Sequence[str]) -> list[str]:
    return [value] if isinstance(value, str) else list(map(str, value))


class File(os.PathLike[str]):
    """A file or a folder to pass as X, with options for reading it. A plain path is read with the defaults.

    It is read as the command line reads it, which needs the "cli" extra. An option that a format has no use
    for is ignored.

    Parameters
    ----------
    path : path
    columns : sequence of str, optional
        The features. By default, every column of numbers that is not an index, an identifier or a clock.
        If they are not those of a fit, its predictions take them in their place, in order.
    exclude : sequence of str, default ()
        Columns that are not features.
    delimiter, decimal : str, optional
        What separates the cells of a text file, and its decimal mark. By default they are worked out.
    header : int, optional
        The line that names the columns, from 1, or 0 if none does. By default it is worked out.
    encoding : str, default "utf-8"
        Of a text file, by any name that Python knows.
    comments : bool, optional
        Whether a line that begins with # is a comment. By default it is, unless most rows would be.
    drop_rows : sequence of int, default ()
        Rows to leave out: 1 is the first, and -1 the last.
    keep_last_row : bool, default False
        Keep it even if it looks like totals.
    sheet : str, optional
        Of a workbook. By default, the first that holds a number.
    layer, obsm : str, optional
        The matrix of an .h5ad file to take in place of its X.
    data_set : int, optional
        Of an FCS file that has several, from 1. By default, the first.
    spillover : bool or path, optional
        Whether to compensate an FCS file by its own matrix, as is done by default; or a CSV file of another
        matrix, with a column for each detector under its name. A fit keeps this and the three before it for
        later files.

    Examples
    --------
    >>> import pathlib, tempfile, fastgmm, pandas
    >>> X, _ = fastgmm.datasets.toy(500, rng=0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "rows.csv")
    ...     pandas.DataFrame(X, columns=["größe", "year"]).to_csv(path, encoding="cp1252")
    ...     fastgmm.sample(fastgmm.File(path, ["größe"], encoding="cp1252"), 2, rng=0).columns
    ('größe',)
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        columns: Sequence[str] | None = None,
        *,
        exclude: Sequence[str] = (),
        delimiter: str | None = None,
        decimal: str | None = None,
        header: int | None = None,
        encoding: str | None = None,
        comments: bool | None = None,
        drop_rows: Sequence[int] = (),
        keep_last_row: bool = False,
        sheet: str | None = None,
        layer: str | None = None,
        obsm: str | None = None,
        data_set: int | None = None,
        spillover: bool | str | os.PathLike[str] | None = None,
    ) -> None:
        if delimiter is not None and len(delimiter) != 1:
            raise ValueError(f"delimiter must be one character, not {delimiter!r}")
        if layer and obsm:
            raise ValueError("a layer and an obsm key each name the matrix; pass one")
        self.path = Path(path)
        self.columns = None if columns is None else _names(columns)
        self.exclude = _names(exclude)
        self.piped: Any = None  # The bytes of a pipe, which can be read only once.
        self.reading = Reading(
            delimiter=delimiter,
            decimal=decimal and check_choice("decimal", decimal, [".", ","]),
            header=header and check_count("header", header, 0),
            encoding=encoding,
            comments=comments,
            drop_rows=tuple(drop_rows),
            keep_last_row=keep_last_row,
            sheet=sheet,
        )
        self.extraction = Extraction(
            layer=layer,
            obsm=obsm,
            data_set=None if data_set is None else check_count("data_set", data_set),
            spillover=_as_spillover(spillover),
        )

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"File({str(self.path)!r})"


def _as_spillover(given: Any) -> bool | str | None:
    if given is None or isinstance(given, bool):
        return given
    import_extra("pyarrow", "cli")
    from fastgmm.io.spillover import keyword_of_file  # It needs Arrow, which is optional.

    return keyword_of_file(Path(given))


def as_file(path: str | os.PathLike[str]) -> File:
    return path if isinstance(path, File) else File(path)


def moved(file: File, path: Path) -> File:
    """Another file, to be read in the same way."""
    other = copy.copy(file)
    other.path = path
    return other
