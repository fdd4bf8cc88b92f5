"""What a posterior remembers of the run that made it."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from fastgmm.data.batches import Correction
from fastgmm.data.encoding import PLAIN, Encoding
from fastgmm.posterior.renamed import HasRenamedFields, renamed


@dataclass(frozen=True)
class StartReport(HasRenamedFields):
    """What the start learnt, besides where to begin."""

    n_starts: int = 0  # Independent ones; none if the user gave `init`.
    n_agreeing: int = 0  # Those that led to the mode in which the chains began.
    # How far below the best, in log evidence, each other mode that the start saw lies.
    rival_gaps: tuple[float, ...] = ()
    # Where K is unknown: each neighbouring number of clusters, and its log evidence less that of the best.
    next_door: tuple[tuple[int, float], ...] = ()
    n_outliers: int = 0  # Rows that the background holds at the mode.
    outlier_rows: tuple[int, ...] = ()  # The first few.
    cut_short: bool = False  # Whether it ran out of work or time.

    @classmethod
    def of_fields(cls, fields: dict[str, Any]) -> "StartReport":
        """JSON has lists where this has tuples."""
        report = cls(**renamed(fields))
        return dataclasses.replace(
            report,
            rival_gaps=tuple(report.rival_gaps),
            next_door=tuple((size, gap) for size, gap in report.next_door),
            outlier_rows=tuple(report.outlier_rows),
        )


@dataclass(frozen=True)
class Choices:
    """What `cluster` settled, where the user had not."""

    covariance: bool = False
    n_components: bool = False
    # In format version 2: the larger numbers of components with which the clusters did not converge.
    abandoned: tuple[int, ...] = ()
    transform: bool = False


@dataclass(frozen=True)
class Run:
    n_rows: int
    n_observations: int  # With counts, and without rows that have nothing observed.
    n_incomplete: int  # Rows with a missing cell.
    missing: list[int]  # Cells, per column.
    n_components: str  # As it was given.
    limit: int | None  # The most components allowed; None where their number is fixed.
    prior: dict[str, Any]  # The fields that were given.
    method: str  # The name of the schedule of moves.
    precision: str
    warmup: int  # Discarded iterations per chain, tuning included.
    passes: int  # Over all rows, by all chains, the start included.
    # The least variance per feature; 0 where the prior has no floor or the column is idle.
    floor: list[float]
    encoding: Encoding = PLAIN
    start: StartReport = StartReport()
    # The means and variances of the components of the user's `init`.
    init: dict[str, list[list[float]]] | None = None
    notes: list[str] = field(default_factory=list)
    reads: int | None = None  # Of all rows, each for a whole batch of mixtures. Older files lack it.
    complete: bool = True  # False if the run was cut short.
    # Which columns of its file the command line used, and how it merged components.
    preparation: dict[str, Any] = field(default_factory=dict)
    choices: Choices | None = None  # Those of `cluster`.
    pinned_rows: int = 0  # Those whose memberships `cluster` held at the mode's.
    # Where `cluster` changed the columns, or they have piles: `clustering.restored.GivenMoments`.
    given_moments: dict[str, list[list[float]]] | None = None
    merges_by_overlap: bool = False  # As posteriors from format version 1 do.
    merges_by_rows: bool = False  # As all do since version 2, which had a rule of its own.
    tails: float | None = None  # The degrees of freedom of Student-t components.
    flags_outliers: bool = True  # False with `outliers=False`.
    has_errors: bool = False  # Whether rows came with measurement errors.
    # Of a study: its samples, sorted, and how many rows of each say something, with counts.
    levels: list[Any] = field(default_factory=list)
    level_rows: list[int] = field(default_factory=list)
    correction: Correction | None = None  # Of batches. All else is of the rows once they have had it.

    @property
    def learns_background(self) -> bool:
        return self.encoding.background is not None and self.encoding.background.is_learnt

    @property
    def is_thorough(self) -> bool:
        """Whether the run and its search both finished. If not, chains that agree show nothing."""
        return self.complete and not self.start.cut_short

    @property
    def chose_transform(self) -> bool:
        """Whether its transform was the choice of `cluster`, so that the user's units are those before it."""
        return self.choices is not None and self.choices.transform

    @property
    def fixed_k(self) -> bool:
        return self.limit is None

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.encoding.columns

    @classmethod
    def of_fields(cls, fields: dict[str, Any]) -> "Run":
        """The inverse of `dataclasses.asdict`."""
        nested: dict[str, Any] = {
            "encoding": Encoding.of_fields(fields["encoding"]),
            "start": StartReport.of_fields(fields["start"]),
        }
        if choices := fields.get("choices"):
            nested["choices"] = Choices(**choices | {"abandoned": tuple(choices["abandoned"])})
        if correction := fields.get("correction"):
            nested["correction"] = Correction.of_fields(correction)
        return cls(**fields | nested)
