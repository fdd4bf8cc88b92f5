"""How long a run goes on when the user leaves it open."""

import math

from fastgmm.posterior.convergence import Verdict
from fastgmm.posterior.diagnostics import TARGET_ESS

_SHORTEST = 100  # Draws a chain. Fewer give no useful R-hat.
_HIGHEST_CAP = 100_000  # Draws a chain.
_LOWEST_CAP = 20  # Enough to predict from.
_TRACE_BUDGET = 2e9  # In bytes.
# From this length on, or this share of the cap, the ESS is known well enough to give up if so many times the
# cap would not do.
_LENGTH_TO_GIVE_UP = 1000
_SHARE_TO_GIVE_UP = 1 / 3
_HOPELESS_CAPS = 2.5
# Between two verdicts the run grows by a factor within these. Judging costs time, and so does overshooting.
_LEAST_GROWTH = 1.1
_MOST_GROWTH = 2.5


def first_length(chains: int) -> int:
    """The worst of many noisy ESS estimates needs about twice the target in perfect draws."""
    return max(_SHORTEST, math.ceil(2 * TARGET_ESS / chains))


def draw_cap(chains: int, work_per_draw: float, bytes_per_draw: int, budget: float) -> int:
    """The most draws a chain. `budget` is the work that all chains may do."""
    by_work = max(_LOWEST_CAP, budget / (chains * work_per_draw))
    by_memory = max(first_length(chains), _TRACE_BUDGET / (chains * bytes_per_draw))
    return int(min(by_work, by_memory, _HIGHEST_CAP))


def next_length(verdict: Verdict, length: int, cap: int) -> int | None:
    """At how many draws a chain to judge again; None if the run is over."""
    shortfall = TARGET_ESS / max(verdict.least_ess, 1)
    long_enough = length >= min(_LENGTH_TO_GIVE_UP, _SHARE_TO_GIVE_UP * cap)
    hopeless = long_enough and length * shortfall > _HOPELESS_CAPS * cap
    if verdict.converged or hopeless or length >= cap:
        return None
    # The worst of many noisy estimates understates the ESS, so go only part of the way.
    growth = min(_MOST_GROWTH, max(_LEAST_GROWTH, math.sqrt(shortfall)))
    return min(cap, math.ceil(length * growth))
