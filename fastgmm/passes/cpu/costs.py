"""What the CPU's passes cost, in multiplications. Two cores do about 1e11 in a second."""

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.terms import Terms
from fastgmm.passes.backend import Crowding, PassCosts, RowMix
from fastgmm.passes.neighbourhood import statistics_size

# These were fitted to timings.
IRREGULAR_COST = 16  # Of an irregular row's arithmetic, in regular rows.
_VISITING_AN_IRREGULAR_ROW = 4e3
_EXPONENTIAL = 8  # For each row and component.
_ADDING_A_ROW = 4  # For each of its sums, when it is drawn to one component.
_DRAWING_A_LABEL = 50
_SHARING_A_ROW = 20
_MIXING_AN_ENTRY = 20  # In a tally, for each mixture: an exponential, and its part in the counts.
_CLOSING_A_ROW = 25  # The same, for each row that is visited.
_WRITING_A_STATISTIC = 55
_BOUNDING = 3  # A row's remainder, in scorings.
_VISITS_PER_RATE = 2  # Half of the events do not count.
_PYTHON_IN_A_LEVEL = 5e7  # For each tally of a study.
_COPYING = 1e3  # A change, for each level.
_GATHERING_A_PAIR = 900  # In the information pass.
_PRODUCT_OF_STATISTICS = 3.5
_SOLVING = 2  # For each statistic of an irregular entry, in a tally.
_FACTORING = 2  # The same, times the width, where its row has errors.
_MIXING_AN_IRREGULAR_ENTRY = 30
_SCREENING_AN_IRREGULAR_ROW = 1.5e4
_EXPECTING_A_TRUE_VALUE = 5e4  # In the information pass.


def _scoring(mixture: Parameters) -> float:
    return mixture.n_components * (mixture.values_each + _EXPONENTIAL)


class CpuCosts(PassCosts):
    def workload(self, rows: RowMix) -> int:
        return rows.regular + IRREGULAR_COST * rows.irregular

    def draw(self, mixture: Parameters, rows: RowMix) -> float:
        per_row = _scoring(mixture) + _ADDING_A_ROW * mixture.values_each + _DRAWING_A_LABEL
        return self.workload(rows) * per_row + _VISITING_AN_IRREGULAR_ROW * rows.irregular

    def expect(self, mixture: Parameters, rows: RowMix) -> float:
        # Sharing a row among all components costs as scoring does.
        per_row = 2 * _scoring(mixture) + _SHARING_A_ROW
        return self.workload(rows) * per_row + _VISITING_AN_IRREGULAR_ROW * rows.irregular

    def crowding(self, shares: Array, rates: Array, allowance: float, least_share: float) -> Crowding:
        others = np.where(shares < shares.max(axis=0), shares, 0)
        visits = np.minimum(1, _VISITS_PER_RATE * (others * rates[:, None]).sum(axis=0))
        entries = 1 + (others > allowance).sum(axis=0)
        # A component's own pair, and at least half a pair with another.
        pairs = 3 * np.minimum(1, others / least_share).sum(axis=0)
        return Crowding(*(float(part.mean()) for part in (entries, entries * visits, visits, pairs)))

    def tally(self, mixture: Parameters, terms: Terms, rows: RowMix, crowding: Crowding, batch: int) -> float:
        size = statistics_size(mixture, terms)
        per_read = crowding.entries * size * _WRITING_A_STATISTIC + _BOUNDING * _scoring(mixture)
        per_row = crowding.entries * (size + _MIXING_AN_ENTRY) + crowding.visited * _CLOSING_A_ROW
        per_level = _PYTHON_IN_A_LEVEL / batch + _COPYING * mixture.n_components * size
        per_entry = (
            _SOLVING + _FACTORING * mixture.width * rows.are_noisy
        ) * size + _MIXING_AN_IRREGULAR_ENTRY
        irregular = rows.irregular * (crowding.contenders * per_entry + _SCREENING_AN_IRREGULAR_ROW / batch)
        return rows.regular * (per_row + per_read / batch) + irregular + mixture.n_levels * per_level

    def information(self, mixture: Parameters, terms: Terms, rows: RowMix, crowding: Crowding) -> float:
        products = _PRODUCT_OF_STATISTICS * statistics_size(mixture, terms) ** 2
        per_regular = crowding.pairs * (_GATHERING_A_PAIR + products) + 2 * _scoring(mixture)
        per_irregular = (1 + crowding.pairs) * (_EXPECTING_A_TRUE_VALUE + 2 * products)
        return rows.regular * per_regular + rows.irregular * per_irregular
