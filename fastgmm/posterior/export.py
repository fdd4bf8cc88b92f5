"""Draws as an xarray DataTree, the format of ArviZ."""

from typing import Any

import numpy as np

from fastgmm.errors import import_extra
from fastgmm.kernels.layout import Array
from fastgmm.model.family import Family
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.modal import modal_places
from fastgmm.posterior.run import Run


def data_tree(aligned: Draws, whole: Draws, family: Family, run: Run) -> Any:
    xarray = import_extra("xarray", "arviz")
    chains, length, components, features = aligned.means.shape
    shape = family.public_shape(components, features)
    variables: dict[str, tuple[tuple[str, ...], Array]] = {
        "weights": (("component",), aligned.weights),
        "means": (("component", "feature"), aligned.means),
        "covariances": (family.public_axes(), aligned.blocks.reshape(chains, length, *shape)),
    }
    names = list(run.columns or range(features))

    def dataset(members: dict[str, tuple[tuple[str, ...], Array]]) -> Any:
        data = xarray.Dataset(
            {name: (("chain", "draw", *dims), values) for name, (dims, values) in members.items()},
            attrs={"inference_library": "fastgmm"},
        )
        return data.assign_coords(
            {dim: names if dim.startswith("feature") else range(size) for dim, size in data.sizes.items()}
        )

    groups = {}
    if whole is not aligned:
        groups["clusters"] = dataset(variables)
        for name, (dims, values) in variables.items():
            padded = np.full((*whole.sizes.shape, *values.shape[2:]), np.nan)
            padded[modal_places(whole)] = values
            variables[name] = dims, padded
    sizes = {"n_components": ((), whole.sizes.astype(int)), "n_clusters": ((), whole.n_clusters)}
    groups["posterior"] = dataset(variables | sizes)
    groups["sample_stats"] = dataset({"total_log_likelihood": ((), whole.log_likelihood)})
    return xarray.DataTree.from_dict(groups)
