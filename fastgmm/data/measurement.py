"""Measurement errors: checked, and packed as the passes take them.

Packed errors have a column for each row. Their lines are the D variances or, where errors are correlated, the
lower triangle of each covariance matrix, row by row.
"""

from typing import Any

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.columnar import to_numpy
from fastgmm.data.table import LARGEST_VALUE, Table, filled

_TOLERANCE = 1e-6  # On a matrix of correlations.


def entries(features: int, lines: int) -> tuple[Array, Array]:
    """The two features of each line."""
    if lines == features:
        return np.arange(features), np.arange(features)
    down, across = np.tril_indices(features)
    return down, across


def as_matrices(packed: Array, features: int) -> Array:
    """Shaped (rows, features, features)."""
    down, across = entries(features, len(packed))
    matrices = np.zeros((packed.shape[1], features, features))
    matrices[:, down, across] = matrices[:, across, down] = packed.T
    return matrices


def draw_errors(packed: Array, features: int, rng: np.random.Generator) -> Array:
    """Shaped (rows, features)."""
    noise = rng.standard_normal((packed.shape[1], features))
    if len(packed) == features:
        return np.sqrt(packed.T) * noise
    variances, axes = np.linalg.eigh(as_matrices(packed, features))
    return np.einsum("nij,nj->ni", axes, np.sqrt(np.maximum(variances, 0)) * noise)


def _refuse(table: Table, is_bad: Array, problem: str, values: Array) -> None:
    """Name the first of the cells, shaped (rows, features), that is bad."""
    for row, feature in np.argwhere(is_bad)[:1]:
        what = problem.format(values[row, feature])
        raise ValueError(f"the error of row {table.first_row + row}, {table.column_label(feature)} is {what}")


def _check_matrices(table: Table, matrices: Array) -> None:
    sds = np.sqrt(np.nan_to_num(np.einsum("nii->ni", matrices)))
    sds[sds == 0] = 1
    scaled = np.nan_to_num(matrices / sds[:, :, None] / sds[:, None, :], posinf=2, neginf=-2)
    is_asymmetric = (np.abs(scaled - scaled.swapaxes(1, 2)) > _TOLERANCE).any(axis=(1, 2))
    for row in np.flatnonzero(is_asymmetric | (np.linalg.eigvalsh(scaled)[:, 0] < -_TOLERANCE))[:1]:
        raise ValueError(
            f"the errors of row {table.first_row + row} are not a covariance matrix, which is symmetric and "
            "has no negative eigenvalue"
        )


def pack_errors(errors: Any, table: Table, order: Array) -> Array:
    """The user's, whose features are the table's when put in this `order`. Missing ones stay NaN."""
    try:
        errors = np.array(filled(errors) if isinstance(errors, np.ndarray) else to_numpy(errors), np.float64)
    except (TypeError, ValueError):
        raise TypeError("errors must hold numbers, or be a list of the names of columns") from None
    shape = (table.n_rows, table.n_features)
    if errors.shape == shape[:1] and table.n_features == 1:
        errors = errors[:, None]
    if errors.shape in ((), shape[1:]):
        errors = np.broadcast_to(errors, shape)
    if errors.shape not in (shape, (*shape, table.n_features)):
        raise ValueError(
            f"errors must be standard deviations of shape {shape}, or covariance matrices of shape "
            f"{(*shape, table.n_features)}, not shape {errors.shape}"
        )
    errors = errors[:, order] if errors.ndim == 2 else errors[:, order][:, :, order]
    own = errors if errors.ndim == 2 else np.einsum("nii->ni", errors)
    _refuse(table, own < 0, "{:g}, which is negative", own)
    _refuse(table, own > LARGEST_VALUE, f"{{:g}}, beyond the limit of {LARGEST_VALUE:g}", own)
    if errors.ndim == 2:
        return np.ascontiguousarray(np.square(errors).T)
    _check_matrices(table, errors)
    return np.ascontiguousarray(errors[:, *np.tril_indices(table.n_features)].T)


def settle_errors(table: Table, function: str | None) -> Table:
    """Refuse an error that is missing beside a value. `table` is in fitted units, after this transform."""
    if table.errors is None:
        return table
    if function is not None:
        raise ValueError(
            f"errors cannot be combined with the transform {function}, under which they are not Gaussian; "
            "transform the values and their errors yourself"
        )
    places = np.flatnonzero(np.isnan(table.errors).any(axis=0))
    if not len(places):
        return table
    down, across = entries(table.n_features, len(table.errors))
    is_seen = ~np.isnan(table.read(places))
    is_lacking = np.isnan(table.errors[:, places]) & is_seen[down] & is_seen[across]
    for place, line in np.argwhere(is_lacking.T)[:1]:
        raise ValueError(
            f"the error of row {table.first_row + places[place]}, {table.column_label(down[line])} is "
            "missing, though its value is not; give it an error, or make the value missing too"
        )
    return table.with_errors(np.nan_to_num(table.errors))
