"""The order in which a mixture's pieces join into clusters. A piece is a component, or a part of one."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.clustering.grouping import Division, Grouping
from fastgmm.clustering.labels import groups_after
from fastgmm.core.arrays import Array

Group = tuple[int, ...]


@dataclass(frozen=True)
class Hierarchy:
    merges: tuple[tuple[int, int], ...]  # In order. Each names a piece from either side.
    n_apart: int  # How many groups valleys set apart.
    # The first pieces have the numbers of their components. Each of these names the pieces of one component
    # in place of clusters.
    partings: tuple[Division, ...] = ()

    @classmethod
    def of_fields(cls, fields: dict[str, Any]) -> "Hierarchy":
        """From the lists that JSON made of it."""
        merges = tuple((first, second) for first, second in fields["merges"])
        return cls(merges, fields["n_apart"], tuple(Division(**each) for each in fields.get("partings", ())))

    @property
    def n_pieces(self) -> int:
        return len(self.merges) + 1

    @property
    def n_components(self) -> int:
        return self.n_pieces - sum(len(parting.clusters) - 1 for parting in self.partings)

    @property
    def owners(self) -> Array:
        """Each piece's component."""
        owners = np.arange(self.n_pieces)
        for parting in self.partings:
            owners[parting.clusters] = parting.component
        return owners

    def joins(self) -> Iterator[tuple[Group, Group]]:
        """The pieces on the two sides of each merge."""
        group_of: dict[int, Group] = {piece: (piece,) for piece in range(self.n_pieces)}
        for first, second in self.merges:
            pair = group_of[first], group_of[second]
            group_of |= dict.fromkeys(pair[0] + pair[1], pair[0] + pair[1])
            yield pair

    def clusters(self, n_clusters: int, weights: Array) -> Array:
        """Each piece's cluster, with the heaviest first. `weights` are the components'."""
        piece_weights = weights[self.owners]
        for parting in self.partings:
            piece_weights[parting.clusters] *= parting.shares
        groups = groups_after(self.merges, n_clusters)
        return np.argsort(-np.bincount(groups, piece_weights), kind="stable").argsort()[groups]

    def grouping(self, n_clusters: int, weights: Array) -> Grouping:
        clusters = self.clusters(n_clusters, weights)
        groups = [np.unique(self.owners[clusters == cluster]).tolist() for cluster in range(n_clusters)]
        divisions = (
            dataclasses.replace(parting, clusters=clusters[parting.clusters].tolist())
            for parting in self.partings
        )
        return Grouping(groups, divisions=tuple(each for each in divisions if len(set(each.clusters)) > 1))
