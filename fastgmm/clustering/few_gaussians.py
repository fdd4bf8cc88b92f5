"""Counts clusters where a few Gaussians describe the rows. They show a valley sooner than rows alone do."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.csgraph import connected_components

from fastgmm.clustering.gaussians import fit_gaussians
from fastgmm.clustering.landscape import survey_landscape
from fastgmm.clustering.overlap import Density
from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.model.components import component_type_named
from fastgmm.passes.cpu.backend import CpuBackend

_STEPS = 20
_PATIENCE = 2  # Sizes that must fail to improve on the best.
_MORE = 5  # If BIC wants over twice the clusters and so many more, the rows are not a few Gaussians.
_DEPTH = 0.3  # In log density. Two equal Gaussians leave this when 2.8 sd apart.
_NOISE = 3.0  # A depth must also pass this over the root of the lighter one's rows.


def _count_peaks(parameters: Parameters, density: Density, n_rows: int) -> int:
    landscape = survey_landscape(density)
    rows = n_rows * np.exp(parameters.log_weights[0])
    needed = np.maximum(_DEPTH, _NOISE / np.sqrt(np.minimum.outer(rows, rows)))
    return int(connected_components(landscape.depths <= needed)[0])


def _scored(values: Array, labels: Array, is_alike: bool) -> tuple[float, Parameters]:
    """Half the BIC of a mixture from these labels, negated; and that mixture."""
    features, rows = values.shape
    parameters, likelihood = fit_gaussians(values, labels, _STEPS, is_alike)
    shared = features * (features + 1) / 2 if is_alike else 0
    free = parameters.n_components * (parameters.values_each - shared) + shared
    return likelihood.expect(parameters).log_likelihood[0] - free * np.log(rows) / 2, parameters


def count_gaussian_clusters(values: Array, fewest: int, labels_for: Callable[[int], Array]) -> int:
    """The peaks of the mixture that BIC prefers, from `fewest` components on; 0 if they are no guide.

    The values are feature-major. Each mixture starts from the labels for its number.
    """
    rows = values.shape[1]
    best_score, best_size = -np.inf, fewest
    for size in range(fewest, min(2 * fewest + _MORE + _PATIENCE, rows) + 1):
        labels = labels_for(size)
        fits = (_scored(values, labels, is_alike) for is_alike in (False, True))
        score, parameters = max(fits, key=lambda fit: fit[0])
        if score > best_score:
            best_score, best_size, best = score, size, parameters
        elif size == best_size + _PATIENCE:
            density = Density.of_parameters(best, component_type_named("full"), CpuBackend(1))
            peaks = _count_peaks(best, density, rows)
            # Components that share peaks are patching other shapes, and the dips between them prove nothing.
            return peaks if best.n_components <= peaks + 1 else 0
    return 0
