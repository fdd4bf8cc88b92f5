"""The report: one self-contained HTML page about a fit, for a reader who does not know MCMC."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm import plots
from fastgmm.advice import listed, several
from fastgmm.api.posterior import Posterior, as_clustering, posterior_behind
from fastgmm.cli.findings import CONFIDENCE, Findings
from fastgmm.cli.markup import Html, css_colour, document, joined, paragraphs, picture, section, table, tag
from fastgmm.cli.outputs import Page
from fastgmm.cli.page_details import details
from fastgmm.cli.page_findings import opening
from fastgmm.cli.rows import Labeller
from fastgmm.clustering import tables as cluster_tables
from fastgmm.clustering.clustering import Clustering
from fastgmm.clustering.differences import Columns, Design, compare_columns
from fastgmm.clustering.profiles import Profiles, figures_of
from fastgmm.clustering.traits import Traits, in_words, is_flag
from fastgmm.clustering.verdict import DOUBTFUL, following_verdict, grades, verdicts
from fastgmm.core.arrays import Array
from fastgmm.data.table import Table
from fastgmm.io.source import Source
from fastgmm.plots import scatter, studies
from fastgmm.plots.canvas import Sampled, colours, given_sample, limits_of, matplotlib
from fastgmm.posterior.summary import format_percent

_MOST_COLUMNS = 30  # In a table of profiles.
_MOST_LEVELS = 200
_RANGE = 0.9
_SAME_SHARES = 0.1  # The labels of the fit's own rows seldom differ from its proportions by more.
_DRAWS = 16
_DEEPEST_SHADE = 0.3  # Of the colour map, from its middle. Text on darker cells is hard to read.
_NOT_CONVERGED = (
    "The calculation stopped before it had settled, so the figures below may be off. "
    "The technical details at the end say why."
)


@dataclass(frozen=True)
class Subject:
    """The rows that a report is about."""

    title: str
    about: list[str]  # How they were read.
    cells: Table  # The fitted columns, less any batches' offsets.
    counts: Array | None
    sources: Sequence[Source]
    roles: Sequence[str]  # The columns that are neither fitted nor described.
    shown: list[int] | None  # The columns that the user chose for the pictures.


class _Report:
    def __init__(self, fit: Clustering | Posterior, subject: Subject, labeller: Labeller) -> None:
        self.fit = fit
        self.clustering = as_clustering(fit)
        self.subject = subject
        self.counts = labeller.counts
        # Pictures share these rows, so that the table is read once.
        self.sample = Sampled(given_sample(posterior_behind(fit), subject.cells, subject.counts))
        self.profiles = Profiles.of(
            self.clustering,
            subject.cells,
            labeller.rows.labels,
            subject.sources,
            subject.roles,
            subject.counts,
        )
        self.traits = Traits(self.profiles)
        shades = map(css_colour, colours(self.clustering.n_clusters))
        self.names = [
            joined([tag("span", "\N{BLACK SQUARE}", style=f"color:{shade}"), " ", name])
            for name, shade in zip(self.clustering.names, shades, strict=True)
        ]

    @functools.cached_property
    def is_of_other_rows(self) -> bool:
        """Than those of the fit."""
        rows = self.counts.clusters.sum(axis=0)
        gaps = np.abs(rows / max(rows.sum(), 1) - self.clustering.weights)
        return bool(
            self.subject.cells.n_rows != self.clustering.posterior.run.n_rows or gaps.max() > _SAME_SHARES
        )

    def verdict(self) -> list[Html]:
        warnings = [] if self.fit.converged else [tag("p", _NOT_CONVERGED, kind=DOUBTFUL)]
        if self.is_of_other_rows:
            rows = several(self.subject.cells.n_rows, "row")
            warnings.append(
                tag(
                    "p", f"Those were other rows. The sizes, profiles and pictures below are of these {rows}."
                )
            )
        if isinstance(self.fit, Clustering):
            lines = [tag("p", line, kind=grade) for grade, line in verdicts(self.fit).items()]
            lines += [tag("p", line, kind=DOUBTFUL) for line in following_verdict(self.fit)]
            return [tag("p", tag("strong", cluster_tables.number_found(self.fit))), *warnings, *lines]
        fitted_rows = several(self.fit.run.n_observations, "row")
        found = f"{several(self.clustering.n_clusters, 'bell-shaped cluster')} in {fitted_rows}."
        caveat = " The ranges below hold only if the clusters have that shape, and are that many."
        return [tag("p", tag("strong", found), caveat), *warnings]

    def _shares(self) -> Iterator[tuple[float, float, float]]:
        """Each cluster's, with the ends of its interval."""
        clustering = self.clustering
        if not self.is_of_other_rows:
            return zip(clustering.weights, *clustering.pooled_proportions.interval(_RANGE), strict=True)
        cells = self.subject.cells.with_levels(None)
        draws = clustering.proportions_in(cells, 0, counts=self.subject.counts, draws=_DRAWS)
        return zip(draws.mean(), *draws.interval(_RANGE), strict=True)

    def _notes_on_columns(self) -> list[str]:
        silent = self.traits.silent if len(self.names) > 1 else []
        fitted = set(cluster_tables.column_names(self.clustering, self.subject.cells.n_features))
        used = {column.source for column in self.profiles.columns if column.name in fitted}
        others = list(dict.fromkeys(each.source for each in self.profiles.columns if each.source not in used))
        notes = {
            "No cluster differs from the others in": silent,
            "Described, but not used to find the clusters": others,
        }
        return [f"{words}: {listed(names, _MOST_COLUMNS)}." for words, names in notes.items() if names]

    def _traits_of(self, cluster: int) -> Html:
        traits = (
            joined([words, " ", tag("small", f"({figures})")]) for words, figures in self.traits.of(cluster)
        )
        return joined(traits, ", ") or joined(["no single column" if len(self.names) > 1 else ""])

    def sizes(self) -> Html:
        clustering = self.clustering
        rows = self.counts.clusters.sum(axis=0)
        columns: dict[str, Sequence[str]] = {
            "Cluster": self.names,
            "Rows": [f"{count:,.0f}" for count in rows],
            "Share": [
                joined([f"{share}% ", tag("small", f"({low} to {high})")])
                for share, low, high in (map(format_percent, three) for three in self._shares())
            ],
        }
        caption = "A share counts rows at a border in part, and has its likely range (90%) in brackets."
        if clustering is self.fit:
            graded = zip(grades(clustering.stability), clustering.stability, strict=True)
            columns["Stability"] = [
                joined([tag("span", word, kind=word), tag("small", f" {value:.2f}")])
                for word, value in graded
            ]
            caption += " Stability runs from 0 to 1: how well repeated analyses agreed on the cluster."
        caption += " Figures such as (3 vs 14) are a cluster's typical value, and that of the rest."
        columns["What sets it apart"] = list(map(self._traits_of, range(len(rows))))
        lines = [list(columns), *map(list, zip(*columns.values(), strict=True))]
        if outliers := round(self.counts.outliers.sum()):
            lines.append(["outliers", f"{outliers:,}", *[""] * (len(columns) - 3), "far from every cluster"])
        return section("Clusters", caption, table(lines), paragraphs(self._notes_on_columns()))

    def _draw(self, plot: Callable[..., Any], most: int | None = None) -> Callable[[Any], Any]:
        shown = self.subject.shown
        return lambda ax: plot(self.fit, self.sample, shown[:most] if shown else None, ax=ax)

    def overview(self) -> Html:
        caption = "Rows, or a sample of them, in their clusters' colours."
        caption += " Outliers are black, and may lie off the picture." if self.counts.outliers.any() else ""
        return picture("Overview", caption, (1, 1), (5.2, 4.8), self._draw(plots.overview, 2))

    def _profile_table(self, cell: Callable[[int, int], str]) -> Html:
        places = self.traits.most_telling(_MOST_COLUMNS) or range(len(self.profiles.columns))[:_MOST_COLUMNS]
        heads = [self.profiles.columns[place].name.removesuffix(" (days)") for place in places]
        lines = (
            [name, *(cell(cluster, place) for place in places)] for cluster, name in enumerate(self.names)
        )
        return tag("div", table([["Cluster", *heads], *lines]), kind="profiles")

    def _typical(self, cluster: int, place: int) -> Html:
        column = self.profiles.columns[place]
        shade = matplotlib.colormaps["RdBu_r"](
            [0.5 + _DEEPEST_SHADE * self.traits.contrasts[cluster, place]]
        )[0]
        words = in_words(column, self.traits.typical(column, self.profiles.clusters == cluster))
        return tag("td", words, style=f"background:{css_colour(shade)}")

    def _range(self, cluster: int, place: int) -> str:
        column = self.profiles.columns[place]
        _, low, high = figures_of(column, self.profiles.members[cluster], _RANGE)
        return "" if is_flag(column) else f"{in_words(column, low)} to {in_words(column, high)}"

    def typical_values(self) -> Html:
        caption = (
            "Medians in your own units, and shares of categories. Red is above other rows, and blue below."
        )
        if len(self.profiles.columns) > _MOST_COLUMNS:
            caption += " These columns tell the clusters apart best."
        ranges = tag(
            "details",
            tag("summary", "The range that holds 90% of each cluster's rows"),
            self._profile_table(self._range),
        )
        return section("Profiles", caption, self._profile_table(self._typical), ranges)

    def column_differences(self, design: Design) -> Columns | None:
        """None unless the rows are those of all the samples that are compared."""
        levels = self.subject.cells.levels
        if levels is None or not set(range(len(design.samples))) <= set(levels.places_among(design.samples)):
            return None
        profiles = self.profiles.as_columns(self.clustering.grouping.keys, levels.values, _RANGE)
        return compare_columns(self.clustering, profiles, design, CONFIDENCE)

    def samples(self) -> list[Html]:
        """A study's samples by clusters."""
        clustering = self.clustering
        if clustering.levels is None:
            return []
        title = "Percent of each sample, with likely ranges (90%)"
        title += f" (first {_MOST_LEVELS})" if len(clustering.levels) > _MOST_LEVELS else ""
        caption = (
            "Each cluster's share of each sample. Lines are likely ranges, and may be shorter than the dots."
        )
        layout = studies.layout(len(clustering.levels), clustering.n_clusters)
        return [
            picture(
                "Samples of the fit" if self.is_of_other_rows else "Samples",
                caption,
                *layout,
                lambda ax: plots.proportions(clustering, ax=ax),
            ),
            section(title, "", table(cluster_tables.levels_table(clustering, _MOST_LEVELS))),
        ]

    def pairs(self) -> list[Html]:
        posterior = posterior_behind(self.fit)
        shown = self.subject.shown
        n_columns = self.subject.cells.n_features
        side = (len(shown) if shown else min(n_columns, scatter.MOST_FEATURES)) - 1
        if not side:
            return []
        caption = "Each ellipse holds 95% of its cluster." if self.fit is posterior else "Rows by cluster."
        if not shown and side + 1 < n_columns:
            caption += f" These {side + 1} columns separate the clusters best."
        if any(limits_of(posterior, feature) for feature in range(posterior.n_features)):
            caption += " Cells on a dotted limit are drawn beyond it, where they would have been."
        inches = max(1.9, 6 / side), max(1.9, 5 / side)
        return [picture("Pairs of columns", caption, (side, side), inches, self._draw(plots.clusters))]


def report_page(
    fit: Clustering | Posterior, subject: Subject, labeller: Labeller, findings: Findings | None
) -> Page:
    """`labeller` has labelled the subject's rows with this fit."""
    report = _Report(fit, subject, labeller)
    of_columns = report.column_differences(findings.design) if findings else None
    parts = [
        tag("h1", subject.title),
        *([*opening(findings, of_columns), tag("h2", "The clusters")] if findings else []),
        *report.verdict(),
        tag("div", tag("div", report.sizes()), tag("div", report.overview()), kind="answer"),
        report.typical_values(),
        *report.samples(),
        *report.pairs(),
        section("What was read", "", paragraphs(subject.about + labeller.notes())),
        details(fit, report.sample, labeller.counts),
    ]
    return Page(
        document(subject.title, parts), [findings.proportions, of_columns] if findings and of_columns else []
    )
