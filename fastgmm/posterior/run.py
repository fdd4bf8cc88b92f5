"""What a posterior remembers of the run that made it."""

from dataclasses import dataclass, field
from typing import Any

from fastgmm.data.encoding import Encoding
from fastgmm.data.transform import NO_TRANSFORM, Transform


@dataclass(frozen=True)
class Run:
    n_rows: int
    n_observations: int  # With repeats, and without rows that have nothing observed.
    n_incomplete: int  # Rows with a missing cell.
    missing: list[int]  # Cells, per column.
    columns: tuple[str, ...] | None
    n_components: str  # As it was given.
    limit: int | None  # The most components allowed; None where their number is fixed.
    prior: dict[str, Any]  # The fields that were given.
    method: str  # "gibbs", "collapsed" or "blend"
    precision: str
    warmup: int  # Discarded iterations per chain, tuning included.
    passes: int  # Over all rows, by all chains, the start included.
    # The least variance per feature; 0 where the prior has no floor or the column is idle.
    floor: list[float]
    # How far below the best, in log evidence, each other mode that the start saw lies.
    rival_gaps: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    complete: bool = True  # False if the run was cut short.
    # Which columns of its file the command line used, and how it merged components.
    preparation: dict[str, Any] = field(default_factory=dict)
    transform: Transform = NO_TRANSFORM

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.columns, self.transform)
