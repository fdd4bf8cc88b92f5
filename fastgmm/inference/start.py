"""Finds where the chains should begin. At large N no chain leaves its mode, so this decides the answer."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.inference.chart import Chart
from fastgmm.inference.curvature import summit
from fastgmm.inference.em import Fit, climb, normalised
from fastgmm.inference.problem import Problem
from fastgmm.inference.rare import best_birth
from fastgmm.inference.repairs import apply_repairs, rank_merges
from fastgmm.inference.search import Search, SizeTerm, same_mode
from fastgmm.kernels.layout import Array, Parameters

_SEEDINGS = 6
_EXPECTED_MOST = 40  # Sets the size of the sample where K is unknown.
_SECOND_LOOK_CELLS = 1 << 21
_MOST_BIRTHS = 8


class Modes(NamedTuple):
    fits: list[Fit]  # Best first, with filled components only.
    gaps: list[float]  # How far each lies below the best, in log evidence.


def _size_term(problem: Problem) -> SizeTerm:
    if not problem.sizes.fixed:
        return lambda filled, rows: float(
            np.logaddexp.reduce(
                problem.sizes.log_joint(min(filled, problem.sizes.most), rows, problem.model.concentration)
            )
        )
    components, features = problem.sizes.most, len(problem.survey.low)
    family = problem.model.family
    _, blocks, width, _ = family.block_shape(components, features)
    spreads = 0 if family.tied_across_components else blocks * width * (width + 1) / 2
    # A spare component can be empty, at a cost in probability of N ** -concentration, or share a
    # cluster, at about N ** -(1/6 per mean + 1/4 per covariance entry) and e ** -3 per mean.
    sharing_power = problem.model.concentration - features / 6 - spreads / 4

    def term(filled: int, rows: int) -> float:
        labellings = math.lgamma(components + 1) - math.lgamma(max(components - filled, 0) + 1)
        # The evidence at a peak misses the volume of the ridge along which a cluster is shared.
        sharing = sharing_power * math.log(rows) > 3 * features
        return labellings + filled * (3 + sharing * math.log(rows))

    return term


class _Start:
    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.engine, self.model, self.rng = problem, problem.engine, problem.model, rng
        self.size_term = _size_term(problem)
        self.sample = self.engine.units.standardise(problem.survey.sample.copy())
        # All rows get many steps of EM only where they cost no more than a few samples.
        self.full_steps = int(np.clip(2_000_000 // self.engine.load, 3, 40))

    def _search(self, rows: Array) -> Search:
        if not self.problem.sizes.fixed and self.problem.survey.step.any():
            # On rounded rows a component for every value would gain a little a row, and hide the clusters.
            rows = (
                rows
                + self.rng.uniform(-0.5, 0.5, rows.shape)
                * (self.problem.survey.step / self.engine.units.scale)[:, None]
            )
        return Search(
            self.model, rows, self.problem.sizes.most, self.size_term, self.engine.threads, self.rng
        )

    def score(self, fit: Fit) -> float:
        return fit.evidence + self.size_term(fit.size, self.engine.n_rows)

    def on_all_rows(self, parameters: Parameters) -> Fit:
        return climb(self.engine, self.model, parameters, self.full_steps, 1e-6)

    def explore(self) -> Search:
        sizes, features, scale = self.problem.sizes, len(self.sample), self.engine.units.scale
        components = sizes.most if sizes.fixed else min(sizes.most, _EXPECTED_MOST)
        search = self._search(self.sample[:, : max(12288, 200 * components, 8 * components * features)])
        most = min(sizes.most, self.engine.n_rows)
        if sizes.fixed:
            search.seed(most, scale, _SEEDINGS if most > 1 else 1)
        else:
            search.seed_any_size(most, scale)
        seeded = search.modes[:2]
        best = search.improve(seeded[0])
        # Where the rows still want more components, modes are many, and a second try pays.
        if (
            len(seeded) > 1
            and (components if sizes.fixed else best.size) <= 32
            and not same_mode(best, seeded[0])
        ):
            search.improve(seeded[1])
        return search

    def second_look(self, fit: Fit) -> Fit:
        """Clusters that overlap may show only on more rows."""
        count = max(_SECOND_LOOK_CELLS // max(4, len(self.sample)), self.sample.shape[1])
        search = self._search(self.engine.units.standardise(self.engine.observations.sample(count, self.rng)))
        settled = search.settle(fit.parameters)
        found = search.improve(settled, adventurous=False)
        return fit if found is settled else max(fit, self.on_all_rows(found.parameters), key=self.score)

    def at_summit(self, fit: Fit) -> Fit:
        chart = summit(self.engine, Chart(self.model, fit.parameters, fit.counts), 100)
        return climb(self.engine, self.model, chart.mode, 1)

    def on_sample(self, fit: Fit) -> Fit:
        return fit._replace(counts=fit.counts * self.sample.shape[1] / self.engine.n_rows)

    def with_fewer_components(self, fit: Fit) -> Fit | None:
        """Where clusters overlap EM stalls, and a needless component can pass for progress."""
        for merge in rank_merges(self.model, self.engine, self.sample, self.on_sample(fit))[:2]:
            trial = self.on_all_rows(apply_repairs(self.model, fit.parameters, [merge]))
            if self.score(fit) - self.score(trial) < 0.01 * fit.counts[list(merge.removes)].sum():
                trial = self.at_summit(trial)
                if self.score(trial) > self.score(fit):
                    return trial
        return None

    def with_rare_cluster(self, fit: Fit) -> Fit | None:
        birth = best_birth(self.engine, self.model, fit, self.rng)
        repairs, cost = [birth], (fit.log_likelihood - fit.evidence) / fit.size / 2
        if fit.size == self.problem.sizes.most:
            on_sample = self.on_sample(fit)
            merge = rank_merges(self.model, self.engine, self.sample, on_sample)[0]
            repairs.append(merge)
            # A sample's estimate of the loss is noisy, so give the birth the benefit of the doubt.
            noise = 3 * math.sqrt(on_sample.counts[list(merge.removes)].sum())
            cost = max(cost, (-merge.gain - noise) / 2 * self.engine.n_rows / self.sample.shape[1])
        if birth.gain < cost:
            return None
        trial = self.on_all_rows(apply_repairs(self.model, fit.parameters, repairs))
        # The trial has had more steps of EM, so give the fit as many.
        return trial if self.score(trial) > self.score(self.on_all_rows(fit.parameters)) else None


def find_modes(problem: Problem, rng: np.random.Generator) -> Modes:
    start = _Start(problem, rng)
    search = start.explore()
    searched, rows = search.engine.n_rows, problem.engine.n_rows
    gaps = [search.score(search.modes[0]) - search.score(mode) for mode in search.modes]
    # A sample can misrank modes whose gap is within its noise; all rows settle those.
    close = sum(gap <= 2 * math.sqrt(searched) for gap in gaps[: 4 if start.full_steps > 3 else 2])
    fits = sorted(
        (start.on_all_rows(mode.parameters) for mode in search.modes[:close]), key=start.score, reverse=True
    )
    first = best = fits[0]
    if rows > searched and problem.sizes.most > 1:
        best = start.second_look(best)
        for _ in range(_MOST_BIRTHS):
            if (found := start.with_rare_cluster(best)) is None:
                break
            best = found

    if not problem.sizes.fixed:
        best = start.at_summit(best)
        while best.size > 1 and (found := start.with_fewer_components(best)) is not None:
            best = found

    top = start.score(best)
    rivals = [(top - start.score(fit), fit) for fit in fits]
    rivals += [
        (top - start.score(first) + gap * rows / searched, mode)
        for gap, mode in zip(gaps[close:], search.modes[close:], strict=True)
    ]
    modes = Modes([best], [0.0])
    for gap, fit in sorted(rivals, key=lambda rival: rival[0]):
        if len(modes.fits) < 4 and not any(same_mode(fit, other) for other in modes.fits):
            modes.fits.append(fit)
            modes.gaps.append(gap)
    return modes


def with_empty_components(problem: Problem, fit: Fit) -> Parameters:
    """Fill the mixture up to size with copies that have no weight; a sweep draws them from the prior."""
    spare = problem.model.family.select(fit.parameters, [0] * (problem.sizes.least_for(fit.size) - fit.size))
    spare.log_weights[:] = -1e3
    return normalised(problem.model.family.join(fit.parameters, spare))
