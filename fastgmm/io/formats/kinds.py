"""Tells a file's format, and whether a folder is one table."""

import enum
import re
from pathlib import Path


class Format(enum.Enum):
    NPY = enum.auto()
    PARQUET = enum.auto()
    FCS = enum.auto()
    WORKBOOK = enum.auto()
    H5AD = enum.auto()
    TEXT = enum.auto()


BY_SUFFIX = {".npy": Format.NPY, ".parquet": Format.PARQUET, ".pq": Format.PARQUET, ".fcs": Format.FCS}
BY_SUFFIX |= {".h5ad": Format.H5AD}
BY_SUFFIX |= dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], Format.WORKBOOK)
_SIGNATURES = {Format.NPY: rb"\x93NUMPY", Format.PARQUET: rb"PAR1\x15", Format.FCS: rb"FCS\d\.\d {4}"}
SIGNATURE_BYTES = 10
# What Spark, Dask, Arrow and DuckDB call the parts of one table, or the folders of its partitions.
_PART = re.compile(r"(part[-.]\d+.*|data_\d+|[0-9a-f]{32}-\d+)\.parquet")
_PARTITION = re.compile(r"[^=]+=.*")
# Where each kind keeps its log, and what reads it.
_LOGGED_TABLES = {
    "a Delta Lake": ("_delta_log", "deltalake.DeltaTable(path).to_pyarrow_table()"),
    "a Hudi": (".hoodie", "Spark or the hudi package"),
    "an Iceberg": ("metadata/*.metadata.json", "PyIceberg"),
}


def format_of_bytes(first: bytes) -> Format:
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, first)), Format.TEXT)


def format_of(path: Path) -> Format:
    """By its suffix or else, as cytometers use many suffixes, by its first bytes."""
    if kind := BY_SUFFIX.get(path.suffix.lower()):
        return kind
    with path.open("rb") as file:
        return format_of_bytes(file.read(SIGNATURE_BYTES))


def _refuse_logged_table(folder: Path) -> None:
    """Such a table keeps the files of its deleted rows, and only its log tells which they are."""
    root = folder.resolve()
    while _PARTITION.fullmatch(root.name):
        root = root.parent
    roots = [root, root.parent] if root.name == "data" else [root]  # Iceberg's files lie beside its log.
    for kind, (log, reader) in _LOGGED_TABLES.items():
        if any(any(each.glob(log)) for each in roots):
            raise ValueError(
                f"{folder} holds {kind} table, whose files still hold the rows that were deleted or "
                f"replaced. Read it with {reader}, and pass that, or save it as one Parquet file"
            )


def is_one_table(folder: Path) -> bool:
    """Whether a folder holds the parts of a Parquet table, and not the samples of a study."""
    _refuse_logged_table(folder)
    entries = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "_"))]
    are_parts = all((_PARTITION if entry.is_dir() else _PART).fullmatch(entry.name) for entry in entries)
    return BY_SUFFIX.get(folder.suffix.lower()) is Format.PARQUET or (
        are_parts and any(folder.rglob("*.parquet"))
    )
