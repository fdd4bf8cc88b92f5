"""The density against which a row is judged an outlier, whether or not the fit needed a background."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.sums import HALF_A_ROW
from fastgmm.data.background import EXPECTED_ROWS, LEAST_REACH
from fastgmm.data.measurement import entries
from fastgmm.data.rows import Rows
from fastgmm.model.components.base import ComponentType
from fastgmm.model.prediction import FittedParameters
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.run import Run

_REACHES = np.geomspace(
    1e6, LEAST_REACH, 400
)  # In sds. The furthest is that of a million rows with Cauchy tails.


class OutlierThreshold(NamedTuple):
    """A background of the usual tiny weight, over just what the components span.

    The fit's own may have been dropped, or thinned by a wild value.
    """

    log_weight: float
    widths: Array

    @classmethod
    def of(
        cls, component_type: ComponentType, typical: FittedParameters, draws: Draws, run: Run
    ) -> "OutlierThreshold":
        counts = draws.counts.mean(axis=(0, 1))
        filled = counts >= min(HALF_A_ROW, counts.max())
        sds = np.sqrt(typical.variances[filled])
        # A component reaches as far as half a row is expected beyond.
        tails = component_type.standard_cdf(-_REACHES)
        reaches = np.interp(HALF_A_ROW / np.maximum(counts[filled], 1), tails, _REACHES)[:, None] * sds
        widths = _length_covered(typical.means[filled] - reaches, typical.means[filled] + reaches)
        # An idle column favours neither side, so it gets the peak of its noise.
        is_constant = np.ptp(draws.spread_evenly(2).means, axis=(0, 1)) == 0
        is_constant &= draws.sizes.size > 1
        widths[is_constant] = math.sqrt(2 * math.pi) * sds[0, is_constant]
        for relation in run.encoding.relations:
            widths[relation.column] = math.sqrt(2 * math.pi) * relation.noise
        return cls(math.log(EXPECTED_ROWS / run.n_observations), widths)

    def at(self, rows: Rows) -> Array:
        """The log of the weight times the density, at the observed cells of rows in fitted units."""
        widths = self.widths[:, None]
        if (errors := rows.details.errors) is not None:
            down, across = entries(len(widths), len(errors))
            widths = widths + 2 * LEAST_REACH * np.sqrt(errors[down == across])
        log_volumes = np.where(np.isnan(rows.values), 0, np.log(widths)).sum(axis=0)
        return self.log_weight - log_volumes


def _length_covered(lows: Array, highs: Array) -> Array:
    """By the union of each column's intervals, which are shaped (interval, column)."""
    lows = np.sort(lows, axis=0)
    highs = np.sort(highs, axis=0)
    return highs[-1] - lows[0] - np.maximum(lows[1:] - highs[:-1], 0).sum(axis=0)
