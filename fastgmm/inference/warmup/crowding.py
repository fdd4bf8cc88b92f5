"""What the passes about a centre cost, in the units of `engines.effort`."""

from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.engines.effort import UPDATING_A_PARAMETER, Costs
from fastgmm.engines.engine import MOST_LEFT_OUT, Engine
from fastgmm.passes.cpu.kernels.nearby.information import LEAST_WEIGHT
from fastgmm.passes.neighbourhood import statistics_size

# These were fitted to timings.
_MIXING_AN_ENTRY = 20  # In a tally, for each mixture: an exponential, and its part in the counts.
_CLOSING_A_ROW = 25  # The same, for each row that has entries.
_WRITING_A_STATISTIC = 55
_COLOURING = 2  # For each pair of parameters.
_PYTHON_IN_A_PROPOSAL = 2e6
_PYTHON_IN_A_LEVEL = 5e7  # For each read of a study.
_COPYING = 1e3  # A change, for each level.
_GATHERING_A_PAIR = 900  # In the information pass.
_PRODUCT_OF_STATISTICS = 3.5
_DIFFERENCING = 1.5e4  # For each pair of parameters.
_DENSE_FACTORING = 20  # For each triple.

PROPOSALS_PER_READ = 256  # Beside so many, the read itself costs little.


class Crowding(NamedTuple):
    """How many components compete for a row, on average. Passes about a centre cost in proportion."""

    entries: float  # See `passes.cpu.kernels.nearby.tallies`. A settled row has none.
    unsettled: float  # The share of the rows that have entries.
    pairs: float  # That the information pass gathers.

    @classmethod
    def of(cls, shares: Array, n_rows: int) -> "Crowding":
        """From the shares, shaped (K, rows), of a sample of `n_rows`."""
        entries = (shares > MOST_LEFT_OUT / n_rows).sum(axis=0)
        with_others = shares * (1 - shares)
        # A component's own pair, and at least half a pair with another.
        pairs = 1.5 * np.minimum(1, with_others / LEAST_WEIGHT).sum(axis=0)
        return cls(float((entries * (entries > 1)).mean()), float((entries > 1).mean()), float(pairs.mean()))

    def proposal_cost(self, mode: Parameters, engine: Engine) -> float:
        """Of one mixture in a tally."""
        size = statistics_size(mode, engine.terms)
        per_read = (1 + self.entries) * size * _WRITING_A_STATISTIC + 2 * mode.n_components * size
        per_row = self.entries * (size + _MIXING_AN_ENTRY) + self.unsettled * _CLOSING_A_ROW
        parameters = mode.n_components * (size + mode.n_levels)
        preparing = parameters * (UPDATING_A_PARAMETER + _COLOURING * parameters) + _PYTHON_IN_A_PROPOSAL
        preparing += mode.n_levels * (
            _PYTHON_IN_A_LEVEL / PROPOSALS_PER_READ + _COPYING * mode.n_components * size
        )
        shape = (mode.n_components, mode.n_features, mode.width)
        irregular = Costs.of(*shape, 0, engine.observations.n_irregular).sharing
        return engine.n_regular * (per_row + per_read / PROPOSALS_PER_READ) + irregular + preparing

    def curvature_cost(self, mode: Parameters, engine: Engine) -> float:
        size = statistics_size(mode, engine.terms)
        parameters = mode.n_components * (size + mode.n_levels)
        per_row = self.pairs * (_GATHERING_A_PAIR + _PRODUCT_OF_STATISTICS * size**2)
        matrices = parameters**2 * (_DIFFERENCING + _DENSE_FACTORING * parameters)
        return engine.n_regular * per_row + matrices + 4 * engine.costs(mode).gradient
