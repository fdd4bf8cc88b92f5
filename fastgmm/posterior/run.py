"""What a posterior remembers of the run that made it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Run:
    n_rows: int
    columns: tuple[str, ...] | None
    method: str  # "gibbs", "collapsed" or "blend"
    precision: str
    warmup: int  # Discarded iterations per chain, tuning included.
    passes: int  # Over all rows, by all chains, the start included.
    # The least variance per feature; 0 where the prior has no floor or the column is idle.
    floor: list[float]
    # How far below the best, in log evidence, each other mode that the start saw lies.
    rival_gaps: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
