"""Rows coloured by cluster, with each component's ellipse."""

from typing import Any

import numpy as np

from fastgmm.data.table import ArrayTable
from fastgmm.kernels.layout import Array
from fastgmm.model.family import each_block, variances_of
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
from fastgmm.plots.densities import draw_marginal
from fastgmm.posterior.posterior import Posterior

MOST_FEATURES = 6
_MOST_POINTS = 10_000
_DRAWS = 8  # Enough to colour a row.
_RADIUS = np.sqrt(-2 * np.log(0.05))  # Holds 95% of a Gaussian in two dimensions.


def _draw_rows(ax: Any, pair: Array, shades: Array, bins: int) -> None:
    seen = ~np.isnan(pair).any(axis=0)
    edges = [bin_edges(column, bins) for column in pair]
    if pair.shape[1] <= _MOST_POINTS:
        ax.scatter(*pair[:, seen], c=shades[seen], s=np.clip(bins * 30 / pair.shape[1], 2, 14), linewidths=0)
    else:
        places = [
            np.floor((column - edge[0]) / (edge[1] - edge[0]))
            for column, edge in zip(pair, edges, strict=True)
        ]
        width, height = (len(edge) - 1 for edge in edges)
        seen &= (places[0] >= 0) & (places[0] < width) & (places[1] >= 0) & (places[1] < height)
        cells = (places[1] * width + places[0])[seen].astype(int)
        counts = np.bincount(cells, minlength=width * height)
        channels = [
            np.bincount(cells, shade, len(counts)) / np.maximum(counts, 1) for shade in shades[seen].T
        ]
        opacity = np.where(counts > 0, 0.15 + 0.85 * np.log1p(counts) / np.log1p(counts.max() or 1), 0)
        image = np.stack([*channels, opacity], axis=1).reshape(height, width, 4).clip(0, 1)
        extent = *edges[0][[0, -1]], *edges[1][[0, -1]]
        ax.imshow(image, origin="lower", extent=extent, aspect="auto", interpolation="nearest")
    ax.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])


def _draw_ellipses(ax: Any, posterior: Posterior, means: Array, blocks: Array, pair: list[int]) -> None:
    angles = np.linspace(0, 2 * np.pi, 100)
    deviations = np.sqrt(variances_of(blocks, *means.shape))[:, pair]
    for k in np.flatnonzero(posterior.verdict.filled):
        covariance = each_block(blocks, len(means))[k, 0, pair[0], pair[1]] if blocks.shape[-1] > 1 else 0.0
        lag = np.arccos(np.clip(covariance / deviations[k].prod(), -1, 1))
        outline = means[k, pair, None] + _RADIUS * deviations[k, :, None] * np.cos([angles, angles - lag])
        ax.plot(*outline, color=colours(len(means))[k] * 0.6, linewidth=1)
        badge = {"boxstyle": "round,pad=0.15", "color": "white", "alpha": 0.7}
        ax.annotate(str(k), means[k, pair], ha="center", va="center", fontsize=7, bbox=badge)


def clusters(
    posterior: Posterior, X: Any, features: Features = None, *, counts: Any = None, ax: Any = None
) -> Any:
    """Draw rows in the colours of their components, with an ellipse that holds 95% of each component.

    Past 10,000 rows, the points become an image of their density.

    Parameters
    ----------
    posterior : Posterior
        The fit.
    X : array-like, table or path, shape (n_rows, n_features)
        Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by name.
    features : int, str or sequence of them, optional
        Columns by place or by name. By default, the first six.
    counts : array-like of shape (n_rows,), optional
        How often each row occurs.
    ax : matplotlib Axes or array of Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    Axes, or a square array with one for each pair of columns

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(500, rng=0)
    >>> fastgmm.plots.clusters(fastgmm.sample(X, 2, rng=0), X).get_xlabel()
    'x0'
    """
    chosen = choose_features(posterior, features, MOST_FEATURES)
    rows = sample_of(posterior, X, counts)
    shown = beyond_limits(posterior, rows)
    side = max(1, len(chosen) - 1)
    inches = (5, 4.5) if side == 1 else (2.2, 2.2)
    axes = grid(ax, side, side, inches, side * side)[: side * side].reshape(side, side)
    if len(chosen) == 1:
        draw_marginal(axes[0, 0], posterior, chosen[0], shown, 0.9)
        return axes[0, 0]
    mixture = posterior.predictor.typical
    scorer = posterior.predictor.membership_scorer(_DRAWS)
    labels = scorer.collect(
        ArrayTable(rows.T), lambda scores: scores.memberships.argmax(axis=0), memberships=True
    )
    shades = colours(len(mixture.weights))[labels]
    for (down, across), panel in np.ndenumerate(axes):
        if across > down:
            panel.set_axis_off()
            continue
        pair = [chosen[across], chosen[down + 1]]
        _draw_rows(panel, shown[pair], shades, 250 if side == 1 else 110)
        _draw_ellipses(panel, posterior, mixture.means, mixture.blocks, pair)
        mark_limits(panel.axvline, posterior, pair[0])
        mark_limits(panel.axhline, posterior, pair[1])
        panel.set_xlabel(feature_name(posterior, pair[0]) if down == side - 1 else "")
        panel.set_ylabel(feature_name(posterior, pair[1]) if across == 0 else "")
        panel.tick_params(labelbottom=down == side - 1, labelleft=across == 0)
    return axes[0, 0] if side == 1 else axes
