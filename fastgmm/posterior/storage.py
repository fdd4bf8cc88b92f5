"""The file format: an uncompressed .npz of a JSON header and arrays of numbers. See docs/storage.md."""

import dataclasses
import json
import math
import os
import zipfile
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.io.writing import PathLike, remove_partials, replacing
from fastgmm.model.components import component_type_named
from fastgmm.model.family import Family
from fastgmm.posterior import migration
from fastgmm.posterior.draws import ARRAY_NAMES, OPTIONAL_NAMES, Draws, shapes_of_one_draw
from fastgmm.posterior.run import Run

VERSION = 3


@dataclass(frozen=True)
class Stored:
    covariance: str
    run: Run
    aligned: Draws | None  # A checkpoint has none.
    whole: Draws | None  # As they were drawn. Left out if `aligned` holds them all.
    # What a checkpoint adds.
    resume: dict[str, Any] | None = None
    state: dict[str, Array] = field(default_factory=dict)
    version: int = VERSION  # Of the file that it was read from.
    clustering: dict[str, Any] | None = None  # The hierarchy and the groups, if a `Clustering` was saved.


def write(file: BinaryIO, stored: Stored) -> None:
    header = {
        "format": "fastgmm",
        "version": VERSION,
        "covariance": stored.covariance,
        "run": dataclasses.asdict(stored.run),
        "resume": stored.resume,
        "clustering": stored.clustering,
    }
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for group, draws in (("aligned", stored.aligned), ("whole", stored.whole)):
        if draws is not None:
            names = [name for name in ARRAY_NAMES if name not in OPTIONAL_NAMES or getattr(draws, name).any()]
            arrays |= {f"{group}/{name}": getattr(draws, name) for name in names}
    arrays |= {f"state/{name}": array for name, array in stored.state.items()}
    np.savez(file, **arrays)


def save(path: PathLike | BinaryIO, stored: Stored) -> None:
    """To an open file, or in place of the file at a path."""
    if isinstance(path, str | os.PathLike):
        remove_partials(path)
        with replacing(path) as file:
            write(file, stored)
    else:
        write(path, stored)


def _array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        # NumPy allocates what the header claims before it reads any of it.
        is_short = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(member)
        if member.tell() + math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size:
            raise ValueError(f"the size of {name} does not match its shape")
        member.seek(0)
        array = np.lib.format.read_array(member, allow_pickle=False)
        member.read(1)  # The checksum is tested at the member's end.
        return array


def _draws(arrays: dict[str, Array], family: Family, levels: int) -> Draws:
    """Kernels do not check their indices, so the shapes must agree."""
    floats = {name: np.ascontiguousarray(array, np.float64) for name, array in arrays.items()}
    if not floats["sizes"].size:  # A checkpoint with no draws yet has left out its empty arrays.
        floats["level_weights"] = np.empty((*floats["weights"].shape, levels))
    draws = Draws.of_named(floats, family.tied)
    chains, length, components, features = draws.means.shape
    expected = [
        (chains, length, *shape) for shape in shapes_of_one_draw(family, components, features, levels)
    ]
    if [array.shape for array in draws.arrays] != expected:
        raise ValueError("its arrays differ in shape")
    return draws


def _contents(archive: zipfile.ZipFile, header: dict[str, Any]) -> Stored:
    groups: dict[str, dict[str, Array]] = {}
    for name in archive.namelist():
        group, _, member = name.removesuffix(".npy").partition("/")
        groups.setdefault(group, {})[member] = _array(archive, name)
    header = migration.upgraded(header)
    family = component_type_named(header["covariance"]).family
    run = Run.of_fields(header["run"])
    return Stored(
        covariance=header["covariance"],
        run=run,
        aligned=_draws(groups["aligned"], family, len(run.levels)) if "aligned" in groups else None,
        whole=_draws(groups["whole"], family, len(run.levels)) if "whole" in groups else None,
        resume=header["resume"],
        state=groups.get("state", {}),
        version=header["version"],
        clustering=header.get("clustering"),
    )


def read_open(file: BinaryIO, name: object) -> Stored:
    """`name` is what errors call the file."""
    zipped = file.read(2) == b"PK"
    header = {}
    try:
        with zipfile.ZipFile(file) as archive:
            if "header.npy" in archive.namelist():
                header = json.loads(_array(archive, "header.npy").tobytes())
            if header.get("format") == "fastgmm" and header["version"] <= VERSION:
                return _contents(archive, header)
    except MemoryError:
        raise
    except Exception as error:  # Damage can raise nearly anything.
        if zipped:
            raise ValueError(f"{name} is truncated or damaged: {error}") from error
    if header.get("format") != "fastgmm":
        raise ValueError(f"{name} is not a file that fastgmm saved")
    raise ValueError(f"{name} has format version {header['version']}, newer than {VERSION}; upgrade fastgmm")


def read(path: PathLike) -> Stored:
    with open(path, "rb") as file:
        return read_open(file, path)
