"""Samples rows so that every group has enough of them."""

import numpy as np

from fastgmm.core.arrays import Array

_FEWEST_EACH = 200  # Rows that a group keeps in any case.


def _drawn(members: Array, counts: Array | None, most: int, rng: np.random.Generator) -> tuple[Array, float]:
    """At most so many of a group's rows, and how many rows each stands for."""
    if counts is None:
        return (
            (rng.choice(members, most, False), len(members) / most) if len(members) > most else (members, 1.0)
        )
    total = counts[members].sum()
    if total <= most:
        return members.repeat(counts[members].astype(int)), 1.0
    return rng.choice(members, most, p=counts[members] / total), total / most


def sample_groups(groups: Array, counts: Array | None, n_rows: int) -> tuple[Array, Array]:
    """About so many places, in order, and their masses. Small groups are whole; the others are sampled."""
    sizes = np.sort(np.bincount(groups, counts))
    allowances = (n_rows - sizes.cumsum() + sizes) / np.arange(len(sizes), 0, -1)
    most = max(int(allowances.max()), _FEWEST_EACH)
    rng = np.random.default_rng(0)
    by_group = np.split(groups.argsort(kind="stable"), np.bincount(groups).cumsum()[:-1])
    drawn = [_drawn(members, counts, most, rng) for members in by_group]
    places = np.concatenate([own for own, _ in drawn])
    masses = np.concatenate([np.full(len(own), mass) for own, mass in drawn])
    order = places.argsort(kind="stable")
    return places[order], masses[order]
