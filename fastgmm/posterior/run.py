"""What a posterior remembers of the run that made it."""

from dataclasses import dataclass, field
from typing import Any

from fastgmm.data.background import Background
from fastgmm.data.encoding import Encoding
from fastgmm.data.relations import Relation
from fastgmm.data.ties import Ties
from fastgmm.data.transform import NO_TRANSFORM, Transform


@dataclass(frozen=True)
class StartReport:
    """What the start learnt, besides where to begin."""

    n_starts: int = 0  # Independent ones; none if the user gave `init`.
    n_agreeing: int = 0  # Those that led to the mode in which the chains began.
    # Where K is unknown: each neighbouring number of clusters, and its log evidence less that of the best.
    next_door: tuple[tuple[int, float], ...] = ()
    n_far: int = 0  # Rows that the background holds at the mode.
    far_rows: tuple[int, ...] = ()  # The first few.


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
    ties: Ties | None = None
    background: Background | None = None
    relations: tuple[Relation, ...] = ()  # Columns that were left out because the others determine them.
    start: StartReport = StartReport()
    # The means and variances of the components of the user's `init`.
    init: dict[str, list[list[float]]] | None = None

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.columns, self.transform, self.ties, self.background, self.relations)
