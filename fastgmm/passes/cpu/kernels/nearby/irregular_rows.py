"""Irregular rows, as the passes about a centre read them."""

import math
from typing import NamedTuple

from fastgmm.core.arrays import Array
from fastgmm.kernels.jit import inlined
from fastgmm.kernels.vector import item


class IrregularRows(NamedTuple):
    lines: Array  # Row-major: its features, then its spreads or its errors, and then its count.
    features: int
    error_lines: int  # None, a variance for each feature, or a lower triangle.
    patterns: Array  # From 1 up. Neighbours share one if they miss the same cells and have no errors.
    levels: Array  # 0 outside a study.
    background_scores: Array


@inlined
def error_at(rows: IrregularRows, row: int, i: int, j: int) -> float:
    """The covariance of a row's errors in feature i and in feature j, which is no later."""
    if rows.error_lines > rows.features:
        return item(rows.lines, (row, rows.features + i * (i + 1) // 2 + j))
    return item(rows.lines, (row, rows.features + i)) if rows.error_lines and i == j else 0.0


@inlined
def list_observed(rows: IrregularRows, row: int, start: int, stop: int, observed: Array) -> int:
    """Those of a range of features that a row has. Returns how many they are."""
    seen = 0
    for i in range(start, stop):
        if not math.isnan(item(rows.lines, (row, i))):
            observed[seen] = i
            seen += 1
    return seen
