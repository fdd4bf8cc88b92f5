"""Data sets simulated from the prior."""

from typing import Any

import numpy as np
from scipy.special import gammainc, gammaincinv, logsumexp, softmax

from fastgmm.advice import Advice
from fastgmm.core.arrays import Array, diagonals
from fastgmm.data.transform import Transform, untransformed
from fastgmm.errors import as_generator, check_count, check_fits_in_memory
from fastgmm.io.input import Input
from fastgmm.model.components import component_type_named
from fastgmm.model.k_prior import KPrior
from fastgmm.model.model import Model
from fastgmm.model.preparation import prepare
from fastgmm.model.prior import Prior

_MOST_ROWS = 1000  # By default.
_TINY = 1e-60


def _half_degrees(model: Model) -> Array:
    """Of the chi-squared draws on the diagonal of each block's Bartlett factor."""
    return (model.prior.degrees[:, None] - np.arange(model.prior.floor.shape[1])[::-1]) / 2


def _size_chances(model: Model, k_prior: KPrior) -> Array:
    """The prior on K, times the chance that K components all lie above the floor."""
    log_chances = k_prior.log_prior.copy()
    lines = _half_degrees(model), model.prior.floor, model.prior.scale_shape, model.prior.scale_rate
    for half, floor, shape, rate in zip(*map(np.ravel, lines), strict=True):
        if floor > 0 and not model.family.tied:
            # A learnt b is summed out over a grid that is even in its logarithm.
            scales = (
                np.geomspace(floor / 100, floor * 100 + (30 + 3 * shape) / rate, 600)
                if shape
                else np.array([rate])
            )
            above = np.log(gammainc(half, scales / floor) + _TINY)
            log_weights = shape * np.log(scales) - rate * scales if shape else 0
            log_chances += logsumexp(log_weights + k_prior.values[:, None] * above, axis=1)
    return softmax(log_chances)


def _covariances(model: Model, components: int, rng: np.random.Generator) -> Array:
    """Bartlett's decomposition. b and the diagonal are drawn given that variances are above the floor."""
    shape = model.family.block_shape(components, model.prior.means.n_features)
    matrices = shape[0]
    half = _half_degrees(model)
    scale = model.prior.scale_rate.copy()
    floor = model.prior.floor + _TINY**2
    pending = model.prior.scale_shape > 0
    # b is drawn by rejection, in batches that grow while some entries find none.
    for attempt in range(16):
        if not pending.any():
            break
        size = min(4 << 2 * attempt, (1 << 21) // pending.sum()), pending.sum()
        trials = (rng.gamma(model.prior.scale_shape[pending], size=size) + _TINY) / scale[pending]
        accepted = rng.random(size) < gammainc(half[pending], trials / floor[pending]) ** matrices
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
    tails: float | None = None,
    prior: Prior | None = None,
    n_samples: int = 100,
    n_rows: int | None = None,
    counts: Any = None,
    transform: str | Transform | bool | None = None,
    ties: str | bool = "auto",
    rng: Any = None,
) -> Array:
    """Simulate data sets from the prior that `sample` would use, each from a draw of its own.

    Parameters
    ----------
    X : array-like, table or path, shape (n_rows, n_features)
        It sets only the number of columns, and the fields that the prior leaves out.
    n_components, covariance, tails, prior, counts, transform, ties
        As in `sample`.
    n_samples : int, default 100
        How many data sets.
    n_rows : int, optional
        In each. By default as many as X has, up to 1,000.
    rng : int, numpy.random.Generator or None, default None
        A seed makes the result repeatable.

    Returns
    -------
    ndarray of shape (n_samples, n_rows, n_features)
        In the units of X.

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(500, rng=0)
    >>> fastgmm.prior_predictive(X, 2, n_samples=3, rng=0).shape
    (3, 500, 2)
    """
    component_type = component_type_named(covariance, tails)
    k_prior = KPrior.of(n_components)
    rng = as_generator(rng)
    table = Input(X).table()
    n_rows = min(table.n_rows, _MOST_ROWS) if n_rows is None else check_count("n_rows", n_rows)
    size = 8 * check_count("n_samples", n_samples) * n_rows * table.n_features
    check_fits_in_memory(
        size, f"{n_samples:,} data sets of {n_rows:,} rows", Advice.FEWER_SAMPLES, Advice.FEWER_ROWS
    )
    data = prepare(table, counts, component_type, prior, transform, ties)
    sets = np.empty((n_samples, n_rows, table.n_features))
    model = data.model
    idle = data.idle
    chances = _size_chances(data.model, k_prior)
    centre, scale = data.units if idle is None else idle.units
    for rows in sets:
        components = rng.choice(k_prior.values, p=chances)
        labels = rng.choice(
            components, n_rows, p=rng.dirichlet(np.full(components, model.weights.concentration))
        )
        means = model.prior.means.draw(components, rng)
        drawn = component_type.simulate(means, _covariances(model, components, rng), labels, rng)
        rows[:] = centre + scale * (drawn if idle is None else idle.complete(drawn))
    return untransformed(sets.T, data.transform).T
