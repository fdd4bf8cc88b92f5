"""How long a run goes on when the user leaves it open."""

import math

from fastgmm.posterior.convergence import Verdict
from fastgmm.posterior.diagnostics import TARGET_ESS

_SHORTEST = 100  # Draws a chain. Fewer give no useful R-hat.
# The cap on a chain's draws lies between these, and falls as draws get dearer. K mixes slowly, even on few
# rows.
_LOWEST_CAP = 2_000
_HIGHEST_CAP = 20_000
_HIGHEST_CAP_FOR_UNKNOWN_K = 100_000
_WORK_BUDGET = 4e12  # In multiplications: about a minute.
_TRACE_BUDGET = 2e9  # In bytes.
# From this length on, the ESS is known well enough to give up if so many times the cap would not do.
_LENGTH_TO_GIVE_UP = 1000
_HOPELESS_CAPS = 4
# Between two verdicts the run grows by a factor within these. Judging costs time, and so does overshooting.
_LEAST_GROWTH = 1.1
_MOST_GROWTH = 2.5


def first_length(chains: int) -> int:
    """The worst of many noisy ESS estimates needs about twice the target in perfect draws."""
    return max(_SHORTEST, math.ceil(2 * TARGET_ESS / chains))


def draw_cap(chains: int, work_per_draw: float, bytes_per_draw: int, fixed_k: bool) -> int:
    highest = _HIGHEST_CAP if fixed_k else _HIGHEST_CAP_FOR_UNKNOWN_K
    by_work = min(highest, max(_LOWEST_CAP, _WORK_BUDGET / (chains * work_per_draw)))
    by_memory = _TRACE_BUDGET / (chains * bytes_per_draw)
    return int(max(first_length(chains), min(by_work, by_memory)))


def next_length(verdict: Verdict, length: int, cap: int) -> int | None:
    """At how many draws a chain to judge again; None if the run is over."""
    shortfall = TARGET_ESS / max(verdict.least_ess, 1)
    hopeless = length >= _LENGTH_TO_GIVE_UP and length * shortfall > _HOPELESS_CAPS * cap
    if verdict.converged or hopeless or length >= cap:
        return None
    # The worst of many noisy estimates understates the ESS, so go only part of the way.
    growth = min(_MOST_GROWTH, max(_LEAST_GROWTH, math.sqrt(shortfall)))
    return min(cap, math.ceil(length * growth))
