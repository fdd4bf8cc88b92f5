"""Each feature's density, with a credible band."""

import math
from typing import Any

import numpy as np

from fastgmm.api.posterior import Posterior, as_clustering, posterior_behind
from fastgmm.clustering.clustering import Clustering
from fastgmm.core.arrays import Array
from fastgmm.plots.canvas import (
    Features,
    bin_edges,
    choose_features,
    colours,
    grid,
    mark_limits,
)
from fastgmm.plots.views import Labelled, body
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.empirical import Empirical

MOST_FEATURES = 12
ACROSS = 3
_DRAWS = 200
_SIMULATED_ROWS = 5000  # Where there is no X, they set the axes.
_REACH = 6.0  # In sds of each cluster. A density's tails are worth seeing.


def _densities(posterior: Posterior, draws: Draws, feature: int, edges: Array) -> Array:
    """Averages over cells, shaped (draw, component, cell), so that no narrow component is missed."""
    some = draws.spread_evenly(_DRAWS)
    deviations = np.sqrt(some.values.variances[..., feature, None])
    masses = np.diff(
        posterior.predictor.component_type.standard_cdf((edges - some.means[..., feature, None]) / deviations)
    )
    return (some.weights * (1 - some.outlier_weights[:, None]))[..., None] * masses / np.diff(edges)


def _background(posterior: Posterior, feature: int, places: Array) -> Array | float:
    """A learnt background's density."""
    background = posterior.predictor.encoding.background
    if background is None or not background.is_learnt:
        return 0.0
    is_inside = background.stretches(feature).hold(places)
    return np.exp(background.log_weight - background.log_widths[feature]) * is_inside


def draw_marginal(
    ax: Any, fit: Posterior | Clustering, feature: int, shown: Labelled, prob: float, with_histogram: bool
) -> None:
    posterior = posterior_behind(fit)
    column = shown.rows[feature]
    bodies = body(column[shown.typical], shown.labels[shown.typical], _REACH)
    bins = bin_edges(bodies, int(np.clip(1.5 * np.sqrt(len(column)), 15, 100)))
    edges = np.linspace(bins[0], bins[-1], 301)
    middles = (edges[1:] + edges[:-1]) / 2
    total = Empirical(
        _densities(posterior, posterior.whole, feature, edges).sum(axis=1)[None]
        + _background(posterior, feature, middles)
    )
    ax.fill_between(
        middles, *total.interval(prob), color="0.3", alpha=0.35, linewidth=0, label=f"{prob:.0%} band"
    )
    parts = _densities(posterior, posterior.aligned, feature, edges).mean(axis=0)
    if isinstance(fit, Clustering):
        # A part of a divided component does not have that component's shape.
        parts = parts[:0] if fit.grouping.divisions else fit.grouping.add_up(parts)
    for part, colour in zip(parts, colours(len(parts)), strict=True):
        ax.plot(middles, part, color=colour, linewidth=1)
    ax.plot(middles, total.mean(), color="black", linewidth=1.2, label="posterior mean")
    if with_histogram:
        heights = np.histogram(column, bins)[0] / max(1, np.isfinite(column).sum()) / np.diff(bins)
        ax.stairs(heights, bins, fill=True, color="0.88", zorder=0, label="rows")
        ax.set_ylim(top=min(ax.get_ylim()[1], 2 * heights.max() or np.inf))
    mark_limits(ax.axvline, shown.limits[feature])
    ax.set(xlabel=shown.names[feature], xlim=bins[[0, -1]], ylim=(0, None))


def marginals(
    posterior: Posterior | Clustering,
    X: Any = None,
    features: Features = None,
    *,
    prob: float = 0.9,
    counts: Any = None,
    batch: Any = None,
    ax: Any = None,
) -> Any:
    """Draw each column's fitted density, with its components and a credible band, over a histogram of X.

    Parameters
    ----------
    posterior : Posterior or Clustering
        The fit. Of a clustering, each coloured line is a cluster.
    X : array-like, table or path, optional
        Rows in your own units. Without them there is no histogram.
    features : int, str or sequence of them, optional
        Columns by place or by name. By default, the first twelve.
    prob : float, default 0.9
        The share of the draws that the band holds.
    counts : array-like of shape (n_rows,), optional
        How often each row occurs.
    batch : array-like of shape (n_rows,), str, mapping or bool, optional
        After a fit with batches: each row's, as in `Posterior.predict`. Rows are drawn as corrected.
    ax : matplotlib Axes or array of Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    Axes, or an array with one for each column

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(500, rng=0)
    >>> len(fastgmm.plots.marginals(fastgmm.sample(X, 2, rng=0), X))
    2
    """
    fit = posterior
    posterior = posterior_behind(fit)
    chosen = choose_features(posterior, features, MOST_FEATURES)
    if X is None:
        shown = Labelled.of(as_clustering(fit), posterior.sample(_SIMULATED_ROWS, rng=0)[0], None, False)
    else:
        shown = Labelled.of(as_clustering(fit), X, counts, batch)
    shown = shown.in_fitted_columns(posterior)
    axes = grid(ax, math.ceil(len(chosen) / ACROSS), min(ACROSS, len(chosen)), (4, 2.7), len(chosen))
    for panel, feature in zip(axes, chosen, strict=False):
        draw_marginal(panel, fit, feature, shown, prob, with_histogram=X is not None)
    for panel in axes[len(chosen) :]:
        panel.set_axis_off()
    axes[0].set_ylabel("density")
    axes[0].legend(fontsize=8, frameon=False)
    return axes[0] if len(chosen) == 1 else axes[: len(chosen)]
