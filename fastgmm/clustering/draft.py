"""The draft: clusters of a sample, from which the model and its start are made."""

from dataclasses import dataclass

import numpy as np

from fastgmm.clustering.few_gaussians import count_gaussian_clusters
from fastgmm.clustering.labels import n_groups, renumbered
from fastgmm.clustering.replicates import Replicates
from fastgmm.clustering.sample import Sample
from fastgmm.core.arrays import Array

# The clusters are cut into about so many times as many pieces, and so many more.
_PIECES_PER_CLUSTER = 2
_MORE_PIECES = 16
# In up to so many axes, a few Gaussians can vouch for a valley that is shallower by so much.
_GAUSSIAN_AXES = 10
_GAUSSIAN_LEEWAY = 0.35


@dataclass(frozen=True)
class Draft:
    sample: Sample
    clusters: Array  # Of each of its rows.
    pieces: Array  # Finer groups, each of which lies in one cluster.
    n_apart: int  # How many clusters valleys set apart.

    @property
    def n_clusters(self) -> int:
        return n_groups(self.clusters)


def _count_apart(sample: Sample, replicates: Replicates) -> int:
    """By the rows' own valleys, or by shallower ones that a few Gaussians confirm."""
    by_rows = replicates.n_apart()
    if len(sample.principal.axes) > _GAUSSIAN_AXES or replicates.n_apart(_GAUSSIAN_LEEWAY) == by_rows:
        return by_rows
    by_gaussians = count_gaussian_clusters(sample.scores, by_rows, replicates.pieces)
    return replicates.n_apart(_GAUSSIAN_LEEWAY, by_gaussians) if by_gaussians > by_rows else by_rows


def make_draft(
    sample: Sample, n_clusters: int | None, rng: np.random.Generator, threads: int | None
) -> Draft:
    if sample.is_of_few_points and (n_clusters or len(sample.places)) == len(sample.places):
        each_alone = np.arange(len(sample.places))
        return Draft(sample, each_alone, each_alone, len(each_alone))
    replicates = Replicates(sample.scores, n_clusters or 1, rng, threads)
    n_apart = _count_apart(sample, replicates)
    clusters = replicates.clusters(n_clusters or n_apart)
    finer = replicates.pieces(_PIECES_PER_CLUSTER * n_groups(clusters) + _MORE_PIECES)
    return Draft(sample, clusters, renumbered(clusters * n_groups(finer) + finer), n_apart)
