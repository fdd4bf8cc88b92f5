"""Data sets simulated from the prior."""

from typing import Any

import numpy as np
from scipy.special import gammainc, gammaincinv

from fastgmm.data.inputs import as_table
from fastgmm.data.observations import Observations, check_counts
from fastgmm.data.survey import survey
from fastgmm.errors import check_count
from fastgmm.kernels.conjugate import HYPER_RATE, HYPER_SHAPE
from fastgmm.kernels.layout import Array
from fastgmm.model.family import diagonals, family_named
from fastgmm.model.mixture import as_generator, draw_rows
from fastgmm.model.model import Model
from fastgmm.model.prior import Prior
from fastgmm.model.sizes import Sizes
from fastgmm.posterior.trace import check_fits_in_memory

_TINY = 1e-60


def _covariances(model: Model, components: int, rng: np.random.Generator) -> Array:
    """Bartlett's decomposition. b and the diagonal are drawn given that variances are above the floor."""
    owners, _, width, _ = shape = model.family.block_shape(components, model.location.shape[1])
    half = (model.degrees[:, None] - np.arange(width)[::-1]) / 2
    scale, floor = model.spread[HYPER_RATE].copy(), model.floor + _TINY**2
    pending = model.spread[HYPER_SHAPE] > 0
    for attempt in range(16):
        if not pending.any():
            break
        size = min(4 << 2 * attempt, (1 << 21) // pending.sum()), pending.sum()
        trials = (rng.gamma(model.spread[HYPER_SHAPE][pending], size=size) + _TINY) / scale[pending]
        accepted = rng.random(size) < gammainc(half[pending], trials / floor[pending]) ** owners
        scale[pending] = np.where(accepted.any(0), trials[accepted.argmax(0), range(size[1])], scale[pending])
        pending[pending] = ~accepted.any(0)
    if pending.any():
        raise ValueError(
            "the prior puts almost no mass on variances above the data's floor; raise variance_scale"
        )
    triangles = np.tril(rng.standard_normal(shape), -1)
    gammas = gammaincinv(half, rng.random(shape[:3]) * gammainc(half, scale / floor))
    diagonals(triangles)[:] = np.sqrt(2 * gammas + _TINY)
    factors = np.sqrt(2 * scale)[..., None] * np.linalg.inv(triangles)
    return factors @ factors.swapaxes(-1, -2)


def prior_predictive(
    X: Any,
    n_components: int | range | str,
    *,
    covariance: str = "full",
    prior: Prior | None = None,
    n_samples: int = 100,
    n_rows: int | None = None,
    counts: Any = None,
    rng: Any = None,
) -> Array:
    """Data sets shaped (n_samples, n_rows, D), each from its own draw of the prior that `sample` would use.

    X sets only the width and the fields that the prior leaves out. `n_rows` is that of X, up to 1,000.
    """
    family, sizes, rng, table = (
        family_named(covariance),
        Sizes.of(n_components),
        as_generator(rng),
        as_table(X),
    )
    n_rows = min(table.n_rows, 1000) if n_rows is None else check_count("n_rows", n_rows)
    size = 8 * check_count("n_samples", n_samples) * n_rows * table.n_features
    check_fits_in_memory(size, f"{n_samples:,} data sets of {n_rows:,} rows", "lower n_samples or n_rows")
    found = survey(Observations(table, check_counts(counts, table.n_rows)))
    units = found.units(family.tied_across_features)
    model, sets = (
        (prior or Prior()).model(family, units, found),
        np.empty((n_samples, n_rows, table.n_features)),
    )
    for rows in sets:
        components = rng.choice(
            sizes.values, p=np.exp(sizes.log_prior - np.logaddexp.reduce(sizes.log_prior))
        )
        labels = rng.choice(components, n_rows, p=rng.dirichlet(np.full(components, model.concentration)))
        means = rng.normal(model.location[0], model.location[1] ** -0.5, (components, table.n_features))
        rows[:] = units.centre + units.scale * draw_rows(
            means, _covariances(model, components, rng), labels, rng
        )
    return sets
