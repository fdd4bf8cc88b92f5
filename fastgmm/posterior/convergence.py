"""The verdict on a run."""

from dataclasses import dataclass

import numpy as np

from fastgmm.kernels.layout import Array
from fastgmm.model.family import variances_of
from fastgmm.posterior.diagnostics import TARGET_ESS, diagnose, r_hat_limit
from fastgmm.posterior.trace import Draws

# Past this R-hat, chains differ by more than they wander.
_APART = 1.3


@dataclass(frozen=True)
class Verdict:
    """The worst of each component's weight, means and variances; NaN where it is not filled."""

    filled: Array
    r_hat: Array
    ess: Array  # The lesser of bulk and tail.
    limit: float
    chains: int
    spare: bool  # Whether some component is ever empty.

    @property
    def least_ess(self) -> float:
        return float(self.ess[self.filled].min())

    @property
    def worst_r_hat(self) -> float:
        return float(self.r_hat[self.filled].max())

    @property
    def converged(self) -> bool:
        return self.least_ess >= TARGET_ESS and self.worst_r_hat <= self.limit

    @property
    def apart(self) -> Array:
        return self.r_hat > _APART

    def failure(self) -> str:
        if np.isnan(self.least_ess):
            return "there are too few draws to judge"
        failures = []
        if self.least_ess < TARGET_ESS:
            failures.append(
                f"component {np.nanargmin(self.ess)} has an ESS of {self.least_ess:.0f} (needs {TARGET_ESS})"
            )
        if self.worst_r_hat > self.limit:
            worst = np.nanargmax(self.r_hat)
            failures.append(
                f"component {worst} has an R-hat of {self.worst_r_hat:.3f} (limit {self.limit:.3f})"
            )
        if self.chains > 1 and self.apart.any():
            failures.append(
                f"the chains disagree on components {np.flatnonzero(self.apart).tolist()}, so they are in "
                "different modes or far from mixed, and the summaries average over them"
            )
        return "; ".join(failures)


def judge(draws: Draws) -> Verdict:
    """Judge aligned draws. A component is filled if it holds rows in 95% of any one chain."""
    chains, _, components, features = draws.means.shape
    filled = ((draws.counts >= 0.5).mean(axis=1) >= 0.95).any(axis=0)
    filled[0] = True
    variances = variances_of(draws.blocks, components, features)
    r_hat, ess = np.full((2, components), np.nan)
    for k in np.flatnonzero(filled):
        found = diagnose(
            np.concatenate([draws.weights[:, :, k, None], draws.means[:, :, k], variances[:, :, k]], axis=2)
        )
        r_hat[k], ess[k] = found.r_hat.max(), np.minimum(found.ess_bulk, found.ess_tail).min()
    limit = r_hat_limit(int(filled.sum()) * (1 + 2 * features), chains)
    return Verdict(filled, r_hat, ess, limit, chains, bool((draws.counts < 0.5).any()))
