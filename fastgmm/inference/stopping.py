"""How long a run goes on when the user leaves it open."""

import math

from fastgmm.posterior.convergence import Verdict
from fastgmm.posterior.diagnostics import TARGET_ESS

MOST_DRAWS = 20_000
FEWEST_CAP = 2_000  # Per chain.
MOST_DRAWS_OF_K = 100_000  # K mixes slowly, even on a few rows.
_WORK_BUDGET = 4e12
_TRACE_BUDGET = 2e9  # Bytes.


def first_length(chains: int) -> int:
    """The worst of many noisy ESS estimates needs about twice the target in perfect draws."""
    return max(100, math.ceil(2 * TARGET_ESS / chains))


def draw_cap(chains: int, work_per_draw: float, bytes_per_draw: int, fixed: bool) -> int:
    by_work = min(
        MOST_DRAWS if fixed else MOST_DRAWS_OF_K, max(FEWEST_CAP, _WORK_BUDGET / (chains * work_per_draw))
    )
    return int(max(first_length(chains), min(by_work, _TRACE_BUDGET / (chains * bytes_per_draw))))


def next_length(verdict: Verdict, length: int, cap: int) -> int:
    """Where to judge again; `length` itself if the run is over."""
    shortfall = TARGET_ESS / max(verdict.least_ess, 1)
    hopeless = length >= 1000 and length * shortfall > 4 * cap
    if verdict.converged or hopeless:
        return length
    # The worst of many noisy estimates understates the ESS, so go only part of the way.
    return min(cap, math.ceil(length * min(2.5, max(1.1, math.sqrt(shortfall)))))
