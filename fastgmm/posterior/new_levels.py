"""Draws the weights of samples that were not in the fit, with the components as they were fitted.

Each draw of the components gets a chain of its own, whose Gibbs sweeps move the weights alone. So the new
rows do not change the components, but the components' uncertainty reaches the weights.
"""

import functools
from dataclasses import dataclass

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import FOR_PARAMETERS, Randomness
from fastgmm.data.encoding import Encoding
from fastgmm.data.observations import Observations
from fastgmm.data.table import Table
from fastgmm.data.units import Units
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.model.components.base import ComponentType
from fastgmm.model.prediction import FittedParameters, for_scoring
from fastgmm.model.weights.by_level import LevelWeights
from fastgmm.passes.backend import Backend

# Chains begin where EM ends: when a step moves no count by more than this many of its sds, or after so many.
_EM_TOLERANCE = 0.02
_EM_STEPS = (8, 300)
# They then drop so many times the sweeps in which an offset falls by a factor of e, within these limits.
_RELAXATIONS = 3
_BURN_IN = (10, 100)


@dataclass(frozen=True)
class NewLevels:
    """The likelihood of some rows, under a batch of fitted components."""

    likelihood: Likelihood
    weights: LevelWeights
    components: Parameters

    @classmethod
    def of(
        cls,
        table: Table,
        row_counts: Array | None,
        draws: FittedParameters,
        *,
        component_type: ComponentType,
        encoding: Encoding,
        concentration: float,
        backend: Backend,
    ) -> "NewLevels":
        """`table` has levels, and is in fitted units."""
        components, units = for_scoring(component_type, encoding, draws)
        if table.errors is None:
            # The lines are finished here, since an encoding may make gaps that a shard would not expect.
            names = tuple(map(str, range(table.n_features + len(encoding.piled))))
            table = table.remade(functools.partial(_lines, encoding, units), names)
        observations = Observations(table, row_counts)
        if not observations.total:
            raise ValueError("a new sample's weights need some row with something observed")
        own_units = Units.plain(table.n_features) if table.errors is None else units
        terms = encoding.terms(units, component_type.radial)
        if encoding.background is not None and encoding.background.is_learnt:
            terms.background[0] -= np.log1p(-np.exp(encoding.background.log_weight))
        likelihood = Likelihood(observations, own_units, "auto", backend, terms=terms)
        likelihood.ensure_precision(components.coarseness().max())
        return cls(likelihood, LevelWeights(concentration, observations.level_rows), components)

    def _start(self) -> tuple[Array, int]:
        """The levels' log weights at their mode under the first draw, and the burn-in that chains need."""
        first = self.components.take([0])
        parameters = first.with_tilts(np.zeros((*first.log_weights.shape, len(self.weights.rows))))
        # A component that the fit left empty may have a weight of exactly 0.
        parameters.log_weights[:] = np.maximum(parameters.log_weights, -np.log(self.likelihood.n_rows + 1))
        counts = np.zeros_like(parameters.level_log_weights)
        moves = []
        for step in range(1, _EM_STEPS[1] + 1):
            sums = self.likelihood.expect(parameters)
            assert sums.level_counts is not None
            self.weights.estimate(parameters, sums)
            moves.append(np.abs((sums.level_counts - counts) / np.sqrt(sums.level_counts + 1)).max())
            counts = sums.level_counts
            if step >= _EM_STEPS[0] and moves[-1] < _EM_TOLERANCE:
                break
        # Sweeps forget an offset at the rate at which EM closes in (Liu 1994). A tiny move is only rounding.
        rate = moves[-1] / moves[-2] if moves[-2] > _EM_TOLERANCE / 100 else 0.0
        burn_in = _RELAXATIONS / max(1 - rate, _RELAXATIONS / _BURN_IN[1])
        return parameters.level_log_weights, max(_BURN_IN[0], round(burn_in))

    def draw(self, length: int, rng: np.random.Generator) -> Array:
        """So many draws for each chain, shaped (chain, draw, K, level)."""
        log_weights, burn_in = self._start()
        log_weights = log_weights.repeat(self.components.batch, axis=0)
        parameters = self.components.copy().with_tilts(np.empty_like(log_weights))
        self.weights.assign(parameters, log_weights)
        keys = rng.integers(2**64, size=parameters.batch, dtype=np.uint64)
        kept = []
        for clock in range(burn_in + length):
            randomness = Randomness(keys, clock)
            sums = self.likelihood.draw(parameters, randomness)
            self.weights.draw(parameters, sums, randomness.streams(FOR_PARAMETERS))
            if clock >= burn_in:
                kept.append(np.exp(parameters.level_log_weights))
        return np.stack(kept, axis=1)


def _lines(encoding: Encoding, units: Units, values: Array) -> Array:
    """As the passes take them. A row with nothing observed stays all NaN, so that it is dropped."""
    lines = encoding.rows(values, units).lines
    lines[:, np.isnan(lines[: len(values)]).all(axis=0)] = np.nan
    return lines
