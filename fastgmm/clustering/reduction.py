"""How large a model the rows can support: its covariances, its features and its components."""

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.data.observations import Observations
from fastgmm.data.projection import Projection, find_projection
from fastgmm.data.table import Table
from fastgmm.model.family import FULL, TIED, Family

# With fewer rows for each parameter, a component fits its own rows' noise, and chains barely move.
_ROWS_PER_PARAMETER = 10
_FEW_COMPONENTS = 8  # A family that cannot afford these is too dear. Any rows may have so many.
_FEW_FEATURES = 8  # With no more, a matrix is small enough for the prior to steady it.
# Wide rows keep at most so many principal components, and one for each so many rows.
_MOST_AXES = 20
_ROWS_PER_AXIS = 20
_FEWEST_AXES = 2
_MOST_OF_THE_VARIANCE = 0.9
_SAMPLE_CELLS = 1 << 23  # From which the axes are found.
_SAMPLE_ROWS = (1024, 1 << 15)
# The components have about this many parameters in all, which bounds the time, but number within this range.
_PARAMETERS = 1000
_COMPONENTS = (16, 128)
_MOST_TIED = 24  # They have few parameters, but take as long to score as if each had a matrix.
_COMPONENTS_PER_CLUSTER = 2


def parameters_each(family: Family, features: int) -> int:
    """How many one more component adds."""
    return 1 + features + family.free_entries(2, features) - family.free_entries(1, features)


def _affordable(family: Family, features: int, n_rows: int) -> int:
    return n_rows // (_ROWS_PER_PARAMETER * parameters_each(family, features))


def most_components(family: Family, features: int, n_rows: int, n_clusters: int) -> int:
    most = int(np.clip(_PARAMETERS // parameters_each(family, features), *_COMPONENTS))
    if family.tied:
        most = min(most, _MOST_TIED)
    else:
        most = min(most, max(_FEW_COMPONENTS, _affordable(family, features, n_rows)))
    return max(most, _COMPONENTS_PER_CLUSTER * n_clusters)


def choose_model(
    table: Table, row_counts: Array | None, n_clusters: int, may_reduce: bool
) -> tuple[Family, Projection | None]:
    """Full matrices of all the columns, if the rows support them; else of fewer; else one shared matrix."""
    n_rows = table.n_rows if row_counts is None else int(row_counts.sum())

    def supports_full(features: int) -> bool:
        return _affordable(FULL, features, n_rows) >= max(_FEW_COMPONENTS, n_clusters)

    if table.n_features <= _FEW_FEATURES or supports_full(table.n_features):
        return FULL, None
    axes = int(np.clip(n_rows // _ROWS_PER_AXIS, _FEWEST_AXES, _MOST_AXES))
    if table.n_features <= axes or not may_reduce:
        return TIED, None
    size = int(np.clip(_SAMPLE_CELLS // table.n_features, *_SAMPLE_ROWS))
    observations = Observations(table, row_counts)
    if not observations.total:
        raise ValueError("X has nothing observed: every cell is missing")
    # The model follows from the sample, so the sample must not follow from the user's seed.
    sample = observations.sample(size, np.random.default_rng(0))
    projection = find_projection(sample, table.columns, axes)
    axes = len(projection.axes)
    if supports_full(axes):
        return FULL, projection
    # A shared matrix makes minor axes count as much as major ones. With few rows, clusters then follow noise.
    tied_parameters = TIED.free_entries(1, axes) + _FEW_COMPONENTS * parameters_each(TIED, axes)
    if n_rows < _ROWS_PER_PARAMETER * tied_parameters:
        few = find_projection(sample, table.columns, min(axes, _FEW_FEATURES))
        if few.share_kept >= _MOST_OF_THE_VARIANCE:
            return FULL, few
    return TIED, projection
