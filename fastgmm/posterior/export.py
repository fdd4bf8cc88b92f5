"""Draws as an xarray DataTree, the format of ArviZ."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastgmm.advice import Advice
from fastgmm.core.arrays import Array
from fastgmm.data.table import Table
from fastgmm.errors import check_count, check_fits_in_memory, import_extra
from fastgmm.model.family import Family
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.modal import modal_places
from fastgmm.posterior.predictor import Predictor
from fastgmm.posterior.run import Run

Variables = dict[str, tuple[tuple[str, ...], Array]]  # Each one's dimensions after chain and draw.


def _dataset(variables: Variables, coordinates: dict[str, Any]) -> Any:
    """A dimension with no coordinates is numbered."""
    data = import_extra("xarray", "arviz").Dataset(
        {name: (("chain", "draw", *dims), values) for name, (dims, values) in variables.items()},
        attrs={"inference_library": "fastgmm"},
    )
    return data.assign_coords(
        {dim: list(coordinates.get(dim) or range(size)) for dim, size in data.sizes.items()}
    )


def pointwise_log_likelihood(predictor: Predictor, table: Table, max_rows: int) -> Any:
    """Of a sample of rows under every draw. It is the same sample for every fit, so that fits compare."""
    size = min(table.n_rows, check_count("max_rows", max_rows))
    draws = predictor.whole if table.levels is None else predictor.aligned
    chains, length = draws.sizes.shape
    what = f"the log likelihood of {size:,} rows in {chains * length:,} draws"
    check_fits_in_memory(8 * chains * length * size, what, Advice.FEWER_ROWS)
    rows = np.sort(np.random.default_rng(0).choice(table.n_rows, size, replace=False))
    values = table.read(rows)
    details = table.details_of(rows)
    log_densities = np.empty((chains, length, size))
    for chain in range(chains):
        for draw, scorer in enumerate(predictor.scorers_of_each(draws.at(chain), table)):
            log_densities[chain, draw] = scorer.score(values.copy(), details, memberships=False).log_density
    return _dataset({"X": (("row",), log_densities)}, {"row": rows.tolist()})


def data_tree(aligned: Draws, whole: Draws, family: Family, run: Run) -> Any:
    chains, length, components, features = aligned.means.shape
    shape = family.public_shape(components, features)
    variables: Variables = {
        "weights": (("component",), aligned.weights),
        "means": (("component", "feature"), aligned.means),
        "covariances": (family.public_axes(), aligned.blocks.reshape(chains, length, *shape)),
    }
    if aligned.outlier_weights.any():
        variables["outlier_weight"] = (), aligned.outlier_weights
    if run.levels:
        variables["proportions"] = ("level", "component"), aligned.level_weights.swapaxes(2, 3)
    feature_axes = [axis for axis in ("feature", *family.public_axes()) if axis.startswith("feature")]
    coordinates: dict[str, Any] = dict.fromkeys(feature_axes, run.columns) | {"level": run.levels}

    groups = {}
    if whole is not aligned:
        groups["clusters"] = _dataset(variables, coordinates)
        for name, (dims, values) in variables.items():
            padded = np.full((*whole.sizes.shape, *values.shape[2:]), np.nan)
            padded[modal_places(whole)] = values
            variables[name] = dims, padded
    sizes: Variables = {"n_components": ((), whole.sizes.astype(int)), "n_clusters": ((), whole.n_clusters)}
    groups["posterior"] = _dataset(variables | sizes, coordinates)
    groups["sample_stats"] = _dataset({"total_log_likelihood": ((), whole.log_likelihood)}, coordinates)
    return import_extra("xarray", "arviz").DataTree.from_dict(groups)


def clusters_tree(
    proportions: Array,
    means: Array,
    names: Sequence[str] | None,
    columns: Sequence[str] | None,
    levels: Sequence[Any] | None,
) -> Any:
    variables: Variables = {
        "proportions": (("level", "cluster") if levels else ("cluster",), proportions),
        "means": (("cluster", "feature"), means),
    }
    posterior = _dataset(variables, {"cluster": names, "feature": columns, "level": levels})
    return import_extra("xarray", "arviz").DataTree.from_dict({"posterior": posterior})
