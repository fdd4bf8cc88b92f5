"""The way in to the search: from a problem to its best modes, and a report on how they were found."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import HALF_A_ROW
from fastgmm.inference.problem import EMPTY_LOG_WEIGHT, Problem
from fastgmm.inference.search import on_all_rows
from fastgmm.inference.search.em import Mode, run_em, same_mode
from fastgmm.inference.search.outliers import outlier_rows
from fastgmm.inference.search.search import FEWEST_STEPS, Search
from fastgmm.inference.search.starts import Starts
from fastgmm.posterior.run import StartReport

# A sample can misrank modes whose gap is under this many times the root of its size. All rows settle the
# closest of those: more of them, if passes are cheap.
_SAMPLE_NOISE = 2.0
_CLOSE_MODES = 2
_CLOSE_MODES_IF_CHEAP = 4
_MODES_REPORTED = 4
_STEPS_FROM_INIT = 50
# A rival mode within this of the best, in log evidence, has at least a twentieth of its probability.
SERIOUS_GAP = 3.0
# One within this may have too, since the evidence of components that overlap is understated.
POSSIBLE_GAP = 10.0


class FoundModes(NamedTuple):
    modes: list[Mode]  # Best first, with filled components only.
    report: StartReport
    needs_pins: bool = False  # Whether chains must be held near the first. See `warmup.pinning`.


def with_background_settled(problem: Problem, modes: list[Mode], report: StartReport) -> FoundModes:
    """Keep the background only if some row needs it, so that clean data gets the plain model."""
    if problem.likelihood.learns_background:
        return FoundModes(modes, report)
    if modes[0].outliers < HALF_A_ROW:
        problem.likelihood.set_background(None)
    else:
        n_outliers, named = outlier_rows(problem.likelihood, modes[0].parameters)
        report = dataclasses.replace(report, n_outliers=n_outliers, outlier_rows=named)
    return FoundModes(modes, report)


def find_modes(problem: Problem, rng: np.random.Generator) -> FoundModes:
    """Search for the best mode, and note its rivals."""
    whole = Search.on_all_rows(problem, rng)
    evidence = whole.evidence
    meter = problem.meter
    starts = Starts(problem.target, whole.rows, evidence, rng)
    starts.run()
    search = starts.search

    sample_gaps = [search.evidence(search.modes[0]) - search.evidence(mode) for mode in search.modes]
    most_close = _CLOSE_MODES_IF_CHEAP if whole.effort.steps > FEWEST_STEPS else _CLOSE_MODES
    close = sum(gap <= _SAMPLE_NOISE * math.sqrt(len(search.rows)) for gap in sample_gaps[:most_close])
    settled = [whole.settle(mode.parameters) for mode in search.modes[:close]]
    leader = max(range(close), key=lambda place: evidence(settled[place]))
    agreeing = max(
        starts.reaching(search.modes[place])
        for place in range(close)
        if same_mode(settled[place], settled[leader])
    )

    best = settled[leader]
    if problem.likelihood.n_rows > len(search.rows) and problem.k_prior.most > 1 and not meter.out_of_time:
        best = on_all_rows.with_rare_clusters(whole, on_all_rows.second_look(whole, best))
        if problem.k_prior.fixed:
            best = on_all_rows.with_spare_components_used(whole, best)
    next_door: list[Mode] = []
    if not problem.k_prior.fixed:
        best, next_door = on_all_rows.with_best_size(whole, best)

    rivals = [(evidence(best) - evidence(mode), mode) for mode in settled]
    # The others were fitted to the sample alone, so their gaps are scaled up.
    scaling = problem.likelihood.n_rows / len(search.rows)
    for gap, mode in zip(sample_gaps[close:], search.modes[close:], strict=True):
        rivals.append((rivals[leader][0] + gap * scaling, mode))
    rivals += [(gap, mode) for mode in next_door if (gap := evidence(best) - evidence(mode)) < POSSIBLE_GAP]
    modes = [best]
    gaps = []
    for gap, mode in sorted(rivals, key=lambda rival: rival[0]):
        if len(modes) < _MODES_REPORTED and not any(same_mode(mode, other) for other in modes):
            modes.append(mode)
            gaps.append(gap)
    report = StartReport(
        n_starts=len(starts.ends),
        n_agreeing=agreeing,
        rival_gaps=tuple(gaps),
        next_door=tuple((mode.size, evidence(mode) - evidence(best)) for mode in next_door),
        cut_short=meter.spent,
    )
    return with_background_settled(problem, modes, report)


def mode_from_init(problem: Problem, init: Parameters) -> FoundModes:
    """The mode to which the user's mixture leads."""
    likelihood = problem.likelihood
    mode = run_em(problem.target, init, _STEPS_FROM_INIT)
    if mode.outliers >= HALF_A_ROW and not likelihood.learns_background:
        # The background may have taken a cluster that the components had yet to reach.
        reaching = run_em(
            problem.target._replace(likelihood=likelihood.without_background()), init, _STEPS_FROM_INIT
        )
        other = run_em(problem.target, reaching.parameters, _STEPS_FROM_INIT)
        mode = max(mode, other, key=lambda found: found.evidence)
    return with_background_settled(problem, [mode], StartReport())


def choose_background(problem: Problem, init: Parameters) -> StartReport:
    """Settle whether there is a background, for chains that begin at the user's mixture itself."""
    likelihood = problem.likelihood
    if likelihood.learns_background or (
        likelihood.terms.has_background and likelihood.expect(init).outliers[0] >= HALF_A_ROW
    ):
        return mode_from_init(problem, init).report
    likelihood.set_background(None)
    return StartReport()


def with_empty_components(problem: Problem, mode: Mode) -> Parameters:
    """Fill the mixture up to size with copies that have no weight; a sweep draws them from the prior."""
    if problem.search_is_simpler and mode.size == problem.k_prior.most:
        return mode.parameters.copy()  # It may have tilts, or weights whose total matters.
    spare = mode.parameters.select([0] * (problem.k_prior.least_for(mode.size) - mode.size))
    spare.log_weights[:] = EMPTY_LOG_WEIGHT
    return mode.parameters.join(spare).normalised()
