"""Turns X and `by` into a table whose rows know their sample."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastgmm.data.levels import Level, Levels, as_level
from fastgmm.data.table import JoinedTable, Table
from fastgmm.errors import import_extra
from fastgmm.io.formats import blaming, open_source
from fastgmm.io.inputs import as_table, column_names
from fastgmm.io.parquet import ParquetTable

# A folder's other files are not samples.
_DATA_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".fcs", ".npy", ".parquet", ".pq")


def _files_in(folder: Path) -> list[Path]:
    files = [
        path
        for path in sorted(folder.iterdir())
        if path.is_file() and path.suffix.lower() in _DATA_SUFFIXES and not path.name.startswith(".")
    ]
    if not files:
        raise ValueError(f"the folder {folder} holds no file that ends in {', '.join(_DATA_SUFFIXES)}")
    return files


def name_files(paths: Sequence[Path]) -> dict[str, Path]:
    """Each file, and each in a folder, by its sample's name: its stem, after its folder's if stems clash."""
    files = [file for path in paths for file in (_files_in(path) if path.is_dir() else [path])]
    stems = [Path(file.stem).stem if file.suffix.lower() == ".gz" else file.stem for file in files]
    clashes = max(Counter(stems).values()) > 1
    named: dict[str, Path] = {}
    for stem, file in zip(stems, files, strict=True):
        name = f"{file.absolute().parent.name}-{stem}" if clashes else stem
        if name in named:
            raise ValueError(f"{named[name]} and {file} would both be the sample {name!r}")
        named[name] = file
    return named


def differences_in_columns(ours: Sequence[str], theirs: Sequence[str], first: object) -> str:
    """As the cause of an error, or empty. `theirs` are those of the `first` sample."""
    lacking = [name for name in theirs if name not in ours]
    extra = [name for name in ours if name not in theirs]
    differences = [
        f"{verb} {', '.join(map(repr, names)):.200}"
        for verb, names in (("lacks", lacking), ("adds", extra))
        if names
    ]
    return (
        f"its columns of numbers are not those of {first}: it {' and '.join(differences)}"
        if differences
        else ""
    )


def _samples_in(X: Any) -> Mapping[Any, Any] | None:
    """If X is several tables or files, each under its sample's name."""
    if isinstance(X, Mapping):
        return X
    if isinstance(X, str | os.PathLike):
        return name_files([Path(X)]) if os.path.isdir(X) else None
    if isinstance(X, list | tuple) and X and all(isinstance(each, str | os.PathLike) for each in X):
        return name_files(list(map(Path, X))) if any(map(os.path.exists, X)) else None
    return None


def _joined(samples: Mapping[Any, Any], columns: Sequence[str] | None, n_features: int | None) -> Table:
    if not samples:
        raise ValueError("X has no samples")
    tables: dict[Level, Table] = {}
    for key, X in samples.items():
        level = as_level(key)
        if level is None or level in tables:
            raise ValueError(f"a sample of X has the name {key!r}, which is missing or repeated")
        with blaming(f"sample {level!r}"):
            is_table = isinstance(X, str | os.PathLike | Table) or bool(column_names(X))
            if not is_table and np.ndim(X) == 1:
                raise ValueError(
                    "it has one dimension; give it the shape (n, 1), or pass a frame if it is a column"
                )
            table = as_table(X, columns, n_features)
            first_level, first = next(iter(tables.items()), (level, table))
            if table.columns != first.columns or table.n_features != first.n_features:
                named = table.columns and first.columns
                if named and (
                    cause := differences_in_columns(table.columns or (), named, f"sample {first_level!r}")
                ):
                    raise ValueError(cause)
                table = as_table(X, first.columns, first.n_features)
        tables[level] = table
    return JoinedTable(tables)


def _with_column(X: Any, name: str, columns: Sequence[str] | None, n_features: int | None) -> Table:
    if isinstance(X, str | os.PathLike | ParquetTable):
        import_extra("pyarrow", "cli")
        from fastgmm.io.features import read_file, read_labels  # They need Arrow, which is optional.

        path = X.path if isinstance(X, ParquetTable) else Path(X)
        if isinstance(X, ParquetTable):
            columns = columns or [column for column in X.columns or () if column != name]
        table = as_table(read_file(path, columns, [name]), None, n_features)
        with blaming(path):
            labels = read_labels(open_source(path), name)
            return table.with_levels(Levels.of(labels, table.n_rows, f"column {name!r}", table.first_row))
    names = column_names(X)
    if name not in names:
        raise ValueError(f"by is {name!r}, but X has no column of that name")
    table = as_table(X, columns or [column for column in names if column != name], n_features)
    return table.with_levels(Levels.of(X[name], table.n_rows, f"column {name!r}"))


def as_study(X: Any, by: Any, columns: Sequence[str] | None = None, n_features: int | None = None) -> Table:
    """As `as_table`, with the levels that `by` gives, or that X has by being several tables or files."""
    if (samples := _samples_in(X)) is not None:
        if by is not None:
            raise ValueError("each table or file of X is a sample already, so leave out by")
        return _joined(samples, columns, n_features)
    if isinstance(by, str):
        return _with_column(X, by, columns, n_features)
    table = as_table(X, columns, n_features)
    return table if by is None else table.with_levels(Levels.of(by, table.n_rows))
