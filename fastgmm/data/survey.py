"""One look over the data: what the default prior, the units and the search need to know."""

import functools
from dataclasses import dataclass

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.observations import Observations
from fastgmm.data.stretches import Stretches
from fastgmm.data.table import LARGEST_VALUE
from fastgmm.data.units import Units

_SAMPLE_ROWS = 1 << 15
_SAMPLE_CELLS = 1 << 22
_MOST_OFF_GRID = 1000
_NOISE = 1e-12  # As a share of a column's range.
_CLEAR_OF_NOISE = 1e4
_OFF_GRID = 1e-3  # In steps.
# A column with fewer distinct values, such as a binary one, has no spread that a pile could belong to.
LEAST_VALUES = 5
# As a share of the least gap. With the whole gap, the two nearest rows would pass for one rounded cluster.
_STEP_OF_COPIES = 1 / 6


@dataclass(frozen=True)
class Survey:
    low: Array
    high: Array
    sample: Array  # (features, rows), in random order
    places: Array  # Of those rows in the table.
    step: Array  # The least gap between the values of a column that has ties; else 0.
    dependent: Array  # Whether each column is a linear function of earlier ones.
    stretches: tuple[Stretches, ...]  # Of each column's sample and ends.

    @property
    def constant(self) -> Array:
        return self.low == self.high

    @property
    def span(self) -> Array:
        return np.where(self.constant, 1.0, self.high - self.low)

    @property
    def widest_span(self) -> float:
        return float((self.high - self.low).max()) or 1.0

    def repeated_values(self) -> list[Array]:
        """Each column's ends and the values that repeat in its sample, in order."""
        found = []
        for column, low, high in zip(self.sample, self.low, self.high, strict=True):
            levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
            found.append(np.union1d(levels[counts > 1], [low, high]))
        return found

    def units(self, one_scale: bool) -> Units:
        """Centred on the median, which keeps float32 fine for most rows despite outliers."""
        scale = np.full(len(self.low), self.widest_span) if one_scale else self.span
        seen = [column[~np.isnan(column)] for column in self.sample]
        centre = [
            np.median(column) if len(column) else low for column, low in zip(seen, self.low, strict=True)
        ]
        return Units(np.array(centre), scale)


def least_gap(levels: Array) -> float:
    """The least gap between sorted values, leaving out float noise, such as that of 0.3 - 0.1 beside 0.2."""
    gaps = np.diff(levels)
    noise = _NOISE * (levels[-1] - levels[0])
    real = gaps[gaps > noise].min()
    # A tight cluster has tiny gaps too, but then there are gaps of every size.
    return float(real if real > _CLEAR_OF_NOISE * noise else gaps.min())


def _off_grid(grids: dict[int, tuple[float, float]], values: Array) -> dict[int, Array]:
    off_grid = {}
    for feature, (low, step) in grids.items():
        places = (values[feature] - low) / step
        off_grid[feature] = np.unique(values[feature, np.abs(places - np.rint(places)) > _OFF_GRID])[
            :_MOST_OFF_GRID
        ]
    return off_grid


def _join_off_grid(first: dict[int, Array], second: dict[int, Array]) -> dict[int, Array]:
    return {
        feature: np.union1d(values, second[feature])[:_MOST_OFF_GRID] for feature, values in first.items()
    }


def _are_copies(sample: Array, levels: Array, step: float) -> bool:
    """Whether a column's few values repeat only as whole rows do, and lie on no grid that rounding leaves."""
    places = (levels - levels[0]) / step
    if not len(levels) < LEAST_VALUES or np.abs(places - np.rint(places)).max() < _OFF_GRID:
        return False
    varying = sample[(sample != sample[:, :1]).any(axis=1)]
    return len(varying) > 1 and np.unique(varying, axis=1).shape[1] == len(levels)


def _steps(observations: Observations, sample: Array) -> Array:
    """A sample can miss the values that would narrow a wide gap, so those are sought in all rows."""
    low = observations.ends.low
    high = observations.ends.high
    steps = np.zeros(len(sample))
    levels = {}
    for feature, column in enumerate(sample):
        seen = column[~np.isnan(column)]
        if low[feature] < high[feature] and len(distinct := np.unique(seen)) < len(seen):
            levels[feature] = np.union1d(distinct, [low[feature], high[feature]])
            steps[feature] = least_gap(levels[feature])
    grids = {i: (low[i], steps[i]) for i in levels if steps[i] > 1e-3 * (high[i] - low[i])}
    if grids and sample.shape[1] < observations.total:
        for feature, off_grid in observations.fold(
            functools.partial(_off_grid, grids), _join_off_grid
        ).items():
            steps[feature] = least_gap(np.union1d(levels[feature], off_grid))
    for feature, own in levels.items():
        if _are_copies(sample, own, steps[feature]):
            steps[feature] *= _STEP_OF_COPIES
    return steps


def _dependent(sample: Array) -> Array:
    """Columns that earlier ones explain to within the rounding of their own values."""
    sample = sample[:, ~np.isnan(sample).any(axis=0)]
    features, rows = sample.shape
    dependent = np.zeros(features, bool)
    if rows <= 2 * features or features > 512:
        return dependent
    sample = sample[:, : max(4096, 4 * features)]
    single = (np.abs(sample) < 1e38).all() and (sample == sample.astype(np.float32)).all()
    whole = (sample == np.rint(sample)).all()
    rounding = np.finfo(np.float32 if single and not whole else np.float64).eps
    centred = sample - sample[:, :1]
    centred -= centred.mean(axis=1, keepdims=True)
    basis = np.empty((0, sample.shape[1]))
    for feature, column in enumerate(centred):
        residual = column - (basis @ column) @ basis
        residual -= (basis @ residual) @ basis
        noise = rounding * np.abs(sample[feature]).max() + 1e-13 * column.std()
        if residual.std() > noise:
            basis = np.vstack([basis, residual / np.linalg.norm(residual)])
        else:
            dependent[feature] = column.std() > 1e4 * noise
    return dependent


def survey(observations: Observations, plain_ranges: bool = False) -> Survey:
    """With `plain_ranges` it looks for no voids."""
    table = observations.table
    low = observations.ends.low
    high = observations.ends.high
    for feature in np.flatnonzero(np.isnan(low))[:1]:
        raise ValueError(f"{table.column_label(feature)} has nothing observed: every cell is missing")
    for feature in np.flatnonzero((high > low) & (high - low < 1 / LARGEST_VALUE))[:1]:
        raise ValueError(f"{table.column_label(feature)} spans less than {1 / LARGEST_VALUE:g}; rescale it")
    # The model follows from the sample, so the sample must not follow from the user's seed.
    size = min(_SAMPLE_ROWS, max(1024, _SAMPLE_CELLS // table.n_features))
    sample, places = observations.sample_and_places(size, np.random.default_rng(0))
    stretches = tuple(
        Stretches.whole(*ends) if plain_ranges else Stretches.of(np.r_[ends, column[~np.isnan(column)]])
        for column, *ends in zip(sample, low, high, strict=True)
    )
    return Survey(low, high, sample, places, _steps(observations, sample), _dependent(sample), stretches)
