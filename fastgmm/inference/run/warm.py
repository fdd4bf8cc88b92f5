"""Takes chains from the start to where their draws count, and chooses the moves that they will make."""

from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.inference.budget import SEARCH, WARM_UP, Budget
from fastgmm.inference.chains import Chains
from fastgmm.inference.moves import MOVES
from fastgmm.inference.moves.base import Offer, Schedule
from fastgmm.inference.moves.gibbs import GibbsSweep
from fastgmm.inference.moves.jump import Jump
from fastgmm.inference.problem import Problem
from fastgmm.inference.progress import Progress
from fastgmm.inference.search.em import Mode
from fastgmm.inference.search.modes import (
    POSSIBLE_GAP,
    SERIOUS_GAP,
    FoundModes,
    choose_background,
    find_modes,
    mode_from_init,
    with_empty_components,
)
from fastgmm.inference.search.whole_model import start_in_full, untilted
from fastgmm.inference.warmup.pilot import Pilot
from fastgmm.inference.warmup.pinning import pin_rows
from fastgmm.inference.work import UNNOTICED_WORK, Meter
from fastgmm.posterior.run import Run

# Sweeps from the user's own start have no estimate of their mixing to go by.
_BURN_IN_FROM_INIT = 200
_BURN_IN_AT_RIVALS = 10  # Those chains begin at the very top of their modes.
_MOST_BURN_IN = 500  # A run that needs more will not converge within its cap either.


class Warm(NamedTuple):
    chains: Chains
    schedule: Schedule
    run: Run  # As sampling begins.


def _best_offer(pilot: Pilot, method: str) -> Offer:
    offers = []
    for kind in MOVES.values() if method == "auto" else [MOVES[method]]:
        if offer := kind.offer(pilot, required=method != "auto"):
            offers.append(offer)
            pilot.best_work = min(pilot.best_work, offer.work_per_effective_draw)
    return min(offers, key=lambda offer: offer.work_per_effective_draw)


def _burn_in(chains: Chains, schedule: Schedule, iterations: int, meter: Meter) -> int:
    """Returns how many there was time for."""
    for made in range(iterations):
        if meter.out_of_time:
            return made
        schedule.iterate(chains)
    return iterations


def _rivals(start: FoundModes, within: float) -> list[Mode]:
    return [mode for mode, gap in zip(start.modes[1:], start.report.rival_gaps, strict=True) if gap < within]


def _pilot_at(problem: Problem, mode: Mode, keys: Array, rng: np.random.Generator, has_rivals: bool) -> Pilot:
    parameters = with_empty_components(problem, mode)
    counts = np.pad(mode.counts, (0, parameters.n_components - mode.size))
    return Pilot(problem, parameters, counts, keys, rng, has_rivals)


def _from_modes(
    problem: Problem,
    start: FoundModes,
    method: str,
    burn_in: int | None,
    keys: Array,
    rng: np.random.Generator,
    budget: Budget,
) -> Warm:
    possible = _rivals(start, POSSIBLE_GAP)
    pilot = _pilot_at(problem, start.modes[0], keys, rng, has_rivals=bool(possible))
    offer = _best_offer(pilot, method)
    schedule = offer.schedule

    # Up to half the chains begin in modes that matter too, so that R-hat says whether chains can cross.
    starts = offer.starts or pilot.chains.parameters
    mixtures = [starts.take([chain]) for chain in range(len(keys))]
    rivals = [with_empty_components(problem, mode) for mode in _rivals(start, SERIOUS_GAP)]
    for place, rival in enumerate(rivals[: len(keys) // 2], start=1):
        mixtures[-place] = rival
    if rivals:
        # A move that was tuned at the best mode may be stuck at another.
        schedule = schedule.with_sweep(GibbsSweep())
        offer = offer._replace(burn_in=max(offer.burn_in, _BURN_IN_AT_RIVALS))
    if method == "auto" and not problem.k_prior.fixed and len(schedule.moves) == 1 and not pilot.spent:
        # A jump shuffles the components, which only a sweep does not mind.
        others = [_pilot_at(problem, mode, keys, rng, has_rivals=True) for mode in possible]
        if others and (jump := Jump.between([pilot, *others])):
            schedule = Schedule((jump, *schedule.moves))
    parameters = Parameters.stack(mixtures)
    chains = Chains(
        problem.likelihood, problem.model, parameters, keys, problem.k_prior, pilot.chains.clock + 1
    )

    if burn_in is None:
        work = len(keys) * schedule.work(pilot.costs)
        affordable = budget.work(WARM_UP, problem) / work
        wanted = max(offer.burn_in, UNNOTICED_WORK / work) if offer.burn_in else 0
        burn_in = int(min(_MOST_BURN_IN, affordable, wanted))
        burn_in -= burn_in % schedule.stride
    burn_in = _burn_in(chains, schedule, burn_in, problem.meter)
    return Warm(chains, schedule, problem.describe(schedule.name, pilot.iterations + burn_in, start.report))


def _sweeps_from_init(problem: Problem, init: Parameters, burn_in: int | None, keys: Array) -> Warm:
    """Plain sweeps from exactly the user's mixture, as in the tutorial."""
    report = choose_background(problem, init)
    problem = problem.in_full(init.n_components)
    chains = Chains(
        problem.likelihood, problem.model, untilted(problem, init).repeat(len(keys)), keys, problem.k_prior
    )
    schedule = Schedule((GibbsSweep(),))
    burn_in = _burn_in(chains, schedule, _BURN_IN_FROM_INIT if burn_in is None else burn_in, problem.meter)
    return Warm(chains, schedule, problem.describe(schedule.name, burn_in, report))


def warm_up(
    problem: Problem,
    start: FoundModes | None,
    method: str,
    burn_in: int | None,
    keys: Array,
    rng: np.random.Generator,
    progress: Progress,
    budget: Budget,
) -> Warm:
    """Without a `start`, it finds one. `burn_in` is the user's `warmup`: what is dropped after any tuning."""
    if start is None:
        budget.begin(SEARCH, problem)
        if problem.init is not None and method == GibbsSweep.name:
            progress.stage("warming up")
            return _sweeps_from_init(problem, problem.init, burn_in, keys)
        start = find_modes(problem, rng) if problem.init is None else mode_from_init(problem, problem.init)
    progress.stage("warming up")
    budget.begin(WARM_UP, problem)
    problem, start = start_in_full(problem, start)
    if start.needs_pins:
        pin_rows(problem, start.modes[0])
    return _from_modes(problem, start, method, burn_in, keys, rng, budget)
