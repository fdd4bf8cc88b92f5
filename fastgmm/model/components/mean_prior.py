"""The prior on a component's mean. Features are independent, and each has a mixture of Normals."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fastgmm.core.arrays import Array
from fastgmm.data.survey import Survey
from fastgmm.data.units import Units

# Where a column has voids, this much of its prior still spans the whole range, for what the survey missed.
_WHOLE_RANGE_WEIGHT = 0.1


class MeanPrior(NamedTuple):
    """Its arrays are shaped (part, feature). It has one part, unless far values leave voids in a column."""

    log_weights: Array
    centres: Array
    precisions: Array

    @classmethod
    def of(cls, weights: Array, centres: Array, sds: Array, units: Units) -> "MeanPrior":
        """In standardised units, from parts in fitted ones."""
        with np.errstate(divide="ignore"):
            log_weights = np.log(weights / weights.sum(axis=0))
        return cls(log_weights, (centres - units.centre) / units.scale, (units.scale / sds) ** 2)

    @classmethod
    def normal(cls, centre: Array, sd: Array, units: Units) -> "MeanPrior":
        return cls.of(np.ones((1, len(centre))), centre[None], sd[None], units)

    @classmethod
    def over_stretches(cls, survey: Survey, one_scale: bool, units: Units) -> "MeanPrior":
        """A part for each stretch that holds a cluster, as wide as the column would be without its voids.

        One Normal over the whole range would charge every component for the distance to the furthest row, and
        clusters would merge to save that.
        """
        lengths = np.array([stretches.length for stretches in survey.stretches])
        scales = np.full(len(lengths), lengths.max() or 1.0) if one_scale else np.where(lengths, lengths, 1.0)
        parts = []
        for column, stretches, scale in zip(survey.sample, survey.stretches, scales, strict=True):
            middles = (stretches.lows + stretches.highs) / 2
            own = [(1.0, middles[0], scale)]
            if stretches.has_voids:
                cells = column[~np.isnan(column)]
                shares = stretches.shares(cells)
                has_cluster = shares * np.sqrt(len(cells)) >= 1
                low, high = stretches.lows[0], stretches.highs[-1]
                own = [(_WHOLE_RANGE_WEIGHT, (low + high) / 2, max(high - low, scale))]
                weights = (1 - _WHOLE_RANGE_WEIGHT) * shares[has_cluster]
                own += [
                    (weight, middle, scale)
                    for weight, middle in zip(weights, middles[has_cluster], strict=True)
                ]
            parts.append(own)
        most = max(map(len, parts))
        padded = [own + [(0.0, *own[0][1:])] * (most - len(own)) for own in parts]
        weights, centres, sds = np.transpose(padded).copy()
        return cls.of(weights, centres, sds, units)

    @property
    def n_features(self) -> int:
        return int(self.centres.shape[1])

    def _log_masses(self, means: Array) -> Array:
        """Shaped (..., part, feature)."""
        squares = self.precisions * (means[..., None, :] - self.centres) ** 2
        return self.log_weights + 0.5 * (np.log(self.precisions / (2 * np.pi)) - squares)

    def _average(self, by_part: Array, means: Array) -> Array:
        """Over the parts, by their probabilities given these means."""
        if len(self.centres) == 1:
            return np.broadcast_to(by_part[..., 0, :], means.shape)
        return (softmax(self._log_masses(means), axis=-2) * by_part).sum(axis=-2)

    def log_prob(self, means: Array) -> Array:
        """Of means whose last axis is the feature."""
        return np.logaddexp.reduce(self._log_masses(means), axis=-2).sum(axis=-1)

    def gradient(self, means: Array) -> Array:
        """Of `log_prob`."""
        return self._average(self.precisions * (self.centres - means[..., None, :]), means)

    def precision_at(self, means: Array) -> Array:
        """That of the Normal which stands for the prior near each mean."""
        return self._average(self.precisions, means)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """So many means."""
        features = np.arange(self.n_features)
        parts = (self.log_weights + rng.gumbel(size=(count, *self.log_weights.shape))).argmax(axis=1)
        return rng.normal(self.centres[parts, features], self.precisions[parts, features] ** -0.5)
