"""Finds the values on which a column piles up. `data.widths` sizes their spreads."""

import math

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.observations import Observations
from fastgmm.data.survey import LEAST_VALUES, Survey
from fastgmm.data.table import LARGEST_VALUE
from fastgmm.data.ties import CEILING, FLOOR, GRID, LONE, ColumnTies, Pile, Support, Ties
from fastgmm.data.widths import Neighbours, beyond_limit, flat_radius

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
# A pile is a limit if the cells beyond it, such as a stray or a code, number under this share of it.
_BEYOND_LIMIT = 0.02
_FAR_BEYOND_LIMIT = 0.2  # Of the column, if they lie far off.
# A rounded column is clipped if its last value has this many times the cells that would end it smoothly.
_TAIL_EXCESS = 1.3
_UNEVENNESS = 3  # The most by which neighbouring gaps of a grid differ. The logs of 1, 2 and 3 give 1.7.
_BOUND_SHARE = 0.01  # An end of a column that holds this share of it is a bound, as 0 is for counts.
_MOST_GRID_STEPS = 1e7  # With more, float rounding hides whether the values lie on a grid.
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

    def grid_widths(self) -> Array:
        """The width of each level's cell on a grid, perhaps uneven; NaN if no neighbour is comparable."""
        wanted = self.counts / _COMPARABLE
        # On each side, the neighbour is the level at which a comparable number of cells have gone by.
        lower = self.running.searchsorted(self.running[:-1] - wanted, side="right") - 1
        upper = self.running.searchsorted(self.running[1:] + wanted) - 1
        # One more level, which both ends reach, stands for no neighbour.
        levels = np.r_[self.levels, np.nan]
        counts = np.r_[self.counts, 0]
        below = self.levels - levels[lower]
        above = levels[upper] - self.levels
        nearest = np.fmin(below, above)
        # A code, or another value apart, is far further from its neighbour than that from its own.
        reach = _UNEVENNESS * np.r_[nearest, 0]
        least = np.maximum(wanted, 2)
        on_grid = (counts[lower] >= least) & (below <= reach[lower])
        on_grid |= (counts[upper] >= least) & (above <= reach[upper])
        # A cell reaches halfway to each neighbour, but not across the space between two clusters.
        widths = np.where(np.isnan(below + above), nearest, np.minimum((below + above) / 2, 1.5 * nearest))
        return np.where(on_grid, widths, np.nan)

    def limit_side(self, place: int) -> int:
        """1 if the cells near a level all lie above it, as at a floor; -1 if below; else 0."""
        count = self.counts[place]
        sides = {1: self.running[place], -1: self.running[-1] - self.running[place + 1]}
        inward = min(sides, key=sides.__getitem__)
        if sides[inward] <= _BEYOND_LIMIT * count:
            return inward
        if sides[inward] > _FAR_BEYOND_LIMIT * self.size:
            return 0
        # Codes for missing cells may lie beyond a limit, but far beyond.
        vicinity = self.neighbours(place, inward).radius(sides[-inward] / 2)
        return inward if self.neighbours(place, -inward).within(vicinity) <= _BEYOND_LIMIT * count else 0

    def holds_a_tail(self, place: int, inward: int) -> bool:
        """Whether a grid's last value has more cells than the next, or than a Gaussian would give it."""
        places = place + inward * np.arange(4)
        if not 0 <= places[-1] < len(self.levels) or np.ptp(self.levels[places]) > 3.5 * self.step:
            return False
        counts = self.counts[places]
        differences = np.array([[1, -1, 0, 0], [1, -3, 3, -1]])  # The third is 0 for a Gaussian's log counts.
        noise = np.sqrt(differences**2 @ (1 / counts))
        return bool((differences @ np.log(counts) > np.maximum(math.log(_TAIL_EXCESS), 3 * noise)).any())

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
        value = float(self.levels[place])
        count = float(self.counts[place])
        share = count / self.size
        inward = self.limit_side(place)
        if not self.stands_out(place, _COMPARABLE if inward else _INTERIOR_EXCESS):
            return None
        near = self.neighbours(place, inward, np.inf if inward else _DILUTION * count)
        if count >= _LEAST_COPIES and (gap := near.gap(count)) > 0:
            # Nothing leads up to it, so it is a cluster of its own, and is made as wide as the others.
            sd = min(gap / 3, self.typical_sd(place))
            return Pile(value, LONE, share, value, sd, low=value - gap, high=value + gap)
        if inward:
            return self.limit(place, inward)
        # At the least, it fills the stretch that holds as many other cells.
        sd = near.radius(min(count, (self.running[-1] - count) / 2)) / math.sqrt(3)
        nearby = np.delete(self.counts, place)[max(0, place - _NEARBY) : place + _NEARBY]
        if nearby.max() * _COMPARABLE <= count:
            # No other value repeats like it, so it is no accident of rounding. Blend it into its cluster.
            sd = max(sd, min(flat_radius(near), near.radius(_DILUTION * count)))
        return Pile(value, LONE, share, value, sd, low=value, high=value)

    def limit(self, place: int, inward: int) -> Pile:
        """The pile at a floor (`inward` is 1) or a ceiling (-1)."""
        value = float(self.levels[place])
        count = float(self.counts[place])
        depth, sd = beyond_limit(self.neighbours(place, inward), count)
        edge = value + inward * self.step / 2
        beyond = self.neighbours(place, -inward)
        has_codes = beyond.within(np.inf) > _BEYOND_LIMIT * count
        reach = beyond.radius(_BEYOND_LIMIT * count) / 2 if has_codes else LARGEST_VALUE
        low, high = sorted([edge, value - inward * reach])
        kind = FLOOR if inward > 0 else CEILING
        return Pile(value, kind, count / self.size, edge - inward * depth, sd, low, high)

    def piles(self, ends_repeat: Array) -> tuple[Pile, ...]:
        """`ends_repeat` says whether each end has enough copies among all rows."""
        heavy = self.counts >= max(_LEAST_COPIES, _LEAST_SHARE * self.size)
        widths = np.where(heavy, self.grid_widths(), np.nan)
        # The grid mass takes care of a cell that is one step wide.
        uneven = (widths > 1.51 * self.step) & (self.counts >= _LEAST_GRID_COPIES)
        heavy[[0, -1]] |= ends_repeat
        lone = heavy & np.isnan(widths) & (len(self.levels) >= LEAST_VALUES)

        found: dict[int, Pile] = {}
        outermost = np.flatnonzero(heavy)[[0, -1] if heavy.any() else []]
        for place in outermost if len(self.levels) >= LEAST_VALUES else []:
            if (inward := self.limit_side(place)) and self.holds_a_tail(place, inward):
                found[place] = self.limit(place, inward)
        candidates = np.flatnonzero(uneven | lone)
        heaviest = candidates[np.argsort(-self.counts[candidates], kind="stable")[:_MOST_PILES]]
        for place in {*heaviest, *np.intersect1d(candidates, outermost).astype(int)} - set(found):
            if uneven[place]:
                value = float(self.levels[place])
                half = float(widths[place]) / 2
                share = float(self.counts[place] / self.size)
                found[place] = Pile(
                    value, GRID, share, value, half / math.sqrt(3), value - half, value + half
                )
            elif pile := self.lone_pile(place):
                found[place] = pile
        return tuple(found[place] for place in sorted(found))

    def support(self, piles: tuple[Pile, ...]) -> Support:
        """The values that a new cell may take."""
        low = float(self.levels[0])
        high = float(self.levels[-1])
        closed = self.counts[[0, -1]] >= max(_LEAST_COPIES, _BOUND_SHARE * self.size)
        closed |= np.isin([low, high], [pile.value for pile in piles])
        spacing = 0.0
        if self.step and (steps := round((high - low) / self.step)) < _MOST_GRID_STEPS:
            places = (self.levels - low) / (high - low) * steps
            if np.abs(places - np.rint(places)).max() < 1e-3:
                spacing = (high - low) / steps
        return Support(
            low if closed[0] else -LARGEST_VALUE, high if closed[1] else LARGEST_VALUE, low, spacing
        )


def find_ties(observations: Observations, found: Survey) -> Ties | None:
    """The rounding steps and the piles of every column; None if no value repeats."""
    ends = np.column_stack([found.low, found.high])
    at_ends = np.column_stack([observations.ends.at_low, observations.ends.at_high])
    sampled_share = found.sample.shape[1] / observations.total
    columns = []
    for feature, cells in enumerate(found.sample):
        step = float(found.step[feature])
        ends_repeat = at_ends[feature] >= _LEAST_COPIES
        cells = cells[~np.isnan(cells)]
        if found.constant[feature] or not len(cells) or not (step or ends_repeat.any()):
            columns.append(ColumnTies())
            continue
        column = _Column(cells, step, ends[feature], at_ends[feature] * sampled_share)
        piles = column.piles(ends_repeat)
        columns.append(ColumnTies(step, piles, column.support(piles)))
    return Ties(tuple(columns)) if any(column.step or column.piles for column in columns) else None
