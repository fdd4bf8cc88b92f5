"""A clustering's tables: as text for its summary and the report, and as frames for pandas."""

from typing import Any

import numpy as np

from fastgmm.advice import several
from fastgmm.clustering.clusters import Clusters
from fastgmm.clustering.labelled_rows import LabelledRows, RowsByCluster
from fastgmm.clustering.verdict import SOLID, following_verdict, grades, verdicts
from fastgmm.core.arrays import Array
from fastgmm.errors import import_extra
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


def column_names(clustering: Clusters, count: int) -> list[str]:
    return list(clustering.columns or (f"x{feature}" for feature in range(count)))


def number_found(clustering: Clusters) -> str:
    """How many clusters there are, and why."""
    n_apart = clustering.hierarchy.n_apart
    if not clustering.is_cut:
        why = "as they were named or edited"
    elif n_apart == clustering.n_clusters:
        why = "a number that was found from the rows"
    else:
        why = f"as asked; the rows suggest {n_apart}"
    rows = several(clustering.posterior.run.n_observations, "row")
    return f"{several(clustering.n_clusters, 'cluster')} in {rows} ({why})."


def method_notes(clustering: Clusters, counts: RowsByCluster) -> list[str]:
    """The model, whether its chains converged, and then the notes."""
    posterior = clustering.posterior
    run = counts.noted_in(posterior.run)
    components = several(clustering.hierarchy.n_components, "component")
    return [
        f"From {components} ({posterior.covariance} covariance) on {describe_run(posterior.whole, run)}",
        verdict_line(clustering.verdict, run),
        *notes_on(posterior.aligned, posterior.whole, run),
    ]


def expected_counts(clustering: Clusters) -> RowsByCluster:
    """Those of the fit's own rows, as the posterior expects them."""
    run, draws = clustering.posterior.run, clustering.posterior.aligned
    clusters = clustering.grouping.add_up(draws.counts.mean(axis=(0, 1)))
    return RowsByCluster(clusters[None], np.array([max(run.n_observations - clusters.sum(), 0)]))


def sizes_table(clustering: Clusters, counts: RowsByCluster) -> list[list[str]]:
    rows = counts.clusters.sum(axis=0)
    lows, highs = clustering.pooled_proportions.interval(0.9)
    stability = clustering.stability
    table = [["cluster", "rows", "proportion", "90% interval", "stability", ""]]
    for place, (name, grade) in enumerate(zip(clustering.names, grades(stability), strict=True)):
        interval = f"{lows[place]:#.4g} to {highs[place]:#.4g}"
        table.append(
            [
                name,
                f"{rows[place]:,.0f}",
                f"{clustering.weights[place]:#.4g}",
                interval,
                f"{stability[place]:.2f}",
                grade,
            ]
        )
    if outliers := round(counts.outliers.sum()):
        table.append(["outliers", f"{outliers:,}", *[""] * 4])
    return table


def chains_table(clustering: Clusters) -> list[list[str]]:
    verdict = clustering.verdict
    lines = zip(clustering.names, verdict.ess, verdict.r_hat, clustering.groups, strict=True)
    return [
        ["cluster", "ESS", "R-hat", "components"],
        *(
            [name, f"{ess:.0f}", f"{r_hat:.3f}", ", ".join(map(str, group))]
            for name, ess, r_hat, group in lines
        ),
    ]


def levels_table(clustering: Clusters, most_levels: int) -> list[list[str]]:
    """A study's samples by clusters, in percent and with 90% intervals."""
    run = clustering.posterior.run
    shares = Empirical(clustering.proportions.draws[:, :, :most_levels])
    figures = np.stack([shares.mean(), *shares.interval(0.9)], axis=2)
    table = [["sample", "rows", *clustering.names]]
    for level, rows, by_cluster in zip(run.levels, run.level_rows, figures, strict=False):
        cells = ("{} ({} to {})".format(*map(format_percent, three)) for three in by_cluster)
        table.append([str(level), f"{rows:,}", *cells])
    return table


def means_table(clustering: Clusters, most_columns: int) -> list[list[str]]:
    means = clustering.means.mean()
    names = column_names(clustering, means.shape[1])[:most_columns]
    means = means[:, :most_columns]
    spreads = np.ptp(means, axis=0)
    rows = [
        [name, *map(format_value, row, spreads)] for name, row in zip(clustering.names, means, strict=True)
    ]
    return [["cluster", *names], *rows]


def summarise(clustering: Clusters, counts: RowsByCluster | None = None) -> Summary:
    """`counts` are those of the labelled rows, where they are at hand."""
    counts = counts or expected_counts(clustering)
    posterior = clustering.posterior
    _, n_columns = posterior.run.encoding.given_columns(posterior.n_features)
    title = f"Means (first {FEATURES_SHOWN} columns)" if n_columns > FEATURES_SHOWN else "Means"
    means = format_table([[*row, ""] for row in means_table(clustering, FEATURES_SHOWN)])
    by_level = level_sections(posterior.run, clustering.names, clustering.proportions.draws.swapaxes(2, -1))
    sizes = format_table(sizes_table(clustering, counts))
    failure = [] if clustering.converged else [verdict_line(clustering.verdict, posterior.run)]
    sections = [
        "\n".join(
            [
                number_found(clustering),
                *failure,
                *verdicts(clustering).values(),
                *following_verdict(clustering),
            ]
        ),
        sizes,
        *by_level,
        f"{title}\n{means}",
        "\n".join(line for line in method_notes(clustering, counts) if line not in failure),
        format_table(chains_table(clustering)),
    ]
    return Summary("\n\n".join(sections))


def level_columns(clustering: Clusters, prob: float, counts: RowsByCluster | None = None) -> dict[str, Array]:
    """A study's tidy table, with a row for each sample and cluster."""
    run = clustering.posterior.run
    proportions = clustering.proportions
    means = proportions.mean()
    low, high = proportions.interval(prob)
    in_clusters = np.array(run.level_rows) * expected_counts(clustering).clusters.sum() / run.n_observations
    return {
        "sample": np.array(run.levels, object).repeat(clustering.n_clusters),
        "cluster": np.tile(clustering.grouping.keys, len(run.levels)),
        "proportion": means.ravel(),
        "low": low.ravel(),
        "high": high.ravel(),
        "rows": (means * in_clusters[:, None] if counts is None else counts.clusters).ravel(),
    }


def proportions_frame(clustering: Clusters, prob: float) -> Any:
    pandas = import_extra("pandas", "pandas")
    if clustering.levels:
        frame = pandas.DataFrame(level_columns(clustering, prob))
        return frame.infer_objects().set_index(["sample", "cluster"])
    low, high = clustering.proportions.interval(prob)
    columns = {
        "proportion": clustering.weights,
        "low": low,
        "high": high,
        "rows": expected_counts(clustering).clusters[0],
        "stability": clustering.stability,
        "components": clustering.groups,
        "ess": clustering.verdict.ess,
        "r_hat": clustering.verdict.r_hat,
    }
    return pandas.DataFrame(columns, clustering.grouping.keys).rename_axis("cluster")


def alternatives_frame(clustering: Clusters) -> Any:
    pandas = import_extra("pandas", "pandas")
    posterior, hierarchy = clustering.posterior, clustering.hierarchy
    lines = []
    for n_clusters in range(1, hierarchy.n_pieces + 1):
        grouping = hierarchy.grouping(n_clusters, posterior.predictor.typical.weights)
        stability = Clusters(posterior, hierarchy, grouping, clustering.trees).stability
        lines.append((n_clusters, stability.mean(), stability.min(), grades(stability).count(SOLID)))
    return pandas.DataFrame(lines, columns=["n_clusters", "stability", "weakest", "solid"])


def means_frame(clustering: Clusters, prob: float) -> Any:
    pandas = import_extra("pandas", "pandas")
    means = clustering.means
    low, high = means.interval(prob)
    levels = [clustering.grouping.keys, column_names(clustering, low.shape[1])]
    index = pandas.MultiIndex.from_product(levels, names=["cluster", "column"])
    return pandas.DataFrame({"mean": means.mean().ravel(), "low": low.ravel(), "high": high.ravel()}, index)


def rows_frame(clustering: Clusters, X: Any, by: Any, errors: Any, batch: Any) -> Any:
    pandas = import_extra("pandas", "pandas")
    predictor = clustering.predictor
    table = predictor.table(X, by, errors, batch)
    predictor.check_fit(table)
    rows = LabelledRows.of(predictor, clustering.grouping, table, with_details=True)
    columns = rows.columns(slice(None))
    del columns["component"]
    if not (rows.has_outliers or predictor.run.learns_background):
        del columns["outlier_probability"]
    if table.levels is not None:
        columns = {"sample": np.array(table.levels.values)[table.levels.codes]} | columns
    return pandas.DataFrame(columns, X.index if isinstance(X, pandas.DataFrame | pandas.Series) else None)
