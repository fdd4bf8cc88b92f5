"""Each sample's proportions: with intervals, or in two groups."""

import math
from typing import Any

import numpy as np

from fastgmm.api.posterior import Posterior, as_clustering, posterior_behind
from fastgmm.clustering.clustering import Clustering
from fastgmm.clustering.differences import Design, compare_proportions
from fastgmm.core.arrays import Array
from fastgmm.plots.canvas import colours, escaped, grid
from fastgmm.posterior.empirical import Empirical

MOST_NAMED = 40  # Samples. More have no room for their names, so each panel ranks them.
_MOST_ACROSS = 6
_PANEL_WIDTH = 2.0  # In inches, as are these.
_SAMPLE_HEIGHT = 0.19
_MARGIN = 0.7
_GROUPS_HEIGHT = 2.1
_STRIP = 0.35  # The width over which a group's points are spread.
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly, however many they are.


def layout(n_levels: int, n_clusters: int) -> tuple[tuple[int, int], tuple[float, float]]:
    """The rows and columns of panels, and the size of each."""
    down = math.ceil(n_clusters / _MOST_ACROSS)
    height = _MARGIN + _SAMPLE_HEIGHT * (n_levels if n_levels <= MOST_NAMED else 10)
    return (down, math.ceil(n_clusters / down)), (_PANEL_WIDTH, height)


def proportions(fit: Clustering | Posterior, *, prob: float = 0.9, ax: Any = None) -> Any:
    """Draw a panel for each cluster, with its proportion in each sample of a study.

    Parameters
    ----------
    fit : Clustering or Posterior
        A fit with `by`. Of a posterior, each component counts as a cluster.
    prob : float, default 0.9
        The share of the draws that each interval holds.
    ax : array of Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    An array with one Axes for each cluster

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(500, rng=0)
    >>> len(fastgmm.plots.proportions(fastgmm.cluster({"a": X[:200], "b": X[200:]}, rng=0)))
    2
    """
    levels = posterior_behind(fit).levels
    if levels is None:
        raise ValueError("only a study has samples to compare; fit with by=")
    names = as_clustering(fit).names
    shape, inches = layout(len(levels), len(names))
    axes = grid(ax, *shape, inches, len(names))
    draws = fit.proportions.draws
    places = np.arange(len(levels))
    is_named = len(levels) <= MOST_NAMED
    for cluster, (panel, colour) in enumerate(zip(axes, colours(len(names)), strict=False)):
        percents = Empirical(100 * draws[..., cluster])
        means = percents.mean()
        order = places if is_named else np.argsort(-means, kind="stable")
        low, high = percents.interval(prob)
        panel.hlines(places, low[order], high[order], color=colour, alpha=1 if is_named else 0.3)
        panel.plot(means[order], places, "o", color=colour * 0.7, markersize=3.5 if is_named else 1)
        panel.set(
            xlabel="percent",
            xlim=(0, None),
            ylim=(len(levels) - 0.5, -0.5),
            yticks=places if is_named else [],
        )
        panel.set_title(escaped(names[cluster]), fontsize=10)
        panel.grid(axis="y", color="0.92")
        panel.set_axisbelow(True)
        is_first = cluster % shape[1] == 0
        panel.tick_params(labelsize=8, labelleft=is_first, left=False)
        if is_named:
            panel.set_yticklabels([escaped(f"{level!s:.30}") for level in levels])
        elif is_first:
            panel.set_ylabel("samples, by rank")
    for panel in axes[len(names) :]:
        panel.set_axis_off()
    return axes[: len(names)]


def groups_layout(n_clusters: int) -> tuple[tuple[int, int], tuple[float, float]]:
    """As `layout`, for two groups."""
    return layout(0, n_clusters)[0], (_PANEL_WIDTH, _GROUPS_HEIGHT)


def draw_groups(clustering: Clustering, design: Design, q: Array, ax: Any) -> Any:
    """`q` has each cluster's false discovery rate."""
    n_clusters = clustering.n_clusters
    shape, inches = groups_layout(n_clusters)
    axes = grid(ax, *shape, inches, n_clusters)
    percents = 100 * clustering.grouping.add_up(clustering.predictor.typical_level_weights)[:, design.places]
    # Pairs keep their places within both groups, so that their lines do not cross for nothing.
    ranks = (
        design.blocks
        if design.is_paired
        else np.where(design.sides, design.sides.cumsum(), (1 - design.sides).cumsum())
    )
    across = design.sides + _STRIP * (ranks * _GOLDEN % 1 - 0.5)
    pairs = (
        np.lexsort([design.sides, design.blocks]).reshape(-1, 2).T
        if design.is_paired
        else np.empty((2, 0), int)
    )
    for cluster, (panel, colour) in enumerate(zip(axes, colours(n_clusters), strict=False)):
        own = percents[cluster]
        panel.plot(across[pairs], own[pairs], color="0.8", linewidth=0.8)
        panel.plot(across, own, "o", color=colour, markersize=4.5, alpha=0.85, clip_on=False)
        means = [own[design.sides == side].mean() for side in (0, 1)]
        panel.hlines(means, [-_STRIP, 1 - _STRIP], [_STRIP, 1 + _STRIP], color="0.2", linewidth=1.2)
        panel.set(
            xlim=(-0.6, 1.6), ylim=(0, 1.08 * own.max()), ylabel="" if cluster % shape[1] else "percent"
        )
        panel.set_xticks([0, 1], [escaped(f"{group!s:.12}") for group in design.groups])
        panel.set_title(f"{escaped(clustering.names[cluster][:24])}\nq = {q[cluster]:.2g}", fontsize=9)
        panel.tick_params(labelsize=8)
    for panel in axes[n_clusters:]:
        panel.set_axis_off()
    return axes[:n_clusters]


def groups(fit: Clustering | Posterior, groups: Any, pairs: Any = None, *, ax: Any = None) -> Any:
    """Draw a panel for each cluster, with each sample's proportion as a point in its group.

    Parameters
    ----------
    fit : Clustering or Posterior
        A fit with `by`. Of a posterior, each component counts as a cluster.
    groups, pairs : mapping
        As in `Clustering.compare_groups`, whose q each panel gives. Lines join the pairs.
    ax : array of Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    An array with one Axes for each cluster

    Examples
    --------
    >>> import fastgmm, numpy
    >>> X, _ = fastgmm.datasets.toy(800, rng=0)
    >>> study = fastgmm.cluster(X, by=numpy.arange(800) % 4, rng=0)
    >>> len(fastgmm.plots.groups(study, {0: "a", 1: "a", 2: "b", 3: "b"}))
    2
    """
    design = Design.of(posterior_behind(fit).levels, groups, pairs, None)
    clustering = as_clustering(fit)
    return draw_groups(clustering, design, compare_proportions(clustering, design, 0.95)["q"], ax)
