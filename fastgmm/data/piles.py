"""Finds the values on which a column piles up. `data.widths` sizes their spreads."""

import math

import numpy as np

from fastgmm.data.observations import Observations
from fastgmm.data.survey import Survey
from fastgmm.data.ties import CEILING, FLOOR, GRID, LONE, Pile, Ties
from fastgmm.data.widths import Neighbours, beyond_limit, flat_radius
from fastgmm.kernels.layout import Array

# A component on fewer copies of a value, or on a smaller share of a large sample, gains less than it costs.
# The two ends of a column are counted on all rows, so the share does not apply to them.
_LEAST_COPIES = 5
_LEAST_SHARE = 5e-4
# The heaviest piles of a column are kept; any others hold under 0.4% of it each.
_MOST_PILES = 256
# Counts within this factor are comparable, as those of neighbouring values on a grid are.
_COMPARABLE = 5
# Inside a rounded column, a cluster with an sd of 0.3 steps gives one value 20 times its neighbours' count.
_INTERIOR_EXCESS = 30
# With fewer copies, chance alone leaves a value on a sparse grid without neighbours.
_LEAST_GRID_COPIES = 10
# A column with fewer other values, such as a binary one, has no spread that a pile could belong to.
_LEAST_OTHER_VALUES = 8
# A pile is a limit if the cells beyond it, such as a stray or a code, number under this share of it.
_BEYOND_LIMIT = 0.02
# Spread over this many times its own number of cells, a lone pile is a bump of 4%, which earns no component.
_DILUTION = 20
_NEARBY = 8  # Distinct values on each side.


class _Column:
    """The distinct values of one column's sample, and how often each occurs."""

    def __init__(self, cells: Array, step: float, ends: Array, at_ends: Array) -> None:
        """`at_ends` counts the cells at the two `ends` in all rows, scaled to the size of the sample."""
        self.step = step
        self.size = len(cells)
        levels, counts = np.unique(np.r_[ends, cells], return_counts=True)
        starts = np.flatnonzero(np.diff(levels, prepend=-np.inf) > step / 2)
        self.levels = np.r_[levels[starts[:-1]], ends[1]]
        self.counts = np.add.reduceat(counts, starts).astype(float)
        self.counts[[0, -1]] = np.maximum(self.counts[[0, -1]] - 1, at_ends)
        self.running = np.r_[0, self.counts.cumsum()]  # How many cells lie below each level.

    def neighbours(self, place: int, side: int = 0, most: float = np.inf) -> Neighbours:
        """The other values near one, below it (-1), above it (1) or both, up to `most` cells on each side."""
        first = max(0, self.running.searchsorted(self.running[place] - most) - 1)
        last = min(len(self.levels), self.running.searchsorted(self.running[place + 1] + most) + 1)
        places = np.r_[first : place if side <= 0 else first, place + 1 : last if side >= 0 else place + 1]
        return Neighbours.of(np.abs(self.levels[places] - self.levels[place]), self.counts[places], self.step)

    def grid_widths(self, places: Array) -> Array:
        """The width of each level's cell on a grid, perhaps uneven; NaN if no neighbour is comparable."""
        wanted = self.counts[places] / _COMPARABLE
        # On each side, the neighbour is the level at which a comparable number of cells have gone by.
        lower = self.running.searchsorted(self.running[places] - wanted, side="right") - 1
        upper = self.running.searchsorted(self.running[places + 1] + wanted) - 1
        # One more level, which both ends reach, stands for no neighbour.
        levels, counts = np.r_[self.levels, np.nan], np.r_[self.counts, 0]
        below = self.levels[places] - levels[lower]
        above = levels[upper] - self.levels[places]
        on_grid = np.maximum(counts[lower], counts[upper]) >= np.maximum(wanted, 2)
        # A cell reaches halfway to each neighbour, but not across the space between two clusters.
        nearest = np.fmin(below, above)
        widths = np.where(np.isnan(below + above), nearest, np.minimum((below + above) / 2, 1.5 * nearest))
        widths = np.where(on_grid, widths, np.nan)
        # Nor is a value that stands apart as wide as the gap to it: the other cells are the guide.
        if len(places) > 1:
            widest_other = np.sort(np.nan_to_num(widths))[-2]
            widths = np.minimum(widths, 3 * widest_other)
        return widths

    def stands_out(self, place: int, factor: float) -> bool:
        """Whether a level has `factor` times the count that its denser side predicts, beyond chance."""
        count = self.counts[place]
        wanted = max(_LEAST_COPIES, count / _COMPARABLE)
        expected = max(self.neighbours(place, side, wanted).per_step(wanted) for side in (-1, 1))
        return bool(count > factor * expected + 5 * math.sqrt(expected))

    def typical_sd(self, place: int) -> float:
        """Roughly that of a cluster, from the shape of the density at the median of the other cells."""
        others = np.delete(np.arange(len(self.levels)), place)
        running = self.counts[others].cumsum()
        median = self.levels[others[running.searchsorted(running[-1] / 2)]]
        return flat_radius(
            Neighbours.of(np.abs(self.levels[others] - median), self.counts[others], self.step)
        )

    def lone_pile(self, place: int) -> Pile | None:
        """The pile at a level that has no comparable neighbour, if there is one."""
        value, count = float(self.levels[place]), float(self.counts[place])
        below, above = self.running[place], self.running[-1] - self.running[place + 1]
        at_limit = min(below, above) <= _BEYOND_LIMIT * count
        if not self.stands_out(place, _COMPARABLE if at_limit else _INTERIOR_EXCESS):
            return None
        inward = 1 if below < above else -1
        kind = {1: FLOOR, -1: CEILING}[inward] if at_limit else LONE
        share = count / self.size
        near = self.neighbours(place, inward if at_limit else 0, np.inf if at_limit else _DILUTION * count)
        if (gap := near.gap(count)) > 0:
            # Nothing leads up to it, so it is a cluster of its own, and is made as wide as the others.
            return Pile(value, kind, share, value, sd=min(gap / 3, self.typical_sd(place)), reach=gap)
        if at_limit:
            depth, sd = beyond_limit(near, count)
            return Pile(value, kind, share, value - inward * (depth - self.step / 2), sd, reach=self.step / 2)
        # At the least, it fills the stretch that holds as many other cells.
        sd = near.radius(min(count, (below + above) / 2)) / math.sqrt(3)
        nearby = np.delete(self.counts, place)[max(0, place - _NEARBY) : place + _NEARBY]
        if nearby.max() * _COMPARABLE <= count:
            # No other value repeats like it, so it is no accident of rounding. Blend it into its cluster.
            sd = max(sd, min(flat_radius(near), near.radius(_DILUTION * count)))
        return Pile(value, kind, share, value, sd, reach=0.0)

    def piles(self, ends_repeat: Array) -> tuple[Pile, ...]:
        """`ends_repeat` says whether each end has enough copies among all rows."""
        is_heavy = self.counts >= max(_LEAST_COPIES, _LEAST_SHARE * self.size)
        heavy = np.flatnonzero(is_heavy)
        widths = np.full(len(self.levels), np.nan)
        widths[heavy] = self.grid_widths(heavy)
        # The grid mass takes care of a cell that is one step wide.
        uneven = (widths > 1.51 * self.step) & (self.counts >= _LEAST_GRID_COPIES)
        is_heavy[[0, -1]] |= ends_repeat
        lone = is_heavy & np.isnan(widths) & (len(self.levels) > _LEAST_OTHER_VALUES)

        candidates = np.flatnonzero(uneven | lone)
        heaviest = candidates[np.argsort(-self.counts[candidates], kind="stable")[:_MOST_PILES]]
        found = []
        for place in np.union1d(heaviest, np.intersect1d(candidates, [0, len(lone) - 1])):
            if uneven[place]:
                value, share = float(self.levels[place]), float(self.counts[place] / self.size)
                width = float(widths[place])
                found.append(Pile(value, GRID, share, value, sd=width / math.sqrt(12), reach=width / 2))
            elif pile := self.lone_pile(place):
                found.append(pile)
        return tuple(found)


def find_ties(observations: Observations, found: Survey) -> Ties | None:
    """The rounding steps and the piles of every column; None if no value repeats."""
    ends = np.column_stack([found.low, found.high])
    at_ends = np.column_stack([observations.ends.at_low, observations.ends.at_high])
    sampled_share = found.sample.shape[1] / observations.total
    piles: list[tuple[Pile, ...]] = []
    for feature, cells in enumerate(found.sample):
        ends_repeat = at_ends[feature] >= _LEAST_COPIES
        cells = cells[~np.isnan(cells)]
        if found.constant[feature] or not len(cells) or not (found.step[feature] or ends_repeat.any()):
            piles.append(())
            continue
        column = _Column(cells, float(found.step[feature]), ends[feature], at_ends[feature] * sampled_share)
        piles.append(column.piles(ends_repeat))
    return Ties(tuple(found.step.tolist()), tuple(piles)) if found.step.any() or any(piles) else None
