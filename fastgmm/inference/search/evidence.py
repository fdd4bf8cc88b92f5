"""The one score by which the search ranks modes: their approximate log evidence."""

import math
from dataclasses import dataclass

import numpy as np

from fastgmm.inference.search.em import Mode
from fastgmm.model.k_prior import KPrior
from fastgmm.model.model import Model

# A mean's default prior spans about 20 of a cluster's sds, and this is the log of that.
_LOG_PRIOR_SPAN = 3.0
_SHORTFALL_PRICE = 100.0  # In nats a row: more than any needless component loses.


@dataclass(frozen=True)
class Evidence:
    """Adds what `Mode.evidence` leaves out: the terms that depend on how many components hold rows."""

    model: Model
    k_prior: KPrior
    rows: int
    # Where components only describe a density: what each must add to every row's log density, beyond paying
    # for its parameters, and how few of them may hold rows.
    price: float = 0.0
    fewest: int = 1

    def __call__(self, mode: Mode) -> float:
        return mode.evidence + self.of_size(mode.size)

    def of_size(self, filled: int) -> float:
        shortfall = max(self.fewest - filled, 0)
        return self._log_prior(filled) - self.rows * (self.price * filled + _SHORTFALL_PRICE * shortfall)

    def _log_prior(self, filled: int) -> float:
        if not self.k_prior.fixed:
            by_size = self.k_prior.log_joint(
                min(filled, self.k_prior.most), self.rows, self.model.weights.concentration
            )
            return float(np.logaddexp.reduce(by_size))
        # The filled components can take their places among the K in this many ways.
        spare = max(self.k_prior.most - filled, 0)
        labellings = math.lgamma(self.k_prior.most + 1) - math.lgamma(spare + 1)
        if self._spare_components_share():
            # `Mode.evidence` charges a component N ** -1/2 for each parameter, as if the rows fixed it. On
            # a shared cluster they fix neither its weight nor its mean, so that much is given back.
            return labellings + filled * math.log(self.rows)
        return labellings

    def _spare_components_share(self) -> bool:
        """Whether a component that the rows do not need would rather share a cluster than be empty.

        To be empty its weight must be below 1 / N, which has a prior probability of N ** -concentration. To
        share, it must be so like its twin that the rows cannot tell. The covariance absorbs a gap d between
        their means up to its third power, so N d ** 6 < 1. A gap e between their covariances shows at its
        second power, so N e ** 4 < 1. That has a probability of N ** -(1/6 a mean + 1/4 a covariance entry),
        times the share of each mean's prior that one sd spans.
        """
        family = self.model.family
        features = self.model.prior.means.n_features
        entries = 0 if family.tied else family.free_entries(1, features)
        power = self.model.weights.concentration - features / 6 - entries / 4
        return power * math.log(self.rows) > _LOG_PRIOR_SPAN * features
