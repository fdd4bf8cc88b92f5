"""The parts of an HTML page. Every plain string is escaped, so a user's text stays text."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

from fastgmm.core.arrays import Array
from fastgmm.errors import import_extra

_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; max-width: 88rem; margin: 1rem auto; padding: 0 1rem }
h1 { font-size: 1.4rem; margin: 0 } h2 { font-size: 1.1rem; margin: .9rem 0 .2rem }
p { margin: .3rem 0 } h1, p { overflow-wrap: anywhere } img { max-width: 100% } .wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .5rem; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap }
th { vertical-align: bottom } th:first-child, td:first-child { text-align: left }
small, .aside { color: #555; font-size: .85rem }
.solid, .loose, .doubtful { padding: .05rem .5rem; border-radius: .3rem } p[class] { padding-block: .2rem }
.solid { background: #dcf1e0 } .loose { background: #fdf1cf } .doubtful { background: #fcdcd8 }
.answer { display: flex; flex-wrap: wrap; gap: 0 1.5rem } .answer > div { flex: 3 1 40rem; min-width: 0 }
.answer > div + div { flex: 2 1 24rem }
.answer :is(td, th):last-child { text-align: left; white-space: normal; min-width: 14rem }
.profiles table { font-size: .85rem } .profiles th { white-space: normal }
.profiles td { padding: .15rem .35rem }
details { margin: 1.5rem 0 } summary { font-weight: bold; cursor: pointer }
"""


class Html(str):
    """Text that is markup already."""


def joined(parts: Iterable[str], separator: str = "") -> Html:
    return Html(separator.join(part if isinstance(part, Html) else escape(part) for part in parts))


def tag(name: str, *parts: str, kind: str = "", style: str = "") -> Html:
    """`kind` is its class."""
    attributes = "".join(
        f' {key}="{escape(value)}"' for key, value in (("class", kind), ("style", style)) if value
    )
    return Html(f"<{name}{attributes}>{joined(parts)}</{name}>")


def paragraphs(lines: Iterable[str]) -> Html:
    return joined(tag("p", line) for line in lines)


def css_colour(colour: Array) -> str:
    """From red, green and blue between 0 and 1."""
    return "#" + bytes((255 * colour[:3]).astype("u1")).hex()


def table(rows: Sequence[Sequence[str]]) -> Html:
    """The first row is the header. A cell may be a whole `td` element."""
    header, *body = rows
    lines = [tag("tr", *(tag("th", cell) for cell in header))]
    for row in body:
        cells = (
            cell if isinstance(cell, Html) and cell.startswith("<td") else tag("td", cell) for cell in row
        )
        lines.append(tag("tr", *cells))
    return tag("div", tag("table", *lines), kind="wide")


def section(title: str, caption: str, *parts: str) -> Html:
    return joined([tag("h2", title), tag("p", caption, kind="aside") if caption else "", *parts])


def picture(
    title: str, caption: str, shape: tuple[int, int], inches: tuple[float, float], draw: Callable[[Any], Any]
) -> Html:
    """A section with a grid of axes, each of this size, which `draw` fills."""
    size = shape[1] * inches[0] + 0.6, shape[0] * inches[1] + 0.5
    figure = import_extra("matplotlib.figure", "plot").Figure(size)
    image = io.BytesIO()
    draw(figure.subplots(*shape, squeeze=False))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The tables show the names that the font lacks.
        # As the figure's own layout, it would draw everything twice.
        import_extra("matplotlib.layout_engine", "plot").TightLayoutEngine(pad=0.4).execute(figure)
        figure.savefig(image, format="png", dpi=100)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return section(title, caption, Html(f'<img alt="{escape(title)}" src="{source}">'))


def document(title: str, parts: Iterable[str]) -> str:
    head = [
        Html('<!doctype html><html lang="en"><meta charset="utf-8">'),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        tag("title", f"{title}: fastgmm"),
        tag("style", Html(_STYLE)),
    ]
    return joined([*head, *parts, Html("</html>\n")], "\n")
