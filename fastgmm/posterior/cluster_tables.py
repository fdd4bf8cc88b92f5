"""A clustering's tables: as text for its summary and the report, and as frames for pandas."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastgmm.errors import import_extra
from fastgmm.kernels.layout import Array
from fastgmm.posterior.notes import notes_on, several
from fastgmm.posterior.summary import (
    FEATURES_SHOWN,
    Summary,
    describe_run,
    format_table,
    format_value,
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
    return [
        f"{found} on {describe_run(posterior.whole, run)}",
        verdict_line(clustering.verdict, run),
        f"Number of clusters: {cut}. Intervals are conditional on the model and on this grouping.",
        *notes_on(posterior.aligned, posterior.whole, run),
    ]


def sizes_table(clustering: "Clustering") -> list[list[str]]:
    verdict = clustering.verdict
    lows, highs = clustering.proportions.interval(0.9)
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
    sections = ["\n".join(heading(clustering)), format_table(sizes_table(clustering)), f"{title}\n{means}"]
    return Summary("\n\n".join(sections))


def proportions_frame(clustering: "Clustering", prob: float) -> Any:
    pandas = import_extra("pandas", "pandas")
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
    return pandas.DataFrame(columns).rename_axis("cluster")


def means_frame(clustering: "Clustering", prob: float) -> Any:
    pandas = import_extra("pandas", "pandas")
    means = clustering.means
    low, high = means.interval(prob)
    levels = [range(clustering.n_clusters), column_names(clustering, low.shape[1])]
    index = pandas.MultiIndex.from_product(levels, names=["cluster", "column"])
    return pandas.DataFrame({"mean": means.mean().ravel(), "low": low.ravel(), "high": high.ravel()}, index)


def detailed_columns(probabilities: Array, log_density: Array) -> dict[str, Array]:
    """From probabilities shaped (rows, clusters)."""
    every = {f"probability_{cluster}": column for cluster, column in enumerate(probabilities.T)}
    return every | {"log_density": log_density}


def has_nothing_observed(values: Array) -> Array:
    """For each of these feature-major rows."""
    return np.asarray(np.isnan(values).all(axis=0))


def rows_frame(clustering: "Clustering", X: Any) -> Any:
    pandas = import_extra("pandas", "pandas")
    posterior = clustering.posterior
    probabilities = np.asarray(clustering.predict_proba(X))
    columns = {"cluster": probabilities.argmax(axis=1), "probability": probabilities.max(axis=1)}
    columns |= detailed_columns(probabilities, np.asarray(posterior.log_prob(X)))
    columns["nothing_observed"] = np.asarray(posterior.predictor.table(X).per_row(has_nothing_observed))
    return pandas.DataFrame(columns, X.index if isinstance(X, pandas.DataFrame | pandas.Series) else None)
