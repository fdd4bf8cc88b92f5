"""One table or file of X. A file is opened once, however many of its columns have roles."""

import functools
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.codings import Coding, coded_names
from fastgmm.data.reading import NO_CHOICES, Extraction
from fastgmm.data.table import Table
from fastgmm.errors import blaming, import_extra
from fastgmm.io.file import File, as_file
from fastgmm.io.in_memory import column_names, from_memory, learn_codings
from fastgmm.io.source import Source


def _is_anndata(X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get("anndata"), "AnnData", ()))


class Part(ABC):
    """The choices of an earlier fit, in `fitted`, hold wherever it has none of its own."""

    def __init__(self, X: Any, fitted: Extraction = NO_CHOICES) -> None:
        self.X = X
        self._fitted = fitted

    @property
    @abstractmethod
    def names(self) -> Container[str]:
        """Those of all its columns, if they have any."""

    @abstractmethod
    def own_order(self) -> Sequence[str]:
        """The names of the columns that may be features, as it orders them."""

    @abstractmethod
    def labels(self, name: str, option: str, missing: Sequence[str] = ("",)) -> Any:
        """The column that an option names. In a file the `missing` words are None."""

    @abstractmethod
    def learn_codings(self, excluded: Sequence[str]) -> dict[str, Coding | str]:
        """For each would-be feature that holds categories or dates: a coding, or why it is left out."""

    def check_has(self, names: Sequence[str], option: str) -> None:  # noqa: B027
        """Refuse an option that names a column which it lacks, unless reading will do so."""

    @abstractmethod
    def _read(self, columns: Sequence[str] | None, n_features: int | None, excluded: Sequence[str]) -> Table:
        """As `features`, unchecked."""

    def features(
        self, columns: Sequence[str] | None, n_features: int | None = None, excluded: Sequence[str] = ()
    ) -> Table:
        """These `columns`, or by default all but the `excluded`."""
        table = self._read(columns, n_features, excluded)
        table.provenance.extraction.check_widths(self._fitted)
        if n_features is not None and table.n_features != n_features:
            hint = "; a single row needs the shape (1, n)" if table.n_features == 1 else ""
            raise ValueError(f"X has {table.n_features} columns, but the model has {n_features}{hint}")
        return table

    def numbers(self, names: Sequence[str]) -> Array:
        """The columns that an option names, shaped (rows, columns)."""
        return self.features(names).per_row(np.transpose)


class MemoryPart(Part):
    """An array, a frame, an Arrow table or one of Dask's."""

    @property
    def names(self) -> list[str]:
        return column_names(self.X)

    def own_order(self) -> list[str]:
        return self.names

    def labels(self, name: str, option: str, missing: Sequence[str] = ("",)) -> Any:
        self.check_has([name], option)
        is_numbered = hasattr(self.X, "iloc") and name not in self.X.columns
        return self.X.iloc[:, self.names.index(name)] if is_numbered else self.X[name]

    def check_has(self, names: Sequence[str], option: str) -> None:
        for name in set(names) - set(self.names):
            raise ValueError(f"{option} names {name!r}, but X has no column of that name")

    def _read(self, columns: Sequence[str] | None, n_features: int | None, excluded: Sequence[str]) -> Table:
        if excluded and not columns:
            columns = [name for name in self.names if name not in excluded] or None
        return from_memory(self.X, columns, n_features, self._fitted.codings)

    def learn_codings(self, excluded: Sequence[str]) -> dict[str, Coding | str]:
        return learn_codings(self.X, [name for name in self.names if name not in excluded])


class FilePart(Part):
    """A path, a `File` or AnnData. What needs Arrow, which is optional, is imported as it is used."""

    def __init__(self, X: Any, fitted: Extraction = NO_CHOICES) -> None:
        super().__init__(X, fitted)
        # AnnData has the default options, under a name for errors to use.
        self.file = File("AnnData") if _is_anndata(X) else as_file(X)

    @functools.cached_property
    def source(self) -> Source:
        import_extra("pyarrow", "cli")
        from fastgmm.io.coded import with_codings
        from fastgmm.io.formats import annotated, opening

        file = self.file
        with blaming(file):
            if _is_anndata(self.X):
                return with_codings(annotated.open_anndata(self.X, self._fitted), self._fitted.codings)
            file.piped = opening.piped_bytes(file.path) if file.piped is None else file.piped
            extraction = file.extraction.after(self._fitted)
            source = opening.open_path(file.path, file.piped, file.reading, extraction)
            return with_codings(source, self._fitted.codings)

    def learn_codings(self, excluded: Sequence[str]) -> dict[str, Coding | str]:
        if not self.file.columns or self._is_npy:
            return {}
        source = self.source
        from fastgmm.io.coded import learn_file_codings

        with blaming(self.file):
            return dict(learn_file_codings(source, self.file.columns))

    @property
    def _is_npy(self) -> bool:
        return self.file.path.suffix.lower() == ".npy"

    @property
    def names(self) -> Container[str]:
        return () if self._is_npy else self.source.by_name

    def own_order(self) -> Sequence[str]:
        return self.features(None).columns or ()

    def labels(self, name: str, option: str, missing: Sequence[str] = ("",)) -> Any:
        source = self.source
        from fastgmm.io.features import read_labels

        with blaming(self.file):
            return read_labels(source, name, missing)

    def numbers(self, names: Sequence[str]) -> Array:
        source = self.source
        from fastgmm.io.features import read_numbers

        with blaming(self.file):
            return read_numbers(source, names)

    def _read(self, columns: Sequence[str] | None, n_features: int | None, excluded: Sequence[str]) -> Table:
        file = self.file
        if isinstance(self.X, str) and not file.path.exists() and not file.path.suffix:
            raise ValueError(f"X is the text {self.X!r:.60}, which is not the path of a file")
        if self._is_npy and not isinstance(self.X, File) and (columns or not excluded):
            return self._read_array(columns)
        source = self.source
        from fastgmm.io.columns import choose_columns, split_names
        from fastgmm.io.features import read_and_tell

        stands_in = n_features and file.columns and not set(columns or ()) <= set(file.columns)
        if columns and source.named:
            columns = file.columns if stands_in else columns
            excluded = ()
        else:
            columns = file.columns
            excluded = [*file.exclude, *source.among_features(excluded)]
        with blaming(file):
            columns = columns and coded_names(split_names(columns, source.by_name), self._fitted.codings)
            choice = choose_columns(source, columns, excluded, check_totals=not file.reading.keep_last_row)
            return read_and_tell(source, choice, file)

    def _read_array(self, columns: Sequence[str] | None) -> Table:
        """It needs no extra, and is taken whole, as it would be in memory."""
        try:
            return from_memory(np.lib.format.open_memmap(self.file.path, "r"), columns, None)
        except ValueError as error:
            raise ValueError(f"{self.file}: {error}") from None


def open_part(X: Any, fitted: Extraction = NO_CHOICES) -> Part:
    is_file = isinstance(X, str | os.PathLike) or _is_anndata(X)
    return FilePart(X, fitted) if is_file else MemoryPart(X, fitted)
