"""Tests what differs between two groups of samples, with the sample as the unit.

Each sample's figure has a known variance of its own, plus one that all share for how samples vary. That is
estimated as by Paule and Mandel (1982), and the effect is judged by Student's t (Knapp and Hartung 2003).
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from fastgmm.advice import listed
from fastgmm.clustering.clusters import Clusters
from fastgmm.clustering.labels import indicators
from fastgmm.core.arrays import Array
from fastgmm.data.batches import Correction
from fastgmm.data.levels import Level, Levels, as_level, of_each_level
from fastgmm.errors import check_probability
from fastgmm.model.prior import CONCENTRATION

_DRAWS = 400
_BISECTIONS = 50
Columns = dict[str, Array]  # A table.


def _in_order(given: Any, names: set[Level], reference: Any) -> list[Level]:
    """Sorted, or as pandas's categories are, unless one is named as the reference."""
    categories = list(map(as_level, getattr(getattr(given, "dtype", None), "categories", ())))
    ordered = [name for name in categories if name in names] or sorted(
        names, key=lambda name: (isinstance(name, str), name)
    )
    if len(ordered) != 2:
        found = f"{len(ordered)}: {listed(map(repr, ordered))}" if ordered else "none"
        hint = "; a sample with no group is left out" if len(ordered) > 2 else ""
        raise ValueError(f"there must be two groups, but there are {found}{hint}")
    if reference is not None and as_level(reference) not in ordered:
        raise ValueError(f"the reference is {reference!r}, but the groups are {listed(map(repr, ordered))}")
    return ordered[::-1] if as_level(reference) == ordered[1] else ordered


def _blocks(samples: list[Level], sides: Array, pairs: list[Level | None]) -> Array:
    """Each sample's pair, which must have one sample of each group."""
    if unpaired := [repr(sample) for sample, pair in zip(samples, pairs, strict=True) if pair is None]:
        raise ValueError(f"there is no pair for {listed(unpaired)}; give one, or no group to leave it out")
    found = Levels.of(pairs, len(pairs), "pairs")
    for block, pair in enumerate(found.values):
        own = np.flatnonzero(found.codes == block)
        if sorted(sides[own]) != [0, 1]:
            names = listed(repr(samples[place]) for place in own)
            raise ValueError(f"the pair {pair!r} must have one sample of each group, but it has {names}")
    return found.codes


class Design(NamedTuple):
    """Which samples are compared with which."""

    groups: list[Level]  # The reference, and the other.
    samples: list[Level]  # Those that are in either.
    places: Array  # Of those, among all the samples.
    sides: Array  # Each one's group: 0 or 1.
    blocks: Array  # Each one's pair or batch, within which they are compared; or 0 for all.
    is_paired: bool

    @classmethod
    def of(cls, levels: Sequence[Level] | None, groups: Any, pairs: Any, reference: Any) -> "Design":
        """From the options of `compare_groups`."""
        if levels is None:
            raise ValueError("only a study has samples to compare; fit with by=")
        of_each = of_each_level(groups, levels, "groups")
        names = _in_order(groups, {name for name in of_each if name is not None}, reference)
        for name, size in Counter(of_each).items():
            if size == 1 and name is not None:
                raise ValueError(
                    f"the group {name!r} has only the sample {levels[of_each.index(name)]!r}; it takes two "
                    "or more in each group to tell how samples vary"
                )
        places = np.flatnonzero([name is not None for name in of_each])
        samples = [levels[place] for place in places.tolist()]
        sides = np.array([int(of_each[place] == names[1]) for place in places])
        blocks = np.zeros(len(places), int)
        if pairs is not None:
            blocks = _blocks(samples, sides, of_each_level(pairs, samples, "pairs", may_add=True))
        return cls(names, samples, places, sides, blocks, pairs is not None)

    def within_batches(self, correction: Correction | None) -> "Design":
        """With the fit's batches for blocks, unless it has pairs, or no batch holds both groups."""
        if self.is_paired or not (correction and correction.of_samples) or self.confounding(correction):
            return self
        batches = dict(correction.of_samples)
        own = [batches[sample] for sample in self.samples]
        return self._replace(blocks=Levels.of(own, len(own), "batch").codes)

    def confounding(self, correction: Correction | None) -> str:
        """A caution, if the fit had batches and none of them holds both groups."""
        batches = dict(correction.of_samples) if correction else {}
        first, second = (
            {batches.get(self.samples[n]) for n in np.flatnonzero(self.sides == side)} for side in (0, 1)
        )
        if first & second:
            return ""
        return (
            "No batch holds samples of both groups, so a difference may be one of batches, and a shift of "
            "all of a group's rows has been taken out"
        )


def _regress(design: Design, figures: Array, weights: Array) -> tuple[Array, Array, Array]:
    """By weighted least squares within blocks: each effect, its precision, and the weighted squares left."""
    blocks = indicators(design.blocks)

    def centred(values: Array) -> Array:
        return values - (blocks.T @ (weights * values) / (blocks.T @ weights + 1e-300))[design.blocks]

    sides = centred(design.sides[:, None])
    figures = centred(figures)
    precisions = (weights * sides**2).sum(axis=0)
    effects = (weights * sides * figures).sum(axis=0) / (precisions + 1e-300)
    return effects, precisions, (weights * np.square(figures - effects * sides)).sum(axis=0)


def compared(design: Design, figures: Array, variances: Array, prob: float) -> Columns:
    """Each test has a column of these, with a line for each sample, which is NaN if that has no figure."""
    from scipy.stats import false_discovery_control  # Slow to import.

    check_probability(prob)
    is_known = ~np.isnan(figures + variances)
    if design.is_paired:
        is_known &= (indicators(design.blocks).T @ is_known == 2)[design.blocks]
    figures = np.where(is_known, figures, 0)
    variances = np.where(is_known, variances, np.inf)
    sizes = indicators(design.sides).T @ is_known
    free = sizes.sum(axis=0) - (indicators(design.blocks).T @ is_known > 0).sum(axis=0) - 1
    _, contrasts, plain_squares = _regress(design, figures, is_known.astype(np.float64))
    is_tested = (sizes.min(axis=0) >= 2) & (free > 0) & (contrasts > 0)
    degrees = np.where(is_tested, free, np.nan)

    # The shared variance is that at which the squares left match their degrees of freedom.
    low = np.zeros(figures.shape[1])
    high = plain_squares
    for _ in range(_BISECTIONS):
        shared = (low + high) / 2
        weights = 1 / (variances + shared)
        effects, precisions, squares = _regress(design, figures, weights)
        low, high = np.where(squares > degrees, [shared, high], [low, shared])

    # A few samples that outweigh the others leave less to judge the shared variance by (Kish 1965).
    degrees *= np.square(weights.sum(axis=0)) / (np.square(weights).sum(axis=0) * sizes.sum(axis=0) + 1e-300)
    effects = np.where(is_tested, effects, np.nan)
    errors = 1 / np.sqrt(precisions + 1e-300)
    margins = errors * stdtrit(degrees, (1 + prob) / 2)
    p = 2 * stdtr(degrees, -np.abs(effects) / errors)
    q = p.copy()
    q[is_tested] = false_discovery_control(p[is_tested])
    return {"effect": effects, "low": effects - margins, "high": effects + margins, "p": p, "q": q}


def _rows_and_dispersions(clustering: Clusters, places: Array, sizes: Array) -> tuple[Array, Array]:
    """Shaped (sample, cluster): its rows, without the prior's; and their variance over a Poisson count's."""
    posterior = clustering.posterior
    by_component = posterior.aligned.spread_evenly(_DRAWS).level_weights[..., places]
    shares = clustering.grouping.add_up(by_component.swapaxes(0, 1)).T
    concentration = posterior.run.prior.get("concentration", CONCENTRATION)
    of_prior = clustering.grouping.add_up(np.full(by_component.shape[1], concentration))
    totals = sizes + of_prior.sum()
    means = shares.mean(axis=1)
    return np.maximum(means * totals - of_prior, 0), totals * shares.var(axis=1) / (means + 1e-300)


def compare_proportions(clustering: Clusters, design: Design, prob: float) -> Columns:
    """Their logs to base 2. All samples have the same borders, so the doubt in those is left out."""
    sizes = np.array(clustering.posterior.run.level_rows)[design.places, None]
    rows, dispersions = _rows_and_dispersions(clustering, design.places, sizes)
    # The prior would make a rare cluster commoner in small samples. In its place, each gets one row at the
    # rate of all samples, and what makes up for the bias of a small count's log.
    rate = (rows.sum(axis=0) + 1) / (sizes.sum() + 1)
    unbiased = rows + 1 + dispersions * rows / (2 * rows + 2)
    logs = np.log2(unbiased / (sizes + 1 / rate))
    # By its group's rate, or a sample that chanced to have more rows would count for more.
    sides = indicators(design.sides)
    expected = sizes * (sides.T @ rows / (sides.T @ sizes))[design.sides]
    # One cluster has all of every sample, and no variance.
    variances = np.maximum(dispersions / (expected + 1) / np.log(2) ** 2, np.finfo(np.float32).eps ** 2)
    return {"cluster": clustering.grouping.keys} | compared(design, logs, variances, prob)


def compare_columns(
    clustering: Clusters, profiles: Mapping[str, Any], design: Design, prob: float
) -> Columns:
    """From the columns of a table of profiles by sample. Each of the design's samples must be in it."""
    # Columns that were not fitted still have their batches' offsets.
    design = design.within_batches(clustering.posterior.run.correction)
    needed = ("sample", "cluster", "column", "median", "error")
    if not all(name in getattr(profiles, "keys", tuple)() for name in needed):
        raise ValueError("profiles must be a table for each sample, as profiles(X, by=...) gives it")
    samples, clusters, columns, medians, errors = (np.asarray(profiles[name], object) for name in needed)
    found = Levels.of(samples, len(samples), "the profiles' sample")
    places = found.places_among(design.samples)
    if lacking := [repr(each) for place, each in enumerate(design.samples) if place not in places]:
        raise ValueError(f"profiles lacks {listed(lacking)}")

    # A column that is the same throughout each sample, such as its batch, describes no row.
    varying = set(columns[errors.astype(np.float64) > 0])
    lines = np.flatnonzero((places[found.codes] >= 0) & [column in varying for column in columns])
    tests: dict[tuple[Any, Any], int] = {}
    across = [tests.setdefault((clusters[line], columns[line]), len(tests)) for line in lines]
    figures, variances = np.full((2, len(design.samples), len(tests)), np.nan)
    figures[places[found.codes[lines]], across] = medians[lines]
    variances[places[found.codes[lines]], across] = errors[lines] ** 2
    # Cells that happen to be equal do not make a figure exact.
    usual = np.nansum(variances, axis=0) / np.maximum((variances > 0).sum(axis=0), 1)
    variances = np.where(variances == 0, np.where(usual > 0, usual, np.nan), variances)
    names = np.array(list(tests), object).reshape(-1, 2)
    return {"cluster": names[:, 0], "column": names[:, 1]} | compared(design, figures, variances, prob)
