"""One self-contained HTML page about a fit."""

import base64
import io
import math
import warnings
from collections.abc import Callable
from html import escape
from typing import Any, NamedTuple

from fastgmm import plots
from fastgmm.api.posterior import Posterior, as_clustering, posterior_behind
from fastgmm.cli.rows import Labeller
from fastgmm.clustering import tables as cluster_tables
from fastgmm.clustering.clustering import Clustering
from fastgmm.clustering.labelled_rows import RowsByCluster
from fastgmm.core.arrays import Array
from fastgmm.data.table import Table
from fastgmm.errors import import_extra
from fastgmm.plots import densities, scatter, studies
from fastgmm.plots.canvas import Sampled, colours, limits_of, sample_of
from fastgmm.posterior import summary

_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; max-width: 80rem; margin: 1rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem; margin: 0 } h2 { font-size: 1.1rem; margin: .9rem 0 .2rem }
p { margin: .3rem 0 } h1, p { overflow-wrap: anywhere } img { max-width: 100% } .wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .1rem .6rem; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap }
.good, .bad { padding: .3rem .7rem; border-radius: .3rem }
.good { background: #e2f3e5 } .bad { background: #fde3e0 }
.answer { display: flex; flex-wrap: wrap; gap: 0 1.5rem } .answer > div { flex: 1 1 26rem; min-width: 0 }
.sizes { max-height: 19rem; overflow-y: auto }
"""
_MOST_COLUMNS = 100  # In a table of means.
_MOST_LEVELS = 200

Tables = dict[str, list[list[str]]]


class _Rows(NamedTuple):
    table: Table
    counts: Array | None
    sample: Sampled  # In the columns of the fit. Pictures share it, so that the table is read once.
    shown: list[int] | None  # The columns of the table that the user chose.

    def draw(
        self, plot: Callable[..., Any], fit: Clustering | Posterior, ax: Any, most: int | None = None
    ) -> None:
        if self.shown:
            plot(fit, self.table, self.shown[:most], counts=self.counts, ax=ax)
        else:
            plot(fit, self.sample, ax=ax)


def _paragraphs(lines: list[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def _table(title: str, rows: list[list[str]], marks: dict[str, str]) -> str:
    """`marks` has the coloured square of each cluster, which goes before its name in the first column."""
    lines = ["".join(f"<th>{escape(cell)}</th>" for cell in rows[0])]
    for name, *cells in rows[1:]:
        first = f"<td>{marks.get(name, '')}{escape(name)}</td>"
        lines.append(first + "".join(f"<td>{escape(cell)}</td>" for cell in cells))
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<h2>{title}</h2><div class="wide"><table>{body}</table></div>'


def _marks(names: list[str]) -> dict[str, str]:
    shades = (bytes((255 * colour).astype("u1")).hex() for colour in colours(len(names)))
    return {
        name: f'<span style="color:#{shade}">&#9632;</span> '
        for name, shade in zip(names, shades, strict=True)
    }


def _picture(
    title: str, caption: str, shape: tuple[int, int], inches: tuple[float, float], draw: Callable[[Any], Any]
) -> str:
    size = shape[1] * inches[0] + 0.6, shape[0] * inches[1] + 0.5
    figure = import_extra("matplotlib.figure", "plot").Figure(size, layout="constrained")
    image = io.BytesIO()
    draw(figure.subplots(*shape, squeeze=False))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The tables show the names that the font lacks.
        figure.savefig(image, format="png", dpi=100)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<h2>{title}</h2><p>{caption}</p><img alt="{title}" src="{source}">'


def _answer(fit: Clustering | Posterior, sizes: str, rows: _Rows) -> str:
    """The first screen: how large the clusters are, what marks them out, and where they lie."""
    heatmap = _picture(
        "Profiles",
        "Each cluster's means. The tree joins the clusters that are closest.",
        (1, 1),
        (5.6, 2.9),
        lambda ax: plots.heatmap(fit, ax=ax),
    )
    overview = _picture(
        "Overview",
        "Rows by cluster, with any outliers in black. The axes may leave some out.",
        (1, 1),
        (5.6, 5.2),
        lambda ax: rows.draw(plots.overview, fit, ax, most=2),
    )
    return (
        f'<div class="answer"><div><div class="sizes">{sizes}</div>{heatmap}</div><div>{overview}</div></div>'
    )


def _samples(clustering: Clustering) -> list[str]:
    """A study's samples by clusters."""
    levels = clustering.levels
    if levels is None:
        return []
    title = "Percent of each sample, with 90% intervals"
    if len(levels) > _MOST_LEVELS:
        title += f" (first {_MOST_LEVELS})"
    picture = _picture(
        "Samples",
        "Each cluster's share of each sample. Lines are 90% intervals, and are often shorter than the dots.",
        *studies.layout(len(levels), clustering.n_clusters),
        lambda ax: plots.proportions(clustering, ax=ax),
    )
    return [picture, _table(title, cluster_tables.levels_table(clustering, _MOST_LEVELS), {})]


def _details(fit: Clustering | Posterior, rows: _Rows) -> list[str]:
    shown = rows.shown
    posterior = posterior_behind(fit)
    features = posterior.n_features
    pictures = []
    has_limits = any(limits_of(posterior, feature) for feature in range(features))
    limits = " Cells on a dotted limit are drawn beyond it, where they would have been." if has_limits else ""
    if side := (len(shown) if shown else min(features, scatter.MOST_FEATURES)) - 1:
        caption = "Each ellipse holds 95% of its component." if fit is posterior else "Rows by cluster."
        if not shown and side + 1 < features:
            caption += f" These {side + 1} columns separate the clusters best."
        inches = max(1.9, 6 / side), max(1.9, 5 / side)
        pictures.append(
            _picture(
                "Pairs of columns",
                caption + limits,
                (side, side),
                inches,
                lambda ax: rows.draw(plots.clusters, fit, ax),
            )
        )
    count = min(features, densities.MOST_FEATURES)
    shape = math.ceil(count / densities.ACROSS), min(count, densities.ACROSS)
    caption = "The fitted density should follow the histogram of the rows." + limits
    inches = (3.2, 2.3) if count > 1 else (6, 3.5)
    pictures.append(
        _picture("Densities", caption, shape, inches, lambda ax: plots.marginals(fit, rows.sample, ax=ax))
    )

    def chains(axes: Any) -> None:
        plots.traces(fit, ax=axes[0, 0])
        plots.traces(fit, "log_likelihood" if posterior.run.fixed_k else "n_clusters", ax=axes[0, 1])

    return [
        *pictures,
        _picture("Chains", "Chains that have mixed overlap, with no drift.", (1, 2), (4.8, 2.8), chains),
    ]


def _text(fit: Clustering | Posterior, counts: RowsByCluster) -> tuple[list[str], Tables]:
    """The summary's heading, and its tables with that of sizes first."""
    if isinstance(fit, Clustering):
        tables = {
            "Clusters": [line[:-1] for line in cluster_tables.sizes_table(fit, counts)],  # Less components.
            "Means": cluster_tables.means_table(fit, _MOST_COLUMNS),
        }
        return cluster_tables.heading(fit, counts), tables
    tables = {"Components": summary.component_table(fit.aligned, fit.run, fit.verdict)}
    tables |= summary.feature_tables(fit.aligned, fit.run, fit.verdict, fit.n_features)
    return summary.heading(
        fit.aligned, fit.whole, counts.noted_in(fit.run), fit.verdict, fit.covariance
    ), tables


def report(
    title: str,
    about: list[str],
    fit: Clustering | Posterior,
    table: Table,
    counts: Array | None,
    shown: list[int] | None,
    labeller: Labeller,
) -> str:
    """`shown` are the columns that the user chose for the pictures of rows."""
    (first, judged, *notes), tables = _text(fit, labeller.counts)
    clustering = as_clustering(fit)
    sizes, *others = (_table(name, rows, _marks(clustering.names)) for name, rows in tables.items())
    rows = _Rows(table, counts, Sampled(sample_of(posterior_behind(fit), table, counts)), shown)
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}: fastgmm</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
        _paragraphs([first]),
        f'<p class="{"good" if fit.converged else "bad"}">{escape(judged)}</p>',
        _paragraphs(labeller.notes()),
        _answer(fit, sizes, rows),
        *_samples(clustering),
        "<h2>Notes</h2>",
        _paragraphs(about + notes),
        *others,
        *_details(fit, rows),
    ]
    return "\n".join(parts) + "\n</html>\n"
