"""Geweke's (2004) test of a whole mixture, with independent replicates.

Parameters from the prior, and rows from those parameters, are a draw from the joint distribution.
A move that leaves every posterior invariant keeps them one. So the change that it makes in any
statistic has a mean of zero, with a plain standard error.
"""

import numpy as np
from scipy import stats

import fastgmm
from fastgmm.data.units import Units
from fastgmm.inference.telescope import chains_for
from fastgmm.kernels.conjugate import FLOOR
from fastgmm.kernels.layout import Parameters
from fastgmm.model.family import family_named, standardised
from fastgmm.model.sizes import Sizes
from tests.support import engine_of, matrices

K, D, N = 3, 2, 6
UNITS = Units.plain(D)
FIXED = fastgmm.Prior(1.5, [0.3, -0.2], [1.0, 1.5], 2.5, 1.2)
LEARNT = fastgmm.Prior(0.8, [0.3, -0.2], [1.0, 1.5], 2.5, fastgmm.Gamma(3.0, 2.0))


def prior_covariances(prior, covariance, components, count, rng):
    """Draws in scikit-learn's shapes, made without the library's code."""
    scale = prior.variance_scale
    width = 1 if covariance == "spherical" else D
    learnt = isinstance(scale, fastgmm.Gamma)
    b = (
        rng.gamma(scale.shape, 1 / scale.rate, (count, 1, width))
        if learnt
        else np.full((count, 1, width), scale)
    )
    if covariance in ("diag", "spherical"):
        variances = b / rng.gamma(prior.variance_shape, size=(count, components, width))
        return variances if covariance == "diag" else variances[..., 0]
    owners = components if covariance == "full" else 1
    unit = np.linalg.inv(stats.wishart.rvs(2 * prior.variance_shape + D - 1, np.eye(D), count * owners, rng))
    drawn = unit.reshape(count, owners, D, D) * np.sqrt(4 * b[..., None] * b[..., None, :])
    return drawn if covariance == "full" else drawn[:, 0]


def above_floor(full, floor):
    return (np.einsum("nkii->nki", np.linalg.cholesky(full)) ** 2 >= floor).all(axis=(1, 2))


def model_of(prior, covariance, floor):
    model = prior.model(family_named(covariance), UNITS)
    model.spread[FLOOR] = floor
    return model


def draw_joint(prior, covariance, floor, count, rng, components=K, rows=N):
    """Parameters as the library holds them, and rows shaped (replicate, row, feature)."""
    covariances = prior_covariances(prior, covariance, components, count, rng)
    covariances = covariances[above_floor(matrices(covariances, covariance, components, D), floor)]
    count, full = len(covariances), matrices(covariances, covariance, components, D)
    weights = rng.dirichlet(np.full(components, prior.concentration), count)
    means = rng.normal(prior.mean, prior.mean_scale, (count, components, D))
    labels = (rng.random((count, rows, 1)) > weights.cumsum(1)[:, None, :-1]).sum(2)
    chosen = np.arange(count)[:, None], labels
    X = means[chosen] + (np.linalg.cholesky(full)[chosen] @ rng.normal(size=(count, rows, D, 1)))[..., 0]
    blocks = covariances.reshape(count, *family_named(covariance).block_shape(components, D))
    return standardised(weights, means, blocks, UNITS), X


class OwnRows:
    """An engine in which each chain has rows of its own."""

    dtype = "float32"

    n_rows = N

    def __init__(self, X, keys):
        self._engines = {
            key: engine_of(rows, self.dtype, threads=1) for key, rows in zip(keys, X, strict=True)
        }
        self.keys = keys  # Of the chains that are being moved.

    def draw(self, parameters, keys, sweep):
        own = (Parameters(*(part[n : n + 1] for part in parameters)) for n in range(len(self.keys)))
        return np.concatenate(
            [self._engines[key].draw(next(own), keys[n : n + 1], sweep) for n, key in enumerate(self.keys)]
        )

    def expect(self, parameters):
        return self.draw(parameters, np.empty(0, np.uint64), 0)

    def resolve(self, coarseness):
        pass


def whole_roots(parameters):
    """Each component's W as a (D, D) matrix."""
    count, components, _ = parameters.means.shape
    roots = (
        parameters.roots[:, :, 0] if parameters.roots.shape[-1] > 1 else parameters.roots[..., 0] * np.eye(D)
    )
    return np.broadcast_to(roots, (count, components, D, D))


def statistics(parameters, X):
    """They use observed cells alone, and give padding no say."""
    log_weights, means, _ = parameters
    roots, seen = whole_roots(parameters), ~np.isnan(X)[:, :, None]
    covariances = np.linalg.inv(roots.swapaxes(2, 3) @ roots)[:, None]
    marginal = np.where(seen[..., None] & seen[..., None, :], covariances, np.eye(D))
    offsets = np.nan_to_num(X[:, :, None] - means[:, None])
    distance = (offsets * np.linalg.solve(marginal, offsets[..., None])[..., 0]).sum(3)
    scores = log_weights[:, None] - (distance + np.linalg.slogdet(marginal)[1]) / 2
    density = np.logaddexp.reduce(scores, axis=2)
    shares = np.exp(scores - density[..., None])
    weights, present = np.exp(log_weights), np.isfinite(log_weights)
    log_diagonal, tilt = np.log(np.einsum("nkii->nik", roots)), np.arctan(roots[..., 1, 0])

    def average(values):
        return (values * present).sum(1) / present.sum(1)

    columns = [
        (shares * distance).sum((1, 2)),  # The sum of (x - mean) ** 2 / variance.
        density.sum(1),
        (shares * np.where(present[:, None], scores + distance / 2, 0)).sum((1, 2)),
        weights[:, 0],
        np.square(weights).sum(1),
        present.sum(1),
        *(weights[:, None] * log_diagonal).sum(2).T,
        *map(average, log_diagonal.swapaxes(0, 1)),
        average(np.square(log_diagonal).mean(1)),
        *map(average, means.transpose(2, 0, 1)),
        *map(average, np.square(means).transpose(2, 0, 1)),
        average(tilt),
        average(np.square(tilt)),
    ]
    return np.column_stack(columns)


def worst_z(changes):
    error = changes.std(axis=0) / np.sqrt(len(changes))
    return np.abs(changes.mean(axis=0)[error > 0] / error[error > 0]).max()


def geweke(move, covariance, prior=FIXED, floor=0.0, count=6000, moves=4, hide=None, sizes=K):
    """The largest z-score among the changes that `move(chains)` makes in the statistics."""
    rng, sizes = np.random.default_rng(0), Sizes.of(sizes)
    drawn = [draw_joint(prior, covariance, floor, count // len(sizes.values), rng, k) for k in sizes.values]
    parameters = Parameters.stack([batch.take([n]) for batch, X in drawn for n in range(len(X))])
    X = np.concatenate([X for _, X in drawn])
    if hide:
        X[hide(X)] = np.nan
    keys = rng.integers(2**64, size=len(X), dtype=np.uint64)
    chains = chains_for(OwnRows(X, keys), model_of(prior, covariance, floor), parameters.copy(), keys, sizes)
    for _ in range(moves):
        move(chains)
    moved = (chains.parameters.means[:, 0] != parameters.means[:, 0]).any(axis=1)
    assert moved.mean() > 0.5 / len(sizes.values), "a move that goes nowhere would pass"
    return worst_z(statistics(chains.parameters, X) - statistics(parameters, X))
