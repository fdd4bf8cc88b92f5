"""Mixtures that lie close to one centre, described by how they change its scores.

Whiten a row by one of the centre's components, to z. Its *statistics* are 1, then z, then the products of z's
entries within each block, and then its spreads. Under any other mixture, that Gaussian component's score is
the centre's plus a linear function of these statistics. The function's coefficients are the *changes*.

A row's log density changes by the mean of its scores' changes under its shares, plus half their variance,
plus a *remainder*. Over all rows, the first two terms follow from the centre's sums and its missing
information. That is the *expansion*. Only the remainders need the rows, and a sample of them will do:

Give each row a rate that no remainder there exceeds. For a pool of mixtures, draw a Poisson number of events
at each row, with a mean of its rate plus the first mixture's remainder. Weigh every mixture by its expansion,
times 1 + remainder / rate for each event. These weights are exactly the posterior given the events, so a
chain that alternates the two steps is a Gibbs sampler (Zhang and De Sa 2019).
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array, diagonals
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums
from fastgmm.core.terms import Terms
from fastgmm.kernels.rounding import discounted

# A neighbourhood reaches this much further than some tens of draws do, so that few fall outside.
REACH_MARGIN = 2.0
_USUAL_REACH = (1.5, 1.5, 2.0)  # Of so many draws, in units of the root of 2 D / rows.
ALL_ROWS = 1e30  # An oversampling at which every row that has a remainder is visited for certain.
NO_SHARE = 1e30  # A least share that rounds every share down to 0, for an expansion of first order.
_VAST = 1e30  # Stands for an infinite bound, but times 0 is 0.


def statistics_size(parameters: Parameters, terms: Terms) -> int:
    return 1 + parameters.n_features * (parameters.width + 3) // 2 + len(terms.piled)


@dataclass(frozen=True)
class Changes:
    """From a centre to a batch of mixtures, in nats."""

    coefficients: Array  # (batch, K, statistics)
    tilts: Array | None  # Only in a study, as in `Parameters`.
    n_features: int
    width: int

    @classmethod
    def between(cls, centre: Parameters, mixtures: Parameters, terms: Terms) -> "Changes":
        centre = discounted(centre, terms)
        mixtures = discounted(mixtures, terms)
        shape = (mixtures.batch, mixtures.n_components, -1)
        width = centre.width

        # A mixture whitens a row to stretch @ z + shift.
        cholesky = mixtures.each_cholesky()
        stretch = cholesky @ np.linalg.inv(centre.each_cholesky())
        shift = cholesky @ (centre.means - mixtures.means).reshape(*shape, width, 1)
        transposed = stretch.swapaxes(-1, -2)

        constant = mixtures.log_weights - centre.log_weights + np.log(diagonals(stretch)).sum((2, 3))
        constant -= np.square(shift).sum((2, 3, 4)) / 2
        linear = -(transposed @ shift).reshape(shape)
        quadratic = np.eye(width) - transposed @ stretch
        down, across = np.tril_indices(width)
        products = (quadratic[..., down, across] * np.where(down == across, 0.5, 1)).reshape(shape)
        charges = half_precisions(centre, terms.piled) - half_precisions(mixtures, terms.piled)
        coefficients = np.concatenate([constant[..., None], linear, products, charges], axis=2)

        tilts = None if mixtures.tilts is None else mixtures.tilts - centre.tilts
        return cls(coefficients, tilts, mixtures.n_features, width)

    @property
    def flat(self) -> Array:
        """A line for each mixture, in the order of the missing information's."""
        parts = [self.coefficients] if self.tilts is None else [self.coefficients, self.tilts]
        return np.hstack([part.reshape(len(part), -1) for part in parts])

    @functools.cached_property
    def reach(self) -> Array:
        """(batch, K, 3). A score that is q short of its peak changes by at most a + b sqrt(q) + c q."""
        shape = self.coefficients.shape[:2]
        down, across = np.tril_indices(self.width)
        ends = np.cumsum([1, self.n_features, self.n_features // self.width * len(down)])
        constant, linear, products, _ = np.split(self.coefficients, ends, axis=2)
        places = np.zeros((self.width, self.width), int)
        places[down, across] = places[across, down] = range(len(down))
        quadratic = products.reshape(*shape, -1, len(down))[..., places] * (1 + np.eye(self.width))
        # The eighth root of the sum of the eigenvalues' eighth powers is a cheap bound on the greatest.
        greatest = np.square(np.linalg.matrix_power(quadratic, 4)).sum((3, 4)).max(2) ** (1 / 8)
        return np.stack([np.abs(constant[..., 0]), np.sqrt(2 * np.square(linear).sum(2)), greatest], axis=2)

    def greatest_reach(self) -> Array:
        """(K, 3). It holds for all the mixtures, and in a study for all the levels."""
        reach = self.reach.max(axis=0)
        if self.tilts is not None:
            reach[:, 0] += np.abs(self.tilts).max(axis=(0, 2))
        return reach

    def only(self, kept: Array) -> "Changes":
        """With no change for the mixtures that are not `kept`."""
        if kept.all():
            return self
        tilts = None if self.tilts is None else np.where(kept[:, None, None], self.tilts, 0.0)
        return replace(self, coefficients=np.where(kept[:, None, None], self.coefficients, 0.0), tilts=tilts)


def half_precisions(parameters: Parameters, features: Array) -> Array:
    """What a unit of spread in each of these features takes from each component's score."""
    cholesky = parameters.each_cholesky()
    precisions = np.einsum("nkcij,nkcij->nkcj", cholesky, cholesky).reshape(parameters.means.shape)
    return precisions[..., features] / 2


def most_changes(
    centre: Parameters, reach: Array, scores: Array, seen: Array, levels: Array | None, are_noisy: bool
) -> Array:
    """In the scores, shaped (K, rows), of rows that have only the cells that are `seen`.

    Each is the log of the mean of exp(change) over the row's whitened true value. That value is m + e, where
    e is no wider than a standard normal, and the row's own shortfall is at least that of m. Without errors,
    e has a dimension for each gap, and is at right angles to m.
    """
    log_heights = np.log(diagonals(centre.each_cholesky()[0]) / np.sqrt(2 * np.pi)).reshape(len(reach), -1)
    log_weights = centre.log_weights.T if levels is None else centre.level_log_weights[0][:, levels]
    shortfalls = np.maximum(log_weights + log_heights @ seen - scores, 0)
    unknowns = len(seen) if are_noisy else len(seen) - seen.sum(axis=0)

    a, b, c = reach.T[..., None]
    c = 2 * c if are_noisy else c
    # The change grows by so much for each unit of e's squared length, which is a chi-squared at most.
    slope = c / 2 + b / np.sqrt(8)
    # Half of this would do. The rest covers the grid masses that missing cells do not owe.
    per_unknown = np.where(slope < 0.5, -np.log1p(-2 * slope, where=slope < 0.5, out=np.zeros_like(b)), _VAST)
    return a + b * (np.sqrt(shortfalls) + 1 / np.sqrt(8)) + c * shortfalls + per_unknown * unknowns


class Neighbourhood(NamedTuple):
    """The mixtures whose changes from `centre` are within `reach`, and how a tally is to weigh them."""

    centre: Parameters
    reach: Array  # (K, 3), as in `Changes`.
    is_curved: bool = False  # Whether the expansion has its second order.
    # A row's rate over the bound on its remainder; at least 1. The noise's variance falls in proportion.
    oversampling: float = ALL_ROWS

    @classmethod
    def of_posterior(cls, centre: Parameters, counts: Array) -> "Neighbourhood":
        """Roughly that which would hold the draws, were the labels known."""
        sds = np.sqrt(2 * centre.n_features / (counts + 1))
        return cls(centre, REACH_MARGIN * np.outer(sds, _USUAL_REACH), True, 1.0)

    @property
    def rates(self) -> Array:
        """Roughly a row's rate, for each unit of its share in a component that is not its top."""
        shortfall = self.centre.n_features
        changes = np.minimum(2 * self.reach @ np.sqrt([1, shortfall, shortfall**2]) / REACH_MARGIN, 30)
        orders = changes**3 if self.is_curved else changes**2 + changes**3
        return self.oversampling * np.exp(changes) * orders / 4

    def holds(self, changes: Changes) -> Array:
        has_tilts_in_range = changes.tilts is None or np.isfinite(changes.tilts).all(axis=(1, 2))
        return np.asarray((changes.reach <= self.reach).all(axis=(1, 2)) & has_tilts_in_range)


class Proposals(NamedTuple):
    """What a tally pass takes: pools of equal size, one after another, of mixtures near one centre."""

    mixtures: Parameters
    changes: Changes
    reach: Array  # (K, 3): the greatest of theirs.
    neighbourhood: Neighbourhood
    pools: int
    seed: tuple[int, ...]  # Of the events.
    least_share: float  # That which the expansion's missing information was found with.
    allowance: float  # By how much the components that are left out may change the result, for each row.

    def of_level(self, level: int) -> "Proposals":
        """In a study, the plain mixtures that one level's rows follow."""
        assert self.changes.tilts is not None
        coefficients = self.changes.coefficients.copy()
        coefficients[..., 0] += self.changes.tilts[..., level]
        return self._replace(
            mixtures=self.mixtures.of_level(level),
            changes=replace(self.changes, coefficients=coefficients, tilts=None),
            reach=np.column_stack([np.abs(coefficients[..., 0]).max(axis=0), self.reach[:, 1:]]),
            neighbourhood=self.neighbourhood._replace(centre=self.neighbourhood.centre.of_level(level)),
            seed=(*self.seed, level),
        )


@dataclass(frozen=True)
class Tally:
    sums: Sums  # Without moments.
    variances: Array  # Of the noise in each log likelihood.

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.sums + other.sums, self.variances + other.variances)

    @classmethod
    def exact(cls, sums: Sums) -> "Tally":
        return cls(sums.tallies(), np.zeros(len(sums.packed)))
