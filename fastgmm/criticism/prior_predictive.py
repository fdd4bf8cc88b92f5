"""Data sets simulated from the prior."""

from typing import Any

import numpy as np
from scipy.special import gammainc, gammaincinv, logsumexp, softmax

from fastgmm.data.inputs import as_table
from fastgmm.data.transform import Transform, untransformed
from fastgmm.errors import check_count
from fastgmm.kernels.conjugate import HYPER_RATE, HYPER_SHAPE
from fastgmm.kernels.layout import Array
from fastgmm.model.family import diagonals, family_named
from fastgmm.model.mixture import as_generator, draw_rows
from fastgmm.model.model import Model
from fastgmm.model.prior import Prior
from fastgmm.model.sizes import Sizes
from fastgmm.model.statement import state
from fastgmm.posterior.trace import check_fits_in_memory

_TINY = 1e-60


def _half_degrees(model: Model) -> Array:
    """Of the chi-squared draws on the diagonal of each block's Bartlett factor."""
    return (model.degrees[:, None] - np.arange(model.floor.shape[1])[::-1]) / 2


def _size_chances(model: Model, sizes: Sizes) -> Array:
    """The prior on K, times the chance that K components all lie above the floor."""
    log_chances = sizes.log_prior.copy()
    lines = _half_degrees(model), model.floor, model.spread[HYPER_SHAPE], model.spread[HYPER_RATE]
    for half, floor, shape, rate in zip(*map(np.ravel, lines), strict=True):
        if floor > 0 and not model.family.tied_across_components:
            # A learnt b is summed out over a grid that is even in its logarithm.
            scales = (
                np.geomspace(floor / 100, floor * 100 + (30 + 3 * shape) / rate, 600)
                if shape
                else np.array([rate])
            )
            above = np.log(gammainc(half, scales / floor) + _TINY)
            log_chances += logsumexp(
                shape * np.log(scales) - rate * scales * (shape > 0) + sizes.values[:, None] * above, axis=1
            )
    return softmax(log_chances)


def _covariances(model: Model, components: int, rng: np.random.Generator) -> Array:
    """Bartlett's decomposition. b and the diagonal are drawn given that variances are above the floor."""
    owners, *_ = shape = model.family.block_shape(components, model.location.shape[1])
    half = _half_degrees(model)
    scale = model.spread[HYPER_RATE].copy()
    floor = model.floor + _TINY**2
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
    transform: str | Transform | None = None,
    ties: str | bool = "auto",
    rng: Any = None,
) -> Array:
    """Data sets shaped (n_samples, n_rows, D), each from its own draw of the prior that `sample` would use.

    X sets only the width and the fields that the prior leaves out. `n_rows` is that of X, up to 1,000.
    """
    family = family_named(covariance)
    sizes = Sizes.of(n_components)
    rng = as_generator(rng)
    table = as_table(X)
    n_rows = min(table.n_rows, 1000) if n_rows is None else check_count("n_rows", n_rows)
    size = 8 * check_count("n_samples", n_samples) * n_rows * table.n_features
    check_fits_in_memory(size, f"{n_samples:,} data sets of {n_rows:,} rows", "lower n_samples or n_rows")
    statement = state(table, counts, family, prior, transform, ties)
    sets = np.empty((n_samples, n_rows, table.n_features))
    model = statement.model
    idle = statement.idle
    chances = _size_chances(statement.model, sizes)
    centre, scale = statement.units if idle is None else idle.units
    for rows in sets:
        components = rng.choice(sizes.values, p=chances)
        labels = rng.choice(components, n_rows, p=rng.dirichlet(np.full(components, model.concentration)))
        means = rng.normal(
            model.location[0], model.location[1] ** -0.5, (components, model.location.shape[1])
        )
        drawn = draw_rows(means, _covariances(model, components, rng), labels, rng)
        rows[:] = centre + scale * (drawn if idle is None else idle.complete(drawn))
    return untransformed(sets, statement.transform)
