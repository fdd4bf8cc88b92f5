"""Rows coloured by cluster: in one view, or in every pair of some columns."""

from typing import Any

import numpy as np

from fastgmm.api.posterior import Posterior, as_clustering, posterior_behind
from fastgmm.clustering.clustering import Clustering
from fastgmm.core.arrays import Array
from fastgmm.inference.search.seeding import borrow_missing
from fastgmm.model.family import each_block, variances_of
from fastgmm.plots.canvas import (
    Features,
    bin_edges,
    colours,
    escaped,
    find_features,
    grid,
    mark_limits,
)
from fastgmm.plots.densities import draw_marginal
from fastgmm.plots.layout import lay_out
from fastgmm.plots.views import Labelled, Separation, body, limits, purity, some_of

MOST_FEATURES = 6
_OUTLIER_SHADE = (0.1, 0.1, 0.1)
_MOST_POINTS = 10_000
_LIGHT_SHARE = 0.05
_MAPPED_ROWS = 4000
# In `purity`. Columns are easier to read than a map, so they are kept unless it is this much clearer.
_CLEAR_ENOUGH = 0.8
_CLEARER = 0.05
_OUTSIDE = 0.05  # The share of a component that its ellipse leaves out.
# As shares of the axes: the room that a name needs, and where one may go if its cluster's centre will not do.
_NAME_ROOM = 0.06
_ASIDE = 0.09 * np.array([[1, 1], [-1, 1], [1, -1], [-1, -1], [0, 1.5], [0, -1.5], [1.5, 0], [-1.5, 0]])
_BADGE = {"boxstyle": "round,pad=0.15", "color": "white", "alpha": 0.75}


def _density_image(pair: Array, kinds: Array, palette: Array, edges: list[Array]) -> Array:
    """Each bin has the mean colour of its rows, and is more opaque the more they are."""
    width, height = (len(edge) - 1 for edge in edges)
    across, up = ((column - edge[0]) / (edge[1] - edge[0]) for column, edge in zip(pair, edges, strict=True))
    is_inside = (across >= 0) & (across < width) & (up >= 0) & (up < height)
    cells = up[is_inside].astype(int) * width + across[is_inside].astype(int)
    kinds = kinds[is_inside]
    counts = np.bincount(cells, minlength=width * height)
    channels = [np.bincount(cells, shade[kinds], len(counts)) / np.maximum(counts, 1) for shade in palette.T]
    opacity = np.where(counts > 0, 0.15 + 0.85 * np.log1p(counts) / np.log1p(counts.max() or 1), 0)
    return np.stack([*channels, opacity], axis=1).reshape(height, width, 4).clip(0, 1)


def _draw_rows(ax: Any, pair: Array, shown: Labelled, palette: Array, bins: int) -> None:
    kinds = np.where(shown.is_outlier, len(palette), shown.labels)
    palette = np.vstack([palette, _OUTLIER_SHADE])
    some = shown.typical
    edges = [bin_edges(body(column[some], shown.labels[some]), bins) for column in pair]
    if pair.shape[1] <= _MOST_POINTS:
        order = np.argsort(shown.labels, kind="stable")  # Light clusters go on top.
        order = order[~np.isnan(pair[:, order]).any(axis=0)]
        size = np.clip(bins * 30 / pair.shape[1], 2, 14)
        ax.scatter(*pair[:, order], c=palette[kinds[order]], s=size, linewidths=0)
    else:
        image = _density_image(pair, kinds, palette, edges)
        extent = *edges[0][[0, -1]], *edges[1][[0, -1]]
        ax.imshow(image, origin="lower", extent=extent, aspect="auto", interpolation="nearest")
    ax.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])


def _radius(tails: float | None) -> float:
    """Of an ellipse in two dimensions, for a Gaussian or a Student-t."""
    return float(np.sqrt(-2 * np.log(_OUTSIDE) if tails is None else tails * (_OUTSIDE ** (-2 / tails) - 1)))


def _draw_ellipses(ax: Any, posterior: Posterior, pair: list[int]) -> None:
    _, means, blocks = posterior.predictor.typical
    angles = np.linspace(0, 2 * np.pi, 100)
    deviations = np.sqrt(variances_of(blocks, *means.shape))[:, pair]
    for k in np.flatnonzero(posterior.verdict.filled):
        covariance = each_block(blocks, len(means))[k, 0, pair[0], pair[1]] if blocks.shape[-1] > 1 else 0.0
        lag = np.arccos(np.clip(covariance / deviations[k].prod(), -1, 1))
        outline = means[k, pair, None] + _radius(posterior.run.tails) * deviations[k, :, None] * np.cos(
            [angles, angles - lag]
        )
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
            escaped(names[label]),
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
    scales = [shown.scales[feature] for feature in pair]
    places = np.array([scale.place(shown.rows[feature]) for scale, feature in zip(scales, pair, strict=True)])
    _draw_rows(ax, places, shown, colours(clustering.n_clusters), 250 if is_alone else 110)
    _draw_names(
        ax, places[:, shown.typical], shown.labels[shown.typical], clustering.names, 9 if is_alone else 7
    )
    for axis, line, scale, feature in zip(
        (ax.xaxis, ax.yaxis), (ax.axvline, ax.axhline), scales, pair, strict=True
    ):
        mark_limits(
            line,
            [pile._replace(value=float(scale.place(np.array(pile.value)))) for pile in shown.limits[feature]],
        )
        scale.mark(axis)


def _squeezed(shown: Labelled, features: list[int]) -> Labelled:
    """With scales on which light clusters leave most of the room to the others."""
    sizes = np.bincount(shown.labels)
    is_heavy = sizes[shown.labels] >= min(_LIGHT_SHARE * sizes.sum(), sizes.max())
    scales = list(shown.scales)
    for feature in features:
        column = shown.rows[feature]
        heavy = limits(column[is_heavy], shown.labels[is_heavy])
        scales[feature] = scales[feature].squeezed(heavy, limits(column, shown.labels))
    return shown._replace(scales=scales)


def _draws_better_map(ax: Any, clustering: Clustering, shown: Labelled, pair: list[int]) -> bool:
    """Draw a map of neighbours, if the clusters are mixed in this pair of columns and clearer on that."""
    some = some_of(shown.labels, _MAPPED_ROWS)
    labels = shown.labels[some]
    in_pair = purity(shown.rows[pair][:, some], labels)
    if in_pair >= _CLEAR_ENOUGH:
        return False
    places = lay_out(borrow_missing(shown.fitted[:, some], np.random.default_rng(0)), labels)
    if purity(places, labels) < in_pair + _CLEARER:
        return False
    mapped = shown._replace(labels=labels, is_outlier=shown.is_outlier[some], typical=np.arange(len(some)))
    _draw_rows(ax, places, mapped, colours(clustering.n_clusters), 600)
    ax.autoscale()
    _draw_names(ax, places, labels, clustering.names, 9)
    ax.set(xticks=[], yticks=[], xlabel="A map from all columns: rows that are alike lie close together")
    return True


def _draw_column(ax: Any, clustering: Clustering, shown: Labelled, feature: int) -> None:
    column = shown.rows[feature]
    edges = bin_edges(body(column, shown.labels), 80)
    names = [*map(escaped, clustering.names), *["outliers"] * bool(shown.is_outlier.any())]
    kinds = np.where(shown.is_outlier, clustering.n_clusters, shown.labels)
    parts = [column[(kinds == kind) & ~np.isnan(column)] for kind in range(len(names))]
    shades = [*colours(clustering.n_clusters), _OUTLIER_SHADE][: len(names)]
    ax.hist(parts, edges, stacked=True, color=shades, label=names)
    ax.set(xlabel=shown.names[feature], ylabel="rows")
    shown.scales[feature].mark(ax.xaxis)
    ax.legend(fontsize=8, frameon=False)


def _rows_to_show(
    clustering: Clustering, X: Any, counts: Any, batch: Any, features: Features
) -> tuple[Labelled, list[int] | None]:
    """The rows, and the places of any columns that the user chose."""
    posterior: Posterior = clustering.posterior
    columns = posterior.run.encoding.given_columns(posterior.n_features)
    chosen = None if features is None else find_features(*columns, features)
    return Labelled.of(clustering, X, counts, batch).jittered(), chosen


def overview(
    fit: Clustering | Posterior,
    X: Any,
    features: Features = None,
    *,
    counts: Any = None,
    batch: Any = None,
    ax: Any = None,
) -> Any:
    """Draw the rows in the colours of their clusters, in the one view that separates those best.

    Outliers are black. The axes hold the body of every cluster, and need not hold them. Ticks are in
    your own units. Beyond a dashed line, an axis is squeezed to bring in a small and distant cluster.

    Parameters
    ----------
    fit : Clustering or Posterior
        Of a posterior, each component counts as a cluster.
    X : array-like, table or path, shape (n_rows, n_features)
        Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by name.
    features : int, str or a pair of them, optional
        Columns by place or by name. By default the best pair, or a map of neighbours if no pair will do.
    counts : array-like of shape (n_rows,), optional
        How often each row occurs.
    batch : array-like of shape (n_rows,), str, mapping or bool, optional
        After a fit with batches: each row's, as in `Posterior.predict`. Rows are drawn as corrected.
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
    posterior_behind(fit)
    clustering = as_clustering(fit)
    shown, chosen = _rows_to_show(clustering, X, counts, batch, features)
    if chosen and len(chosen) > 2:
        raise ValueError(f"an overview shows one or two features, not {len(chosen)}; clusters shows more")
    panel = grid(ax, 1, 1, (5, 4.5), 1)[0]
    pair = chosen or Separation(shown).best_columns(2)
    may_map = chosen is None and len(shown.rows) > 2
    if len(pair) == 1:
        _draw_column(panel, clustering, shown, pair[0])
    elif not (may_map and _draws_better_map(panel, clustering, shown, pair)):
        _draw_columns(panel, clustering, _squeezed(shown, pair), pair, is_alone=True)
        panel.set(xlabel=shown.names[pair[0]], ylabel=shown.names[pair[1]])
    return panel


def clusters(
    posterior: Posterior | Clustering,
    X: Any,
    features: Features = None,
    *,
    counts: Any = None,
    batch: Any = None,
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
    batch : array-like of shape (n_rows,), str, mapping or bool, optional
        After a fit with batches: each row's, as in `Posterior.predict`. Rows are drawn as corrected.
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
    posterior_behind(posterior)
    clustering = as_clustering(posterior)
    shown, chosen = _rows_to_show(clustering, X, counts, batch, features)
    is_in_fitted_columns = clustering.posterior.run.encoding.projection is None
    shows_components = clustering is not posterior and is_in_fitted_columns
    if chosen is None:
        chosen = Separation(shown).best_columns(MOST_FEATURES)
    side = max(1, len(chosen) - 1)
    inches = (5, 4.5) if side == 1 else (2.2, 2.2)
    axes = grid(ax, side, side, inches, side * side)[: side * side].reshape(side, side)
    if len(chosen) == 1:
        if shows_components:
            draw_marginal(axes[0, 0], posterior, chosen[0], shown, 0.9, with_histogram=True)
        else:
            _draw_column(axes[0, 0], clustering, shown, chosen[0])
        return axes[0, 0]
    for (down, across), panel in np.ndenumerate(axes):
        if across > down:
            panel.set_axis_off()
            continue
        pair = [chosen[across], chosen[down + 1]]
        if shows_components:
            _draw_ellipses(panel, clustering.posterior, pair)
        _draw_columns(panel, clustering, shown, pair, is_alone=side == 1)
        panel.set_xlabel(shown.names[pair[0]] if down == side - 1 else "")
        panel.set_ylabel(shown.names[pair[1]] if across == 0 else "")
        panel.tick_params(labelbottom=down == side - 1, labelleft=across == 0)
    return axes[0, 0] if side == 1 else axes
