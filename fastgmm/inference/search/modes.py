"""The way in to the start: from a problem to its best modes, and a report on how they were found."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import HALF_A_ROW
from fastgmm.data.rows import Rows
from fastgmm.inference.problem import EMPTY_LOG_WEIGHT, Problem, Target
from fastgmm.inference.search.em import Mode, run_em, same_mode
from fastgmm.inference.search.evidence import Evidence
from fastgmm.inference.search.outliers import outlier_rows
from fastgmm.inference.search.refine import Refiner
from fastgmm.inference.search.search import Search
from fastgmm.posterior.run import StartReport

# The search's sample has this many rows, or more for each component, or for each of its features.
_SAMPLE_ROWS = 12_288
_ROWS_PER_COMPONENT = 200
_ROWS_PER_MEAN = 8
_EXPECTED_MOST = 40  # Stands for K in that, where K is unknown.
# Starts go on until this many have reached the best mode. Two are enough if neither needed a repair.
_AGREEING_STARTS = 3
_MOST_STARTS = 10
# With fewer rows than this for each component, chains pass between modes unaided, and one start will do.
_ROWS_TO_FIX_MODE = 10
# No start begins after this many multiplications of EM on the sample: a few seconds' worth.
_SEARCH_WORK = 7e10
# Starts that reach one mode stop within this of each other in log evidence, for each row.
_SAME_HEIGHT = 2e-3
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


class Start(NamedTuple):
    modes: list[Mode]  # Best first, with filled components only.
    report: StartReport


def starts_reaching(search: Search, ends: list[Mode], mode: Mode) -> int:
    """How many of the starts that ended at `ends` reached this mode."""
    least = search.evidence(mode) - max(1.0, _SAME_HEIGHT * len(search.rows))
    return sum(same_mode(end, mode) and search.evidence(end) >= least for end in ends)


def _independent_starts(search: Search) -> list[Mode]:
    """Where each start ended. None sees what an earlier one found."""
    k_prior = search.evidence.k_prior
    most = min(k_prior.most, len(search.rows))
    ends: list[Mode] = []
    repaired = False
    most_work = search.target.meter.total + _SEARCH_WORK
    modes_matter = most > 1 and len(search.rows) >= _ROWS_TO_FIX_MODE * k_prior.least_for(1)
    for _ in range(_MOST_STARTS if modes_matter else 1):
        seeded = search.seed(most) if k_prior.fixed else search.seed_any_size(most)
        ends.append(search.improve(seeded))
        repaired |= ends[-1] is not seeded

        agreeing = starts_reaching(search, ends, max(ends, key=search.evidence))
        easy = not repaired and agreeing == len(ends) > 1
        if (
            easy
            or agreeing >= _AGREEING_STARTS
            or search.target.meter.total > most_work
            or search.target.meter.spent
        ):
            break
    return ends


def search_on_sample(target: Target, sample: Rows, evidence: Evidence, rng: np.random.Generator) -> Search:
    """On as much of the survey's sample as the number of components needs."""
    k_prior = evidence.k_prior
    features = len(sample.values)
    components = k_prior.most if k_prior.fixed else min(k_prior.most, _EXPECTED_MOST)
    size = max(_SAMPLE_ROWS, _ROWS_PER_COMPONENT * components, _ROWS_PER_MEAN * components * features)
    return Search(target, sample[:size], evidence, rng)


def run_starts(search: Search) -> list[Mode]:
    """Where each start ended. The best that the search has then seen is the first of its modes."""
    ends = _independent_starts(search)
    if starts_reaching(search, ends, search.modes[0]) < len(ends):
        # Where starts disagree, each may have a part of the best mode.
        search.borrow(search.modes[0], sorted(ends, key=search.evidence, reverse=True))
    return ends


def finish_start(problem: Problem, modes: list[Mode], report: StartReport) -> Start:
    """Keep the background only if some row needs it, so that clean data gets the plain model."""
    if problem.likelihood.learns_background:
        return Start(modes, report)
    if modes[0].outliers < HALF_A_ROW:
        problem.likelihood.set_background(None)
    else:
        n_outliers, named = outlier_rows(problem.likelihood, modes[0].parameters)
        report = dataclasses.replace(report, n_outliers=n_outliers, outlier_rows=named)
    return Start(modes, report)


def find_modes(problem: Problem, rng: np.random.Generator) -> Start:
    """Search for the best mode, and note its rivals."""
    refiner = Refiner(problem, rng)
    evidence = refiner.evidence
    meter = problem.meter
    search = search_on_sample(problem.target, refiner.sample, evidence, rng)
    ends = run_starts(search)

    sample_gaps = [search.evidence(search.modes[0]) - search.evidence(mode) for mode in search.modes]
    most_close = _CLOSE_MODES_IF_CHEAP if refiner.is_cheap else _CLOSE_MODES
    close = sum(gap <= _SAMPLE_NOISE * math.sqrt(len(search.rows)) for gap in sample_gaps[:most_close])
    settled = [refiner.settle(mode.parameters) for mode in search.modes[:close]]
    leader = max(range(close), key=lambda place: evidence(settled[place]))
    agreeing = max(
        starts_reaching(search, ends, search.modes[place])
        for place in range(close)
        if same_mode(settled[place], settled[leader])
    )

    best = settled[leader]
    if problem.likelihood.n_rows > len(search.rows) and problem.k_prior.most > 1 and not meter.out_of_time:
        best = refiner.with_rare_clusters(refiner.second_look(best))
        if problem.k_prior.fixed:
            best = refiner.with_spare_components_used(best)
    next_door: list[Mode] = []
    if not problem.k_prior.fixed:
        best, next_door = refiner.with_best_size(best)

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
        n_starts=len(ends),
        n_agreeing=agreeing,
        rival_gaps=tuple(gaps),
        next_door=tuple((mode.size, evidence(mode) - evidence(best)) for mode in next_door),
        cut_short=meter.spent,
    )
    return finish_start(problem, modes, report)


def mode_from_init(problem: Problem, init: Parameters) -> Start:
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
    return finish_start(problem, [mode], StartReport())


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
