"""What the options say of a study's samples: the sheet, and the batches and groups that it gives."""

import argparse
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from fastgmm.advice import listed
from fastgmm.cli.small_tables import read_rows
from fastgmm.clustering.differences import Design
from fastgmm.data.levels import Level
from fastgmm.errors import blaming
from fastgmm.io.file import File
from fastgmm.io.folders import name_files, stem_of

_MOST_NAMED = 30


def check_sheet_options(options: argparse.Namespace) -> None:
    for name, needed in (("group", "samples"), ("pair", "group"), ("reference", "group")):
        if getattr(options, name, None) and not getattr(options, needed):
            raise ValueError(f"--{name} needs --{needed}")


def sample_files(given: Sequence[File], sheet: Path | None) -> dict[str, File]:
    """By their names. The sheet may lie among them."""
    files = name_files(given)
    own = {name: file for name, file in files.items() if not sheet or file.path.resolve() != sheet.resolve()}
    if not own:
        raise ValueError(f"there is no file but the sheet {sheet}")
    return own


def _sample_named(cell: str, samples: dict[str, Level]) -> Level | None:
    """A cell may give a file with its suffix, and with its folders as any system writes them."""
    path = PureWindowsPath(cell)
    stem = stem_of(Path(path.name)) if path.name else ""
    options = (cell, f"{path.parent.name}-{stem}", f"{path.parent.name}-{path.name}", path.name, stem)
    return next((samples[option] for option in options if option in samples), None)


def _some(names: Sequence[object]) -> str:
    return listed(map(repr, names), _MOST_NAMED)


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: tuple[str, ...]
    rows: dict[Level, tuple[str, ...]]  # Of each sample.

    @classmethod
    def read(cls, options: argparse.Namespace, samples: Sequence[Level], may_add: bool) -> "Sheet":
        """Its key is the column that names most samples. Unless it `may_add` others, it has just these."""
        path = options.samples
        lines = read_rows(path, options.samples_encoding, "--samples", with_header=True)
        lines = list(itertools.dropwhile(lambda cells: sum(map(bool, cells)) < 2, lines))  # Titles.
        by_text = {" ".join(str(sample).split()): sample for sample in samples}
        with blaming(path):
            if len(lines) < 2:
                raise ValueError("it needs a header of several columns, and then a row for each sample")
            header, *rows = lines
            found = [[_sample_named(cell, by_text) for cell in column] for column in zip(*rows, strict=True)]
            key = max(range(len(found)), key=lambda place: len(set(found[place]) - {None}))
            if not any(sample is not None for sample in found[key]):
                raise ValueError(f"no column names any of the samples, which are {_some(samples)}")

            own: dict[Level, tuple[str, ...]] = {}
            for sample, row in zip(found[key], rows, strict=True):
                if sample is not None and own.setdefault(sample, row) != row:
                    raise ValueError(f"it has more than one row for the sample {sample!r}")
            lacking = [sample for sample in samples if sample not in own]
            extra = [row[key] for sample, row in zip(found[key], rows, strict=True) if sample is None]
            causes = [f"it has no row for {_some(lacking)}"] * bool(lacking)
            causes += [f"it lists {_some(extra)}, which the data lacks"] * bool(extra and not may_add)
            if causes:
                raise ValueError(", and ".join(causes))
        return cls(path, header, own)

    def column(self, option: str, name: str) -> dict[Level, Level | None]:
        """What each sample has in the column that an option names; None if its cell is empty."""
        if self.header.count(name) != 1:
            how_many = "more than one" if name in self.header else "no"
            raise ValueError(
                f"{option} names {name!r}, but {self.path} has {how_many} such column; "
                f"its columns are {_some(self.header)}"
            )
        cells = {sample: row[self.header.index(name)] for sample, row in self.rows.items()}
        spellings: dict[str, str] = {}
        for cell in cells.values():
            if (other := spellings.setdefault(cell.casefold(), cell)) != cell:
                raise ValueError(
                    f"{self.path}: its column {name!r} has both {other!r} and {cell!r}; "
                    "spell them alike, or tell them apart by more than their case"
                )
        return {sample: cell or None for sample, cell in cells.items()}

    def design(self, options: argparse.Namespace, samples: Sequence[Level]) -> Design | None:
        """That of --group and --pair."""
        if not options.group:
            return None
        groups = self.column("--group", options.group)
        pairs = self.column("--pair", options.pair) if options.pair else None
        with blaming(self.path):
            return Design.of(samples, groups, pairs, options.reference)
