"""Rows coloured by cluster: in one view, or in every pair of some columns."""

from typing import Any

import numpy as np

from fastgmm.kernels.layout import Array
from fastgmm.model.family import each_block, variances_of
from fastgmm.plots.canvas import (
    Features,
    bin_edges,
    choose_features,
    colours,
    feature_name,
    grid,
    mark_limits,
    sample_of,
)
from fastgmm.plots.densities import draw_marginal
from fastgmm.plots.views import Labelled, Separation, limits
from fastgmm.posterior.clustering import Clustering, as_clustering
from fastgmm.posterior.posterior import Posterior, posterior_behind

MOST_FEATURES = 6
_MOST_POINTS = 10_000
_RADIUS = np.sqrt(-2 * np.log(0.05))  # Holds 95% of a Gaussian in two dimensions.
# As shares of the axes: the room that a name needs, and where one may go if its cluster's centre will not do.
_NAME_ROOM = 0.06
_ASIDE = 0.09 * np.array([[1, 1], [-1, 1], [1, -1], [-1, -1], [0, 1.5], [0, -1.5], [1.5, 0], [-1.5, 0]])
_BADGE = {"boxstyle": "round,pad=0.15", "color": "white", "alpha": 0.75}


def _draw_rows(ax: Any, pair: Array, labels: Array, palette: Array, bins: int) -> None:
    # Light clusters go on top.
    order = np.argsort(labels, kind="stable")
    shades = palette[labels[order]]
    pair = pair[:, order]
    bodies = []
    for column in pair:
        low, high = limits(column, labels[order])
        bodies.append(column[(low <= column) & (column <= high)])
    seen = ~np.isnan(pair).any(axis=0)
    edges = [bin_edges(body, bins) for body in bodies]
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


def _draw_ellipses(ax: Any, posterior: Posterior, pair: list[int]) -> None:
    _, means, blocks = posterior.predictor.typical
    angles = np.linspace(0, 2 * np.pi, 100)
    deviations = np.sqrt(variances_of(blocks, *means.shape))[:, pair]
    for k in np.flatnonzero(posterior.verdict.filled):
        covariance = each_block(blocks, len(means))[k, 0, pair[0], pair[1]] if blocks.shape[-1] > 1 else 0.0
        lag = np.arccos(np.clip(covariance / deviations[k].prod(), -1, 1))
        outline = means[k, pair, None] + _RADIUS * deviations[k, :, None] * np.cos([angles, angles - lag])
        ax.plot(*outline, color=colours(len(means))[k] * 0.6, linewidth=1)


def _draw_names(ax: Any, pair: Array, labels: Array, names: list[str], size: float) -> None:
    """Each goes on its cluster, or beside it if it would hide a small cluster or another name."""
    low, high = np.transpose([ax.get_xlim(), ax.get_ylim()])
    seen = ~np.isnan(pair).any(axis=0)
    places = (pair[:, seen].T - low) / (high - low)
    quartiles = {
        label: np.quantile(places[labels[seen] == label], [0.25, 0.5, 0.75], axis=0)
        for label in np.unique(labels[seen])
    }
    taken = [middle for first, middle, third in quartiles.values() if (third - first).max() < _NAME_ROOM / 2]
    for label, (_, middle, _) in quartiles.items():
        options = [place for place in [middle, *(middle + _ASIDE)] if ((place > 0) & (place < 1)).all()]
        free = (place for place in options if all(np.hypot(*(place - other)) > _NAME_ROOM for other in taken))
        if (place := next(free, None)) is None:
            continue
        taken.append(place)
        line = {"arrowstyle": "-", "color": "0.3", "linewidth": 0.7, "shrinkA": 0, "shrinkB": 4}
        ax.annotate(
            names[label],
            middle,
            place,
            xycoords="axes fraction",
            ha="center",
            va="center",
            fontsize=size,
            bbox=_BADGE,
            arrowprops=None if place is middle else line,
        )


def _draw_columns(ax: Any, clustering: Clustering, shown: Labelled, pair: list[int], is_alone: bool) -> None:
    _draw_rows(ax, shown.rows[pair], shown.labels, colours(clustering.n_clusters), 250 if is_alone else 110)
    _draw_names(ax, shown.rows[pair], shown.labels, clustering.names, 9 if is_alone else 7)
    mark_limits(ax.axvline, clustering.posterior, pair[0])
    mark_limits(ax.axhline, clustering.posterior, pair[1])


def _draw_column(ax: Any, clustering: Clustering, shown: Labelled, feature: int) -> None:
    column = shown.rows[feature]
    low, high = limits(column, shown.labels)
    edges = bin_edges(column[(low <= column) & (column <= high)], 80)
    parts = [column[(shown.labels == label) & ~np.isnan(column)] for label in range(clustering.n_clusters)]
    ax.hist(parts, edges, stacked=True, color=colours(clustering.n_clusters), label=clustering.names)
    ax.set(xlabel=feature_name(clustering.posterior, feature), ylabel="rows")
    ax.legend(fontsize=8, frameon=False)


def overview(
    fit: Clustering | Posterior, X: Any, features: Features = None, *, counts: Any = None, ax: Any = None
) -> Any:
    """Draw the rows in the colours of their clusters, in the one view that separates those best.

    The axes hold the body of every cluster, and leave out strays.

    Parameters
    ----------
    fit : Clustering or Posterior
        Of a posterior, each component counts as a cluster.
    X : array-like, table or path, shape (n_rows, n_features)
        Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by name.
    features : int, str or a pair of them, optional
        Columns by place or by name. By default the best pair, or discriminant axes if those are much better.
    counts : array-like of shape (n_rows,), optional
        How often each row occurs.
    ax : matplotlib Axes, optional
        Where to draw. By default a new figure is made.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(500, rng=0)
    >>> fastgmm.plots.overview(fastgmm.cluster(X, rng=0), X).get_xlabel()
    'x0'
    """
    posterior = posterior_behind(fit)
    chosen = choose_features(posterior, features, 2)
    if len(chosen) > 2:
        raise ValueError(f"an overview shows one or two features, not {len(chosen)}; clusters shows more")
    clustering = as_clustering(fit)
    shown = Labelled.of(clustering, sample_of(posterior, X, counts))
    panel = grid(ax, 1, 1, (5, 4.5), 1)[0]
    discriminants = None
    if features is None:
        separation = Separation(shown)
        chosen = separation.best_columns(2)
        discriminants = separation.better_axes(chosen)

    if len(chosen) == 1:
        _draw_column(panel, clustering, shown, chosen[0])
    elif discriminants is None:
        _draw_columns(panel, clustering, shown, chosen, is_alone=True)
        panel.set(xlabel=feature_name(posterior, chosen[0]), ylabel=feature_name(posterior, chosen[1]))
    else:
        offsets = shown.rows - np.nanmean(shown.rows, axis=1, keepdims=True)
        scores = Labelled(discriminants @ np.nan_to_num(offsets), shown.labels)
        _draw_rows(panel, *scores, colours(clustering.n_clusters), 250)
        _draw_names(panel, *scores, clustering.names, 9)
        across, up = (_axis_name(posterior, axis * np.nanstd(offsets, axis=1)) for axis in discriminants)
        panel.set(xlabel=across, ylabel=up)
    return panel


def _axis_name(posterior: Posterior, pulls: Array) -> str:
    """From how far one sd of each column moves a row along a discriminant axis."""
    strongest = np.argsort(-np.abs(pulls), kind="stable")[:3]
    terms = (
        f"{'-' if pulls[feature] < 0 else '+'}{feature_name(posterior, feature)}" for feature in strongest
    )
    return f"discriminant: mostly {' '.join(terms)}"


def clusters(
    posterior: Posterior | Clustering,
    X: Any,
    features: Features = None,
    *,
    counts: Any = None,
    ax: Any = None,
) -> Any:
    """Draw rows in the colours of their clusters, for every pair of some columns.

    Past 10,000 rows, the points become an image of their density.

    Parameters
    ----------
    posterior : Posterior or Clustering
        The fit. Of a posterior, each component counts as a cluster, and an ellipse holds 95% of it.
    X : array-like, table or path, shape (n_rows, n_features)
        Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by name.
    features : int, str or sequence of them, optional
        Columns by place or by name. By default, the six that separate the clusters best.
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
    fit = posterior
    posterior = posterior_behind(fit)
    chosen = choose_features(posterior, features, MOST_FEATURES)
    clustering = as_clustering(fit)
    shown = Labelled.of(clustering, sample_of(posterior, X, counts))
    if features is None:
        chosen = Separation(shown).best_columns(MOST_FEATURES)
    side = max(1, len(chosen) - 1)
    inches = (5, 4.5) if side == 1 else (2.2, 2.2)
    axes = grid(ax, side, side, inches, side * side)[: side * side].reshape(side, side)
    if len(chosen) == 1:
        if fit is posterior:
            draw_marginal(axes[0, 0], posterior, chosen[0], shown.rows, 0.9)
        else:
            _draw_column(axes[0, 0], clustering, shown, chosen[0])
        return axes[0, 0]
    for (down, across), panel in np.ndenumerate(axes):
        if across > down:
            panel.set_axis_off()
            continue
        pair = [chosen[across], chosen[down + 1]]
        if fit is posterior:
            _draw_ellipses(panel, posterior, pair)
        _draw_columns(panel, clustering, shown, pair, is_alone=side == 1)
        panel.set_xlabel(feature_name(posterior, pair[0]) if down == side - 1 else "")
        panel.set_ylabel(feature_name(posterior, pair[1]) if across == 0 else "")
        panel.tick_params(labelbottom=down == side - 1, labelleft=across == 0)
    return axes[0, 0] if side == 1 else axes
