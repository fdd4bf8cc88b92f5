"""Turns X, `by` and `errors` into a table whose rows know their sample and their errors."""

import os
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastgmm.advice import listed
from fastgmm.core.arrays import Array
from fastgmm.data.columnar import to_numpy
from fastgmm.data.levels import Level, Levels, as_level, joined_labels
from fastgmm.data.measurement import pack_errors
from fastgmm.data.reading import NO_CHOICES, Extraction
from fastgmm.data.table import JoinedTable, Table
from fastgmm.data.transform import Transform, apply_transform
from fastgmm.io.file import File, as_file, moved
from fastgmm.io.formats import BY_SUFFIX, Format, blaming, format_of, is_one_table, open_source, options_of
from fastgmm.io.inputs import as_table, column_names, from_file, is_file

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".gz")


def holds_samples(path: Path) -> bool:
    return path.is_dir() and not is_one_table(path)


def _is_sample(path: Path) -> bool:
    """Hidden files, and the locks that Excel leaves, are not."""
    if path.name.startswith((".", "~$")):
        return False
    if path.is_dir():
        return is_one_table(path)
    return path.is_file() and (path.suffix.lower() in _TEXT_SUFFIXES or format_of(path) is not Format.TEXT)


def _files_in(folder: File) -> list[File]:
    files = [moved(folder, path) for path in sorted(folder.path.iterdir()) if _is_sample(path)]
    if not files:
        suffixes = ", ".join([*_TEXT_SUFFIXES, *BY_SUFFIX])
        raise ValueError(f"the folder {folder} holds no file that ends in {suffixes}")
    return files


def _stem(path: Path) -> str:
    if path.suffix[1:].isdigit():  # Some cytometers number the tubes of one run in the suffix.
        return path.name
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def name_files(given: Sequence[File]) -> dict[str, File]:
    """Each file, and each in a folder, by its sample's name: its stem, after its folder's if stems clash."""
    files = [file for each in given for file in (_files_in(each) if holds_samples(each.path) else [each])]
    stems = [_stem(file.path) for file in files]
    clashes = max(Counter(stems).values()) > 1
    named: dict[str, File] = {}
    for stem, file in zip(stems, files, strict=True):
        name = f"{file.path.absolute().parent.name}-{stem}" if clashes else stem
        if name in named:
            raise ValueError(f"{named[name]} and {file} would both be the sample {name!r}")
        named[name] = file
    return named


def differences_in_columns(ours: Sequence[str], theirs: Sequence[str], first: object) -> str:
    """As the cause of an error, or empty. `theirs` are those of the `first` sample."""
    lacking = [name for name in theirs if name not in ours]
    extra = [name for name in ours if name not in theirs]
    differences = [
        f"{verb} {listed(map(repr, names))}" for verb, names in (("lacks", lacking), ("adds", extra)) if names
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
        return name_files([as_file(X)]) if holds_samples(Path(X)) else None
    if isinstance(X, list | tuple) and X and all(isinstance(each, str | os.PathLike) for each in X):
        return name_files(list(map(as_file, X))) if any(map(os.path.exists, X)) else None
    return None


def _features(
    X: Any, columns: Sequence[str] | None, n_features: int | None, excluded: Sequence[str], fitted: Extraction
) -> Table:
    """As `as_table`. By default the `excluded` columns are left out."""
    if excluded and not columns:
        if is_file(X):
            X = from_file(X, None, excluded, fitted)
        else:
            columns = [name for name in column_names(X) if name not in excluded] or None
    return as_table(X, columns, n_features, fitted)


def _joined(
    samples: Mapping[Any, Any],
    columns: Sequence[str] | None,
    n_features: int | None,
    excluded: Sequence[str],
    fitted: Extraction,
) -> Table:
    if not samples:
        raise ValueError("X has no samples")
    tables: dict[Level, Table] = {}
    for key, X in samples.items():
        level = as_level(key)
        if level is None or level in tables:
            raise ValueError(f"a sample of X has the name {key!r}, which is missing or repeated")
        with blaming(f"sample {level!r}"):
            is_table = is_file(X) or isinstance(X, Table) or bool(column_names(X))
            if not is_table and np.ndim(X) == 1:
                raise ValueError(
                    "it has one dimension; give it the shape (n, 1), or pass a frame if it is a column"
                )
            table = _features(X, columns, n_features, excluded, fitted)
            first_level, first = next(iter(tables.items()), (level, table))
            if table.columns != first.columns or table.n_features != first.n_features:
                named = table.columns and first.columns
                if named and (
                    cause := differences_in_columns(table.columns or (), named, f"sample {first_level!r}")
                ):
                    raise ValueError(cause)
                table = as_table(X, first.columns, first.n_features, fitted)
        tables[level] = table
    return JoinedTable(tables)


def labels_in_column(
    X: Any, name: str, option: str, fitted: Extraction, missing: Sequence[str] = ("",)
) -> Any:
    """Of one table or file. In a file the `missing` words are None."""
    _check_has_columns(X, [name], option)
    if not is_file(X):
        return X[name]
    with blaming(options_of(X)):
        source = open_source(X, fitted)
        from fastgmm.io.features import read_labels  # It needs Arrow, which is optional.

        return read_labels(source, name, missing)


def _check_has_columns(X: Any, names: Sequence[str], option: str) -> None:
    """A file's reader makes its own check."""
    if not is_file(X):
        for name in set(names) - set(column_names(X)):
            raise ValueError(f"{option} names {name!r}, but X has no column of that name")


def error_names(errors: Any) -> list[str]:
    names = [errors] if isinstance(errors, str) else errors
    is_names = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return list(names) if is_names else []


def _own_order(X: Any, columns: Sequence[str]) -> list[str]:
    """The features in the order that X has them, which need not be that of the fit."""
    orders = set()
    for each in (_samples_in(X) or {"": X}).values():
        own = as_table(each).columns if is_file(each) else column_names(each)
        has_all = own is not None and set(columns) <= set(own)
        orders.add(tuple(sorted(columns, key=list(own or ()).index) if has_all else columns))
    if len(orders) > 1:
        raise ValueError("the samples order their columns differently, so give errors as names or as a frame")
    return list(orders.pop())


def _error_labels(errors: Any) -> list[str]:
    """A frame's columns, or a Series' index."""
    is_series = getattr(errors, "ndim", None) == 1 and hasattr(errors, "keys")
    return list(map(str, errors.keys() if is_series else column_names(errors) or ()))


def _packed_errors(X: Any, errors: Any, table: Table, missing: Sequence[float]) -> Array:
    order = np.arange(table.n_features)
    if names := error_names(errors):
        if len(names) != table.n_features:
            raise ValueError(f"errors names {len(names)} columns, but there are {table.n_features} features")
        errors = as_study(X, None, None, names, fitted=table.provenance.extraction).per_row(np.transpose)
        errors = apply_transform(Transform(missing=missing), errors)
    elif table.columns and not np.isscalar(errors):
        own = _error_labels(errors)
        if sorted(own) != sorted(table.columns):
            own = _own_order(X, table.columns)
        order = np.array([own.index(name) for name in table.columns])
    return pack_errors(errors, table, order)


def _has_columns(X: Any, names: Sequence[str], fitted: Extraction) -> bool:
    """Whether X has them all; in a study, whether each of its samples has."""
    for each in (_samples_in(X) or {"": X}).values():
        if is_file(each) and options_of(each).path.suffix.lower() != ".npy":
            with blaming(options_of(each)):
                own: Container[str] = open_source(each, fitted).by_name
        else:
            own = column_names(each)
        if not all(name in own for name in names):
            return False
    return True


def as_in_fit(given: Any, fitted_names: Any, X: Any, fitted: Extraction) -> Any:
    """The option `by` or `errors` of a prediction. By default it names the fit's columns, if X has them."""
    if given is False:
        return None
    if given is None and fitted_names and _has_columns(X, error_names(fitted_names), fitted):
        return fitted_names
    return given


def as_study(
    X: Any,
    by: Any,
    errors: Any,
    columns: Sequence[str] | None = None,
    n_features: int | None = None,
    fitted: Extraction = NO_CHOICES,
    missing: Sequence[float] = (),
) -> Table:
    """As `as_table`, with the levels that `by` gives, or that X has by being several tables or files.

    `missing` are the numbers that stand for a missing cell in columns of errors.
    """
    excluded = error_names(errors)
    if isinstance(X, str | os.PathLike) and Path(X).is_fifo():
        X = as_file(X)  # That keeps the bytes for `by` and `errors`.
    if (samples := _samples_in(X)) is not None:
        if by is not None and not isinstance(by, str):
            raise ValueError("each table or file of X is a sample already, so leave out by, or name a column")
        for each in samples.values():
            _check_has_columns(each, excluded, "errors")
        table = _joined(samples, columns, n_features, [*excluded, by] if by else excluded, fitted)
        if by:
            parts = [to_numpy(labels_in_column(each, by, "by", fitted)) for each in samples.values()]
            table = table.with_levels(Levels.of(joined_labels(parts), table.n_rows, f"column {by!r}"))
    else:
        _check_has_columns(X, excluded, "errors")
        if isinstance(by, str):
            _check_has_columns(X, [by], "by")
            table = _features(X, columns, n_features, [*excluded, by], fitted)
            samples = labels_in_column(X, by, "by", fitted)
            table = table.with_levels(Levels.of(samples, table.n_rows, f"column {by!r}", table.first_row))
        else:
            table = _features(X, columns, n_features, excluded, fitted)
            table = table if by is None else table.with_levels(Levels.of(by, table.n_rows))
    if isinstance(by, str) or excluded:
        table.preparation = {"by": by if isinstance(by, str) else None, "errors": excluded or None}
    return table if errors is None else table.with_errors(_packed_errors(X, errors, table, missing))
