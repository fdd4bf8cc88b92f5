"""Each feature's density, with a credible band."""

from typing import Any

import numpy as np
from scipy.special import ndtr

from fastgmm.kernels.layout import Array
from fastgmm.model.family import variances_of
from fastgmm.plots.canvas import (
    Features,
    beyond_limits,
    bin_edges,
    choose_features,
    colours,
    feature_name,
    grid,
    mark_limits,
    sample_of,
)
from fastgmm.posterior.empirical import Empirical
from fastgmm.posterior.posterior import Posterior
from fastgmm.posterior.trace import Draws

MOST_FEATURES = 12
ACROSS = 3
_DRAWS = 200


def _densities(draws: Draws, feature: int, edges: Array) -> Array:
    """Averages over cells, shaped (draw, component, cell), so that no narrow component is missed."""
    some = draws.spread_evenly(_DRAWS)
    deviations = np.sqrt(variances_of(some.blocks, *some.means.shape[1:])[..., feature, None])
    masses = np.diff(ndtr((edges - some.means[..., feature, None]) / deviations))
    return some.weights[..., None] * masses / np.diff(edges)


def draw_marginal(ax: Any, posterior: Posterior, feature: int, rows: Array | None, prob: float) -> None:
    """`rows`, if given, have been through `beyond_limits`."""
    if rows is None:
        column = beyond_limits(posterior, sample_of(posterior, posterior.sample(5000, rng=0)[0], None))[
            feature
        ]
    else:
        column = rows[feature]
    bins = bin_edges(column, int(np.clip(1.5 * np.sqrt(len(column)), 15, 100)))
    edges = np.linspace(bins[0], bins[-1], 301)
    middles = (edges[1:] + edges[:-1]) / 2
    total = Empirical(_densities(posterior.whole, feature, edges).sum(axis=1)[None])
    ax.fill_between(
        middles, *total.interval(prob), color="0.3", alpha=0.35, linewidth=0, label=f"{prob:.0%} band"
    )
    parts = _densities(posterior.trace, feature, edges).mean(axis=0)
    for part, colour in zip(parts, colours(len(parts)), strict=True):
        ax.plot(middles, part, color=colour, linewidth=1)
    ax.plot(middles, total.mean(), color="black", linewidth=1.2, label="posterior mean")
    if rows is not None:
        heights = np.histogram(column, bins)[0] / max(1, np.isfinite(column).sum()) / np.diff(bins)
        ax.stairs(heights, bins, fill=True, color="0.88", zorder=0, label="rows")
        ax.set_ylim(top=min(ax.get_ylim()[1], 2 * heights.max() or np.inf))
    mark_limits(ax.axvline, posterior, feature)
    ax.set(xlabel=feature_name(posterior, feature), xlim=bins[[0, -1]], ylim=(0, None))


def marginals(
    posterior: Posterior,
    X: Any = None,
    features: Features = None,
    *,
    prob: float = 0.9,
    counts: Any = None,
    ax: Any = None,
) -> Any:
    """The mixture's density and its components', over a histogram of X. One axes for each feature."""
    chosen = choose_features(posterior, features, MOST_FEATURES)
    rows = None if X is None else beyond_limits(posterior, sample_of(posterior, X, counts))
    axes = grid(ax, -(-len(chosen) // ACROSS), min(ACROSS, len(chosen)), (4, 2.7), len(chosen))
    for panel, feature in zip(axes, chosen, strict=False):
        draw_marginal(panel, posterior, feature, rows, prob)
    for panel in axes[len(chosen) :]:
        panel.set_axis_off()
    axes[0].set_ylabel("density")
    axes[0].legend(fontsize=8, frameon=False)
    return axes[0] if len(chosen) == 1 else axes[: len(chosen)]
