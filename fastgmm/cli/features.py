"""Turns the chosen columns of a file into the table that is clustered."""

from dataclasses import dataclass

import numpy as np

from fastgmm.cli.columns import Choice, parse
from fastgmm.cli.sources import Source
from fastgmm.data.scratch import spool
from fastgmm.data.table import ArrayTable, Table
from fastgmm.kernels.layout import Array


@dataclass(frozen=True)
class Preparation:
    """What is done to cells before clustering. It is saved with the posterior, and done again to predict."""

    transform: str | None = None
    cofactor: float = 5.0
    missing: float | None = None  # A number that stands for a missing cell.

    def __str__(self) -> str:
        steps = [] if self.missing is None else [f"{self.missing:g} read as missing"]
        if self.transform is not None:
            steps.append("log1p(x)" if self.transform == "log1p" else f"arcsinh(x / {self.cofactor:g})")
        return ", then ".join(steps)

    def apply(self, values: Array, name: str, first_row: int) -> Array:
        if self.missing is not None:
            values = np.where(values == self.missing, np.nan, values)
        if self.transform == "arcsinh":
            return np.arcsinh(values / self.cofactor)
        if self.transform == "log1p":
            for place in np.flatnonzero(values <= -1)[:1]:
                raise ValueError(
                    f"row {first_row + place}, column {name!r} is {values[place]:g}, which has no log1p; "
                    "try --transform arcsinh"
                )
            return np.log1p(values)
        return values


def read_features(source: Source, choice: Choice, preparation: Preparation) -> Table:
    names = choice.names if source.named else None
    if source.array is not None and not str(preparation):
        whole = choice.places == list(range(source.array.shape[1]))
        return ArrayTable(
            source.array if whole else [source.array[:, p] for p in choice.places], names, first_row=1
        )
    values, start = spool((choice.rows, len(choice.places)), np.float64), 0
    for batch in source.batches():
        for feature, (place, name) in enumerate(zip(choice.places, choice.names, strict=True)):
            column, _ = parse(batch.column(place), source.layout.decimal if source.layout else ".")
            values[start : start + len(batch), feature] = preparation.apply(column, name, start + 1)
        start += len(batch)
    return ArrayTable(values, names, first_row=1)
