"""Prepares new rows as those of a fit were prepared."""

from fastgmm.data.encoding import Encoding
from fastgmm.data.measurement import settle_errors
from fastgmm.data.projection import projected
from fastgmm.data.table import Table
from fastgmm.data.transform import transformed


def as_fitted_table(cells: Table, encoding: Encoding) -> Table:
    """Cells in the columns of a fit, prepared as its own were."""
    if cells.errors is not None and (len(encoding.piled) or encoding.projection):
        raise ValueError("rows with errors need a fit with errors, or one with no piles or reduced columns")
    table = projected(transformed(cells, encoding.transform), encoding.projection)
    return settle_errors(table, encoding.transform.function)
