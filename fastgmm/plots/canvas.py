"""What the pictures share: axes, colours, bins and a sample of the rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgmm.api.posterior import Posterior, check_posterior
from fastgmm.core.arrays import Array
from fastgmm.data.observations import Observations, check_row_counts
from fastgmm.data.table import Table
from fastgmm.data.ties import CEILING, FLOOR, Pile
from fastgmm.data.transform import transformed
from fastgmm.errors import import_extra

matplotlib = import_extra("matplotlib", "plot")
Features = Sequence[int | str] | int | str | None
_SAMPLE_CELLS = 1 << 22
_MOST_ROWS = 1_000_000
_WILD_SHARE = 0.001  # At each end of a column.
_ROWS_FOR_STEP = 20_000


class Sampled(NamedTuple):
    """Stands for X where several pictures share one read of it."""

    rows: Array  # As `given_sample` gave them.


def grid(ax: Any, rows: int, columns: int, inches: tuple[float, float], needed: int) -> Array:
    if ax is None:
        size = columns * inches[0] + 0.8, rows * inches[1] + 0.6
        pyplot = import_extra("matplotlib.pyplot", "plot")
        ax = pyplot.subplots(rows, columns, figsize=size, layout="constrained")[1]
    axes = np.ravel(ax)
    if len(axes) < needed:
        raise ValueError(
            f"this picture needs {needed} axes, but ax has {len(axes)}; pass more, or fewer features"
        )
    return axes


def colours(count: int) -> Array:
    """A colour for each component: the strong ones of a palette, then its pale ones, and round again."""
    palette = np.array(matplotlib.colormaps["tab20"].colors)
    return np.resize(np.r_[palette[::2], palette[1::2] * 0.85], (count, 3))


def choose_features(posterior: Posterior, features: Features, most: int) -> list[int]:
    check_posterior(posterior)
    if features is None:
        return list(range(min(most, posterior.n_features)))
    return find_features(posterior.columns, posterior.n_features, features)


def find_features(columns: Sequence[str] | None, n_features: int, features: Features) -> list[int]:
    """The places of columns that are given by name or by place."""
    places = {name: place for place, name in enumerate(columns or ())}
    known: dict[Any, int] = places | {place: place for place in range(n_features)}
    chosen = np.atleast_1d(np.array(features, object)).tolist()
    if not chosen or any(feature not in known for feature in chosen):
        raise ValueError(f"features must be among the fit's columns, by name or place, not {features!r}")
    return [known[feature] for feature in chosen]


def escaped(name: str) -> str:
    """Or Matplotlib would read dollar signs as mathematics."""
    return name.replace("$", r"\$")


def feature_name(posterior: Posterior, feature: int) -> str:
    return escaped(posterior.columns[feature]) if posterior.columns else f"x{feature}"


def given_sample(posterior: Posterior, X: Any, counts: Any, batch: Any = None) -> Array:
    """Feature-major rows, transformed but not reduced: all of them, or as many as a picture can show."""
    if isinstance(X, Sampled):
        return X.rows
    predictor = posterior.predictor
    if predictor.encoding.projection is None:
        return sample_rows(predictor.table(X, batch=batch), counts)
    return sample_rows(transformed(predictor.cells(X, batch=batch), posterior.transform), counts)


def sample_rows(table: Table, counts: Any) -> Array:
    observations = Observations(table, check_row_counts(counts, table.n_rows))
    return observations.sample(min(_MOST_ROWS, _SAMPLE_CELLS // table.n_features), np.random.default_rng(0))


def limits_of(posterior: Posterior, feature: int) -> list[Pile]:
    """A column's floor and ceiling, where its piles stand for values beyond them."""
    ties = posterior.run.encoding.ties
    piles = ties.columns[feature].piles if ties else ()
    return [pile for pile in piles if pile.kind in (FLOOR, CEILING)]


def beyond_limits(posterior: Posterior, rows: Array) -> Array:
    """A copy of feature-major rows, with the cells on a limit scattered over what they stand for.

    Left on the limit, they would make one bright line that hides everything else.
    """
    rows = rows.copy()
    rng = np.random.default_rng(0)
    for feature, column in enumerate(rows):
        for pile in limits_of(posterior, feature):
            on_limit = column == pile.value
            half_normal = np.abs(rng.standard_normal(on_limit.sum())) * np.sqrt(np.pi / 2)  # Its mean is 1.
            column[on_limit] = pile.value + (pile.centre - pile.value) * half_normal
    return rows


def mark_limits(line: Callable[..., Any], piles: list[Pile]) -> None:
    """`line` is an axes' `axvline` or `axhline`."""
    for pile in piles:
        line(pile.value, color="0.4", linestyle=":", linewidth=0.8)


def bin_edges(column: Array, bins: int) -> Array:
    """Edges that leave out the wildest values, and that fall between the values of a rounded column."""
    column = column[~np.isnan(column)]
    if not len(column) or not np.ptp(column):
        return np.linspace(-0.5, 0.5, 4) + (column[0] if len(column) else 0)
    low, high = np.quantile(column, [_WILD_SHARE, 1 - _WILD_SHARE], method="nearest")
    margin = (high - low) / 4
    low = max(column.min(), low - margin) if margin else column.min()
    high = min(column.max(), high + margin) if margin else column.max()
    span = high - low
    # A bin is a whole number of the column's steps, so that each holds as many of its possible values.
    step = max(np.diff(np.unique(column[:_ROWS_FOR_STEP])).min(initial=span), span * 1e-6)
    width = step * np.ceil(span / step / bins)
    first = np.round((low - column.min()) / step) * step + column.min() - step / 2
    return first + width * np.arange(-1, span / width + 3)
