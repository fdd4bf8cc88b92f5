"""One look over the data: what the default prior, the units and the start need to know."""

import warnings
from dataclasses import dataclass

import numpy as np

from fastgmm.data.observations import Observations
from fastgmm.data.table import LARGEST_VALUE
from fastgmm.data.units import Units
from fastgmm.errors import DataWarning
from fastgmm.kernels.layout import Array

_SAMPLE_ROWS = 1 << 15
_SAMPLE_CELLS = 1 << 22


@dataclass(frozen=True)
class Survey:
    low: Array
    high: Array
    sample: Array  # (features, rows), in random order
    step: Array  # The least gap between the values of a column that has ties; else 0.
    dependent: Array  # Whether each column is a linear function of earlier ones.
    notes: tuple[str, ...]

    @property
    def constant(self) -> Array:
        return self.low == self.high

    @property
    def span(self) -> Array:
        return np.where(self.constant, 1.0, self.high - self.low)

    @property
    def widest_span(self) -> float:
        return float((self.high - self.low).max()) or 1.0

    def units(self, one_scale: bool) -> Units:
        """Centred on the median, which keeps float32 fine for most rows despite outliers."""
        scale = np.full(len(self.low), self.widest_span) if one_scale else self.span
        seen = [column[~np.isnan(column)] for column in self.sample]
        centre = [
            np.median(column) if len(column) else low for column, low in zip(seen, self.low, strict=True)
        ]
        return Units(np.array(centre), scale)


def _step(column: Array) -> float:
    gaps = np.diff(np.sort(column))
    return float(gaps[gaps > 0].min()) if (gaps == 0).any() and (gaps > 0).any() else 0.0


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


def survey(observations: Observations) -> Survey:
    table, low, high = observations.table, observations.low, observations.high
    for feature in np.flatnonzero(np.isnan(low))[:1]:
        raise ValueError(f"{table.column_label(feature)} has nothing observed: every cell is missing")
    for feature in np.flatnonzero((high > low) & (high - low < 1 / LARGEST_VALUE))[:1]:
        raise ValueError(f"{table.column_label(feature)} spans less than {1 / LARGEST_VALUE:g}; rescale it")
    # The model follows from the sample, so the sample must not follow from the user's seed.
    size = min(_SAMPLE_ROWS, max(1024, _SAMPLE_CELLS // table.n_features))
    sample = observations.sample(size, np.random.default_rng(0))
    dependent = _dependent(sample)
    notes = [
        f"{', '.join(table.column_label(feature) for feature in np.flatnonzero(flags))}: {problem}"
        for flags, problem in ((low == high, "constant"), (dependent, "a linear function of earlier columns"))
        if flags.any()
    ]
    step = np.array([_step(column) for column in sample])
    return Survey(low, high, sample, step, dependent, tuple(notes))


def warn_of_idle_columns(found: Survey) -> None:
    if found.notes:
        warnings.warn(
            "; ".join(found.notes) + ". Such columns add nothing to the fit.", DataWarning, stacklevel=3
        )
