"""Each sample's proportions, with intervals."""

import math
from typing import Any

import numpy as np

from fastgmm.api.posterior import Posterior, as_clustering, posterior_behind
from fastgmm.clustering.clustering import Clustering
from fastgmm.plots.canvas import colours, escaped, grid
from fastgmm.posterior.empirical import Empirical

MOST_NAMED = 40  # Samples. More have no room for their names, so each panel ranks them.
_MOST_ACROSS = 6
_PANEL_WIDTH = 2.0  # In inches, as are these.
_SAMPLE_HEIGHT = 0.19
_MARGIN = 0.7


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
