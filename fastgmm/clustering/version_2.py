"""The rule by which posteriors of format version 2 are merged, so that they label rows as they did.

Nothing that is fitted today uses it.
"""

import dataclasses

import numpy as np
from scipy.spatial.distance import cdist

from fastgmm.clustering.hierarchy import Hierarchy
from fastgmm.clustering.landscape import survey_landscape
from fastgmm.clustering.overlap import Density
from fastgmm.core.arrays import Array
from fastgmm.core.sums import HALF_A_ROW
from fastgmm.kernels.linalg import precision_cholesky_of
from fastgmm.model.prediction import FittedParameters

# A group is stragglers if it has fewer than so many rows, and less than this share of all.
_FEWEST_ROWS = 10
_SMALL_SHARE = 0.05
# Depths are in log density. Two equal Gaussians leave 0.3 when 2.8 sd apart, and 2.3 when 4.9 sd apart.
# Between groups that each hold this share of the rows, a shallow valley is enough.
_LARGE_SHARE = 0.15
_SHALLOW = 0.3
# Other groups need more, as the dimensions grow: components that tile one cloud then leave deeper seams.
_DEPTH_PER_DIMENSION = 1 / 3.5
_DEEP = (0.5, 2.3)
_RARE_SHARE = 0.01  # For a group with less, that growth has no upper limit, or tails would pass for clusters.
_NOISE = 5.0  # A depth must also pass this over the root of the lighter group's rows.
# A knot is this many times as narrow as the heavier components about it, and rises this far above them.
_KNOT_NARROWING = 3.0
_KNOT_RISE = 1.5
# If it lies within so many sds of their centre, and has this share of their weight, it is only their core.
_CORE_OFFSET = 0.75
_CORE_SHARE = 0.1
# Where there is no valley, the groups that are confused most should join first. So the square of the log odds
# against confusion, up to this limit, counts as this much depth.
_DEPTH_PER_SQUARE = 0.02
_MOST_LOG_ODDS = 10.0
_TINY = 1e-300


def _are_stragglers(weights: Array, n_rows: int) -> Array:
    return (weights * n_rows < _FEWEST_ROWS) & (weights < _SMALL_SHARE)


def _white_means(mixture: FittedParameters) -> Array:
    """In sds of the pooled covariance."""
    weights, means, blocks = mixture
    width = blocks.shape[-1]
    blocks = np.broadcast_to(blocks, (len(weights), means.shape[1] // width, width, width))
    pooled = precision_cholesky_of(np.einsum("k,kcij->cij", weights, blocks))
    offsets = (means - means[0]).reshape(len(means), -1, width)
    return np.einsum("cij,ncj->nci", pooled, offsets).reshape(means.shape)


class _Groups:
    """Groups of components, as they join. Matrices have an entry for each pair of groups."""

    def __init__(self, density: Density, n_rows: int) -> None:
        self._landscape = survey_landscape(density)
        self._component_weights = density.mixture.weights
        self._n_rows = n_rows
        self._white_means = _white_means(density.mixture)
        components, features = density.mixture.means.shape
        # The means span no more dimensions than this.
        self._seam = _DEPTH_PER_DIMENSION * min(features, components - 1)
        self.members = [[k] for k in range(components)]
        self._passes = self._landscape.passes.copy()
        self._confusion = density.confusion()
        self._knots = [self._rise_as_knot(group) for group in self.members]

    def _rise_as_knot(self, group: list[int]) -> float:
        """How far a tight group rises above a broad one that it lies in, with no valley; else 0."""
        landscape = self._landscape
        top = max(group, key=lambda k: landscape.peaks[k])
        around = landscape.shares[top].copy()
        around[group] = 0
        share = around.sum()
        if not _TINY < share < np.exp(-_KNOT_RISE):
            return 0.0
        around /= share
        weights = self._component_weights
        own_width = np.average(landscape.log_widths[group], weights=weights[group])
        is_narrow = around @ landscape.log_widths - own_width > np.log(_KNOT_NARROWING)
        is_central = around @ landscape.sds_to[:, top] < _CORE_OFFSET
        is_light = weights[group].sum() < (_CORE_SHARE if is_central else 1) * (around @ weights)
        return float(-np.log(share)) if is_narrow and is_light else 0.0

    def next_pair(self) -> tuple[int, int, bool]:
        """The two groups to join next, and whether they stand apart."""
        landscape = self._landscape
        shares = [self._component_weights[group] for group in self.members]
        weights = np.array([share.sum() for share in shares])
        peaks = np.array([landscape.peaks[group].max() for group in self.members])
        centres = [
            np.average(self._white_means[group], axis=0, weights=share)
            for group, share in zip(self.members, shares, strict=True)
        ]
        valleys = np.maximum(np.minimum.outer(peaks, peaks) - self._passes, 0)
        depths = np.maximum(valleys, np.maximum.outer(self._knots, self._knots))

        # Ward's harmonic weight makes a light group cheap to move, and a light pair cheap to join.
        harmonic = np.outer(weights, weights) / np.add.outer(weights, weights)
        log_odds = -np.log(self._confusion / harmonic + np.exp(-_MOST_LOG_ODDS))
        barriers = np.log1p(depths + _DEPTH_PER_SQUARE * np.maximum(log_odds, 0) ** 2)
        costs = harmonic * cdist(centres, centres) * barriers

        lighter = np.minimum.outer(weights, weights)
        needed = np.select(
            [lighter >= _LARGE_SHARE, lighter >= _RARE_SHARE],
            [_SHALLOW, np.clip(self._seam, *_DEEP)],
            max(self._seam, _DEEP[0]),
        )
        apart = depths > np.maximum(needed, _NOISE / np.sqrt(lighter * self._n_rows))
        # Stragglers join first, then groups that do not stand apart, and then the rest.
        turns = np.where(_are_stragglers(lighter, self._n_rows), 0, 1 + apart)
        pairs = np.triu_indices(len(weights), 1)
        best = np.lexsort([costs[pairs], turns[pairs]])[0]
        return int(pairs[0][best]), int(pairs[1][best]), bool(turns[pairs][best] == 2)

    def join(self, first: int, second: int) -> None:
        """`first` comes before `second`, and keeps its place."""
        self.members[first] += self.members.pop(second)
        del self._knots[second]
        self._knots[first] = self._rise_as_knot(self.members[first])
        self._passes = _joined(self._passes, first, second, np.maximum)
        self._confusion = _joined(self._confusion, first, second, np.add)


def _joined(matrix: Array, first: int, second: int, combine: np.ufunc) -> Array:
    matrix[first] = matrix[:, first] = combine(matrix[first], matrix[second])
    return np.delete(np.delete(matrix, second, axis=0), second, axis=1)


def hierarchy_by_depth(density: Density, counts: Array) -> Hierarchy:
    """`counts` are the components' rows. Those that hold none join the heaviest before all else."""
    weights, means, blocks = density.mixture
    heaviest = int(counts.argmax())
    is_filled = counts >= min(HALF_A_ROW, counts[heaviest])
    filled = np.flatnonzero(is_filled).tolist()
    merges = [(heaviest, k) for k in np.flatnonzero(~is_filled).tolist()]
    is_tied = density.component_type.family.tied
    mixture = FittedParameters(
        weights[filled] / weights[filled].sum(), means[filled], blocks if is_tied else blocks[filled]
    )

    groups = _Groups(dataclasses.replace(density, mixture=mixture), max(1, round(counts.sum())))
    n_apart = 1
    while len(groups.members) > 1:
        first, second, apart = groups.next_pair()
        if apart:
            n_apart = max(n_apart, len(groups.members))
        merges.append((filled[groups.members[first][0]], filled[groups.members[second][0]]))
        groups.join(first, second)
    return Hierarchy(tuple(merges), n_apart)
