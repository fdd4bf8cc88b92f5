"""One self-contained HTML page about a fit."""

import base64
import io
import math
import warnings
from collections.abc import Callable
from html import escape
from typing import Any

from fastgmm import plots
from fastgmm.data.table import ArrayTable, Table
from fastgmm.data.transform import untransformed
from fastgmm.errors import import_extra
from fastgmm.kernels.layout import Array
from fastgmm.plots import densities, scatter
from fastgmm.plots.canvas import colours, limits_of, sample_of
from fastgmm.posterior import summary
from fastgmm.posterior.posterior import Posterior

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
p { margin: .3rem 0 } h1, p { overflow-wrap: anywhere } img { max-width: 100% } .wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #ddd }
.good, .bad { padding: .4rem .7rem; border-radius: .3rem }
.good { background: #e2f3e5 } .bad { background: #fde3e0 }
"""


def _paragraphs(lines: list[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def _table(title: str, rows: list[list[str]], palette: Array) -> str:
    lines = ["".join(f"<th>{escape(cell)}</th>" for cell in rows[0])]
    for component, *cells in rows[1:]:
        colour = bytes((255 * palette[int(component)]).astype("u1")).hex()
        first = f'<td><span style="color:#{colour}">&#9632;</span> {component}</td>'
        lines.append(first + "".join(f"<td>{escape(cell)}</td>" for cell in cells))
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f'<h2>{title}</h2><div class="wide"><table>{body}</table></div>'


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


def _pictures(posterior: Posterior, rows: Table) -> list[str]:
    features = posterior.n_features
    pictures = []
    has_limits = any(limits_of(posterior, feature) for feature in range(features))
    limits = " Cells on a dotted limit are drawn beyond it, where they would have been." if has_limits else ""
    if side := min(features, scatter.MOST_FEATURES) - 1:
        caption = "Rows by component. Each ellipse holds 95% of its component."
        if side + 1 < features:
            caption += f" The first {side + 1} columns are shown."
        caption += limits
        inches = max(1.9, 6 / side), max(1.9, 5 / side)
        pictures.append(
            _picture(
                "Clusters", caption, (side, side), inches, lambda ax: plots.clusters(posterior, rows, ax=ax)
            )
        )
    shown = min(features, densities.MOST_FEATURES)
    shape = math.ceil(shown / densities.ACROSS), min(shown, densities.ACROSS)
    caption = "The fitted density should follow the histogram of the rows." + limits
    inches = (3.2, 2.3) if shown > 1 else (6, 3.5)
    pictures.append(
        _picture("Densities", caption, shape, inches, lambda ax: plots.marginals(posterior, rows, ax=ax))
    )

    def chains(axes: Any) -> None:
        plots.traces(posterior, ax=axes[0, 0])
        plots.traces(posterior, "log_likelihood" if posterior.run.fixed_k else "n_clusters", ax=axes[0, 1])

    return [
        *pictures,
        _picture("Chains", "Chains that have mixed overlap, with no drift.", (1, 2), (4.8, 2.8), chains),
    ]


def report(title: str, about: list[str], posterior: Posterior, table: Table, counts: Array | None) -> str:
    trace = posterior.aligned
    run = posterior.run
    verdict = posterior.verdict
    first, judged, *notes = summary.heading(trace, posterior.whole, run, verdict, posterior.covariance)
    tables = {"Components": summary.component_table(trace, run, verdict)}
    tables |= summary.feature_tables(trace, run, verdict, posterior.n_features)
    # The file is read once. Each picture transforms the rows that it is given.
    shown = sample_of(posterior, table, counts)
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}: fastgmm</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
        _paragraphs([first]),
        f'<p class="{"good" if posterior.converged else "bad"}">{escape(judged)}</p>',
        _paragraphs(about + notes),
        *(_table(name, rows, colours(len(verdict.filled))) for name, rows in tables.items()),
        *_pictures(posterior, ArrayTable(untransformed(shown, posterior.transform).T, table.columns)),
    ]
    return "\n".join(parts) + "\n</html>\n"
