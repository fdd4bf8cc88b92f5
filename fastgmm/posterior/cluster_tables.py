"""A clustering's tables: as text for its summary and the report, and as frames for pandas."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastgmm.advice import several
from fastgmm.errors import import_extra
from fastgmm.kernels.layout import Array
from fastgmm.posterior.empirical import Empirical
from fastgmm.posterior.notes import notes_on
from fastgmm.posterior.summary import (
    FEATURES_SHOWN,
    Summary,
    describe_run,
    format_percent,
    format_table,
    format_value,
    level_sections,
    verdict_line,
)

if TYPE_CHECKING:
    from fastgmm.posterior.clustering import Clustering


def column_names(clustering: "Clustering", count: int) -> list[str]:
    return list(clustering.columns or (f"x{feature}" for feature in range(count)))


def heading(clustering: "Clustering") -> list[str]:
    """What was found, the verdict, and then the notes."""
    posterior = clustering.posterior
    run = posterior.run
    components = several(clustering.hierarchy.n_components, "component")
    found = (
        f"{several(clustering.n_clusters, 'cluster')}, from {components} ({posterior.covariance} covariance)"
    )
    n_apart = clustering.hierarchy.n_apart
    cut = (
        "as many as stand apart"
        if n_apart == clustering.n_clusters
        else f"as asked; the density shows {n_apart}"
    )
    if clustering.grouping.names:
        cut = "as labelled rows named them"
    return [
        f"{found} on {describe_run(posterior.whole, run)}",
        verdict_line(clustering.verdict, run),
        f"Number of clusters: {cut}. Intervals are conditional on the model and on this grouping.",
        *notes_on(posterior.aligned, posterior.whole, run),
    ]


def sizes_table(clustering: "Clustering") -> list[list[str]]:
    verdict = clustering.verdict
    lows, highs = clustering.pooled_proportions.interval(0.9)
    table = [["cluster", "rows", "proportion", "90% interval", "ESS", "R-hat", "components"]]
    for place, (name, weight) in enumerate(zip(clustering.names, clustering.weights, strict=True)):
        table.append(
            [
                name,
                f"{weight * clustering.posterior.run.n_observations:,.0f}",
                f"{weight:#.4g}",
                f"{lows[place]:#.4g} to {highs[place]:#.4g}",
                f"{verdict.ess[place]:.0f}",
                f"{verdict.r_hat[place]:.3f}",
                ", ".join(map(str, clustering.groups[place])),
            ]
        )
    return table


def levels_table(clustering: "Clustering", most_levels: int) -> list[list[str]]:
    """A study's samples by clusters, in percent and with 90% intervals."""
    run = clustering.posterior.run
    shares = Empirical(clustering.proportions.draws[:, :, :most_levels])
    figures = np.stack([shares.mean(), *shares.interval(0.9)], axis=2)
    table = [["sample", "rows", *clustering.names]]
    for level, rows, by_cluster in zip(run.levels, run.level_rows, figures, strict=False):
        cells = ("{} ({} to {})".format(*map(format_percent, three)) for three in by_cluster)
        table.append([str(level), f"{rows:,}", *cells])
    return table


def mean_of_means(clustering: "Clustering") -> Array:
    """`means.mean()`, without an array of every draw in all the user's columns."""
    means = clustering.fitted_means.mean()
    projection = clustering.posterior.run.encoding.projection
    return means if projection is None else projection.restore(means)


def means_table(clustering: "Clustering", most_columns: int) -> list[list[str]]:
    means = mean_of_means(clustering)
    names = column_names(clustering, means.shape[1])[:most_columns]
    means = means[:, :most_columns]
    spreads = np.ptp(means, axis=0)
    rows = [
        [name, *map(format_value, row, spreads)] for name, row in zip(clustering.names, means, strict=True)
    ]
    return [["cluster", *names], *rows]


def summarise(clustering: "Clustering") -> Summary:
    posterior = clustering.posterior
    _, n_columns = posterior.run.encoding.given_columns(posterior.n_features)
    title = f"Means (first {FEATURES_SHOWN} columns)" if n_columns > FEATURES_SHOWN else "Means"
    means = format_table([[*row, ""] for row in means_table(clustering, FEATURES_SHOWN)])
    by_level = level_sections(posterior.run, clustering.names, clustering.proportions.draws.swapaxes(2, -1))
    sizes = format_table(sizes_table(clustering))
    return Summary("\n\n".join(["\n".join(heading(clustering)), sizes, *by_level, f"{title}\n{means}"]))


def cluster_keys(clustering: "Clustering") -> Array:
    """What a table's cells call each cluster: its name, or else its number."""
    names = clustering.grouping.names
    return np.arange(clustering.n_clusters, dtype=np.int32) if names is None else np.array(names, object)


def level_columns(clustering: "Clustering", prob: float) -> dict[str, Array]:
    """A study's tidy table, with a row for each sample and cluster."""
    run = clustering.posterior.run
    proportions = clustering.proportions
    means = proportions.mean()
    low, high = proportions.interval(prob)
    return {
        "sample": np.array(run.levels, object).repeat(clustering.n_clusters),
        "cluster": np.tile(cluster_keys(clustering), len(run.levels)),
        "proportion": means.ravel(),
        "low": low.ravel(),
        "high": high.ravel(),
        "rows": (means * np.array(run.level_rows)[:, None]).ravel(),
    }


def proportions_frame(clustering: "Clustering", prob: float) -> Any:
    pandas = import_extra("pandas", "pandas")
    if clustering.levels:
        frame = pandas.DataFrame(level_columns(clustering, prob))
        return frame.infer_objects().set_index(["sample", "cluster"])
    low, high = clustering.proportions.interval(prob)
    columns = {
        "proportion": clustering.weights,
        "low": low,
        "high": high,
        "rows": clustering.weights * clustering.posterior.run.n_observations,
        "components": clustering.groups,
        "ess": clustering.verdict.ess,
        "r_hat": clustering.verdict.r_hat,
    }
    return pandas.DataFrame(columns, cluster_keys(clustering)).rename_axis("cluster")


def means_frame(clustering: "Clustering", prob: float) -> Any:
    pandas = import_extra("pandas", "pandas")
    means = clustering.means
    low, high = means.interval(prob)
    levels = [cluster_keys(clustering), column_names(clustering, low.shape[1])]
    index = pandas.MultiIndex.from_product(levels, names=["cluster", "column"])
    return pandas.DataFrame({"mean": means.mean().ravel(), "low": low.ravel(), "high": high.ravel()}, index)


def detailed_columns(keys: Array, probabilities: Array, log_density: Array) -> dict[str, Array]:
    """From probabilities shaped (rows, clusters)."""
    every = {f"probability_{cluster}": column for cluster, column in zip(keys, probabilities.T, strict=True)}
    return every | {"log_density": log_density}


def has_nothing_observed(values: Array) -> Array:
    """For each of these feature-major rows."""
    return np.asarray(np.isnan(values).all(axis=0))


def rows_frame(clustering: "Clustering", X: Any, by: Any, errors: Any) -> Any:
    pandas = import_extra("pandas", "pandas")
    posterior = clustering.posterior
    cells = posterior.predictor.cells(X, by, errors)  # A file is parsed once.
    keys = cluster_keys(clustering)
    probabilities = np.asarray(clustering.predict_proba(cells))
    columns = {} if cells.levels is None else {"sample": np.array(cells.levels.values)[cells.levels.codes]}
    columns |= {"cluster": keys[probabilities.argmax(axis=1)], "probability": probabilities.max(axis=1)}
    columns |= detailed_columns(keys, probabilities, np.asarray(posterior.log_prob(cells)))
    if posterior.run.learns_background:
        columns["outlier_probability"] = np.asarray(posterior.outlier_proba(cells))
    columns["nothing_observed"] = np.asarray(posterior.predictor.table(cells).per_row(has_nothing_observed))
    return pandas.DataFrame(columns, X.index if isinstance(X, pandas.DataFrame | pandas.Series) else None)
