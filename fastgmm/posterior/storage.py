"""The file format: an uncompressed .npz of a JSON header and arrays of numbers. See docs/storage.md."""

import dataclasses
import json
import zipfile
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fastgmm.data.background import Background
from fastgmm.data.relations import Relation
from fastgmm.data.ties import Ties
from fastgmm.data.transform import Transform
from fastgmm.files import PathLike
from fastgmm.kernels.layout import Array
from fastgmm.model.family import Family, family_named
from fastgmm.posterior.run import Run, StartReport
from fastgmm.posterior.trace import Draws

VERSION = 2


class Stored(NamedTuple):
    family: Family
    run: Run
    aligned: Draws | None
    whole: Draws | None  # As they were drawn. Left out if `aligned` holds them all.
    # What a checkpoint adds.
    resume: dict[str, Any] | None = None
    state: dict[str, Array] | None = None
    version: int = VERSION  # Of the file that it was read from.


def write(file: BinaryIO, stored: Stored) -> None:
    header = {
        "format": "fastgmm",
        "version": VERSION,
        "covariance": stored.family.name,
        "run": dataclasses.asdict(stored.run),
        "resume": stored.resume,
    }
    arrays: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)}
    for group in ("aligned", "whole", "state"):
        members = getattr(stored, group) or {}
        named = members._asdict() if isinstance(members, Draws) else members
        arrays |= {f"{group}/{name}": array for name, array in named.items()}
    np.savez(file, **arrays)


def _array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
        member.read(1)  # The checksum is tested at the member's end.
        return array


def _draws(arrays: dict[str, Array], family: Family) -> Draws:
    """Kernels do not check their indices, so the shapes must agree."""
    draws = Draws(**{name: np.ascontiguousarray(array, np.float64) for name, array in arrays.items()})
    chains, length, components, features = draws.means.shape
    shapes = [
        (components,),
        (components, features),
        family.block_shape(components, features),
        (components,),
        (),
        (),
    ]
    if [part.shape for part in draws] != [(chains, length, *shape) for shape in shapes]:
        raise ValueError("its arrays differ in shape")
    return draws


def _from_version_1(header: dict[str, Any]) -> None:
    """Only the command line had transforms then, and it kept them among its own notes."""
    preparation = header["run"]["preparation"]
    preparation.pop("description", None)
    steps = preparation.pop("steps", {})
    function = steps.pop("transform", None)
    header["run"]["transform"] = {"function": function, **steps}


def _run(fields: dict[str, Any]) -> Run:
    """JSON has neither tuples nor classes."""
    start = StartReport(**fields.get("start", {}))
    next_door = tuple((size, gap) for size, gap in start.next_door)
    restored: dict[str, Any] = {
        "columns": fields["columns"] and tuple(fields["columns"]),
        "transform": Transform(**fields["transform"]),
        "ties": fields.get("ties") and Ties.of_fields(fields["ties"]),
        "background": fields.get("background") and Background.of_fields(fields["background"]),
        "start": dataclasses.replace(start, next_door=next_door, far_rows=tuple(start.far_rows)),
        "relations": tuple(
            Relation(column, intercept, tuple(slopes), noise, tuple(parts))
            for column, intercept, slopes, noise, parts in fields.get("relations", ())
        ),
    }
    return Run(**fields | restored)


def _contents(archive: zipfile.ZipFile, header: dict[str, Any]) -> Stored:
    groups: dict[str, dict[str, Array]] = {}
    for name in archive.namelist():
        group, _, member = name.removesuffix(".npy").partition("/")
        groups.setdefault(group, {})[member] = _array(archive, name)
    if header["version"] == 1:
        _from_version_1(header)
    family = family_named(header["covariance"])
    aligned, whole = (
        _draws(groups[name], family) if name in groups else None for name in ("aligned", "whole")
    )
    return Stored(
        family, _run(header["run"]), aligned, whole, header["resume"], groups.get("state"), header["version"]
    )


def read(path: PathLike) -> Stored:
    with open(path, "rb") as file:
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
                raise ValueError(f"{path} is truncated or damaged: {error}") from error
    if header.get("format") != "fastgmm":
        raise ValueError(f"{path} is not a file that fastgmm saved")
    raise ValueError(f"{path} has format version {header['version']}, newer than {VERSION}; upgrade fastgmm")
