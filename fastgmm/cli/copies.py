"""Writes results back where they came from: into a copy of an FCS or an .h5ad file."""

import array
import json
import shutil
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fastgmm.cli.reading import OpenFile
from fastgmm.cli.rows import Labeller
from fastgmm.core.arrays import Array
from fastgmm.errors import blaming, import_extra
from fastgmm.io.formats.kinds import Format, format_of
from fastgmm.io.source import unused_name

FORMATS = {"fcs": Format.FCS, "h5ad": Format.H5AD}


def check_can_copy(file: OpenFile, kind: str, drops_rows: bool) -> None:
    """Before any work is done."""
    if not file.path.is_file() or format_of(file.path) is not FORMATS[kind]:
        raise ValueError(f"--format {kind} adds to a copy of each file, but {file.path} is no .{kind} file")
    if drops_rows:
        raise ValueError(f"--format {kind} copies every row, so it cannot go with --drop-rows")
    if kind == "fcs":
        from fastgmm.io.formats.fcs import as_floats

        with blaming(file.path):
            as_floats(file.path, file.source.extraction)


def _write_fcs(file: OpenFile, columns: dict[str, Array], names: list[str] | None, out: BinaryIO) -> None:
    from fastgmm.io.formats.fcs import as_floats

    events, channels, stains, keywords = as_floats(file.path, file.source.extraction)
    for name, column in columns.items():
        channels.append(unused_name(name.replace(",", " "), channels))  # The standard forbids commas there.
        stains.append("")
        keywords[f"p{len(channels)}r"] = str(max(int(np.ceil(column.max())), 0) + 1)
    if names is not None:
        keywords["fastgmm_clusters"] = json.dumps(names)
    events = np.column_stack([events, *(column.astype(np.float32) for column in columns.values())])
    import_extra("flowio", "cli").create_fcs(
        out, array.array("f", events.tobytes()), channels, stains, keywords
    )


def _write_h5ad(path: Path, columns: dict[str, Array], names: list[str], out: BinaryIO) -> None:
    """Only `obs` is read and written, so the rest stays as it is, however large."""
    elements = import_extra("anndata.io", "anndata")
    with path.open("rb") as original:
        shutil.copyfileobj(original, out)
    out.flush()
    with import_extra("h5py", "anndata").File(out.name, "r+") as copy:
        obs = elements.read_elem(copy["obs"])
        categories = import_extra("pandas", "anndata").Categorical.from_codes(columns["cluster"], names)
        for name, column in (columns | {"cluster": categories}).items():
            obs[unused_name(name, obs.columns)] = column
        # Text of pandas's own type was there already, if at all.
        with import_extra("anndata", "anndata").settings.override(allow_write_nullable_strings=True):
            elements.write_elem(copy, "obs", obs)


def write_copy(file: OpenFile, kind: str, labeller: Labeller, rows: slice, out: BinaryIO) -> None:
    """`rows` are the file's, in the labeller's table. A cluster goes by its place among the names."""
    grouping = labeller.rows.grouping
    columns = labeller.columns(rows) | {"cluster": labeller.rows.labels_of(rows)}
    if kind == "h5ad":
        _write_h5ad(file.path, columns, list(map(str, grouping.keys)), out)
    else:
        _write_fcs(file, columns, grouping.names and list(grouping.names), out)
