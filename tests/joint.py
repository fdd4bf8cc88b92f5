"""Geweke's (2004) test of a whole mixture, with independent replicates.

Parameters from the prior, and rows from those parameters, are a draw from the joint distribution.
A move that leaves every posterior invariant keeps them one. So the change that it makes in any
statistic has a mean of zero, with a plain standard error.
"""

import numpy as np
from scipy import stats

import fastgmm
from fastgmm.data.table import Table
from fastgmm.engines.memory import Engine
from fastgmm.inference.chains import Chains
from fastgmm.kernels.conjugate import FLOOR
from fastgmm.model.family import family_named, standardised
from tests.support import matrices, plain_units

K, D, N = 3, 2, 6
UNITS = plain_units(D)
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

    def __init__(self, tables):
        self.engines = [Engine(table, UNITS, self.dtype, 1) for table in tables]

    def draw(self, parameters, keys, sweep):
        own = (type(parameters)(*(part[n : n + 1] for part in parameters)) for n in range(len(self.engines)))
        return np.concatenate(
            [
                e.draw(p, keys[n : n + 1], sweep)
                for n, (e, p) in enumerate(zip(self.engines, own, strict=True))
            ]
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
    log_weights, means, _ = parameters
    roots = whole_roots(parameters)
    log_diagonal = np.log(np.einsum("nkii->nki", roots))
    distance = np.square(np.einsum("nkij,nrkj->nrki", roots, X[:, :, None] - means[:, None])).sum(3)
    scores = (log_weights + log_diagonal.sum(2))[:, None] - distance / 2
    density = np.logaddexp.reduce(scores, axis=2)
    shares = np.exp(scores - density[..., None])
    weights = np.exp(log_weights)
    columns = [
        (shares * distance).sum((1, 2)),  # The sum of (x - mean) ** 2 / variance.
        density.sum(1),
        (shares * (log_weights + log_diagonal.sum(2))[:, None]).sum((1, 2)),
        weights[:, 0],
        np.square(weights).sum(1),
        *(weights * log_diagonal.transpose(2, 0, 1)).sum(2),
        *log_diagonal.mean(1).T,
        np.square(log_diagonal).mean((1, 2)),
        *means.mean(1).T,
        *np.square(means).mean(1).T,
        np.arctan(roots[..., 1, 0]).mean(1),
        np.square(np.arctan(roots[..., 1, 0])).mean(1),
    ]
    return np.column_stack(columns)


def worst_z(changes):
    error = changes.std(axis=0) / np.sqrt(len(changes))
    return np.abs(changes.mean(axis=0)[error > 0] / error[error > 0]).max()


def geweke(move, covariance, prior=FIXED, floor=0.0, count=6000, moves=4, rows=N, tables=None):
    """The largest z-score among the changes that `move(chains)` makes in the statistics."""
    rng = np.random.default_rng(0)
    parameters, X = draw_joint(prior, covariance, floor, count, rng, rows=rows)
    engine = OwnRows(map(Table, X) if tables is None else tables(X, rng))
    keys = rng.integers(2**64, size=len(X), dtype=np.uint64)
    chains = Chains(engine, model_of(prior, covariance, floor), parameters.copy(), keys)
    for _ in range(moves):
        move(chains)
    moved = (chains.parameters.means != parameters.means).any(axis=(1, 2))
    assert moved.mean() > 0.5, "a move that goes nowhere would pass"
    return worst_z(statistics(chains.parameters, X) - statistics(parameters, X))
