"""The tutorial's sampler in plain NumPy: the reference for both the tests and the benchmarks.

Covariances are (K, D) variances or (K, D, D) matrices.
"""

import numpy as np


def logsumexp(a):
    top = a.max(axis=-1, keepdims=True)
    return top[..., 0] + np.log(np.exp(a - top).sum(axis=-1))


def log_joint(X, weights, means, covariances):
    """log(weight * density) for every row and component."""
    columns = []
    for weight, mean, covariance in zip(weights, means, covariances, strict=True):
        if covariance.ndim == 1:
            distance, log_det = ((X - mean) ** 2 / covariance).sum(axis=1), np.log(covariance).sum()
        else:
            distance = ((X - mean) @ np.linalg.inv(covariance) * (X - mean)).sum(axis=1)
            log_det = np.linalg.slogdet(covariance)[1]
        columns.append(np.log(weight) - (distance + log_det + len(mean) * np.log(2 * np.pi)) / 2)
    return np.column_stack(columns)


def charges(covariances, spreads):
    """What cells that stand for a spread of values lose, (..., N, K), from (..., K, D, D) and (N, D)."""
    return np.einsum("...kii,ni->...nk", np.linalg.inv(covariances), spreads) / 2


def log_grid_masses(covariances, steps):
    """For each feature of (..., D, D) covariances, the log of the most that it adds up to over its grid."""
    sds = np.einsum("...ii->...i", np.linalg.cholesky(covariances)) / np.maximum(steps, 1e-100)
    sds = np.minimum(sds, 2)[..., None]  # Any wider gives 1 too, and would need more points.
    return np.log((np.exp(-0.5 * (np.arange(-16, 17) / sds) ** 2) / (sds * np.sqrt(2 * np.pi))).sum(-1))


def responsibilities(scores):
    return np.exp(scores - logsumexp(scores)[:, None])


def draw_labels(scores, uniforms):
    return (responsibilities(scores).cumsum(axis=1)[:, :-1] < uniforms[:, None]).sum(axis=1)


def statistics(X, labels, means, full):
    """Counts, and first and second moments about each component's mean."""
    offsets = [X[labels == k] - mean for k, mean in enumerate(means)]
    second = [offset.T @ offset if full else (offset**2).sum(axis=0) for offset in offsets]
    return np.array([len(o) for o in offsets]), np.array([o.sum(axis=0) for o in offsets]), np.array(second)


def sweep(X, weights, means, covariances, rng):
    """One Gibbs sweep under Dirichlet(1), Normal(0, 1) and InverseGamma(1, 1) priors."""
    full, features = covariances.ndim == 3, X.shape[1]
    labels = draw_labels(log_joint(X, weights, means, covariances), rng.random(len(X)))
    counts, first, second = statistics(X, labels, means, full)
    weights = rng.dirichlet(1 + counts)
    totals = first + counts[:, None] * means
    if not full:
        variances = (1 + second / 2) / rng.gamma(1 + counts[:, None] / 2, size=means.shape)
        precision = 1 + counts[:, None] / variances
        return weights, rng.normal(totals / variances / precision, precision**-0.5), variances

    from scipy.stats import invwishart

    identity, drawn = np.eye(features), []
    for count, total, scatter in zip(counts, totals, second, strict=True):
        covariance = np.atleast_2d(
            invwishart.rvs(features + 1 + count, 2 * identity + scatter, random_state=rng)
        )
        spread = np.linalg.inv(identity + count * np.linalg.inv(covariance))
        drawn.append(
            (rng.multivariate_normal(spread @ np.linalg.solve(covariance, total), spread), covariance)
        )
    return weights, *map(np.array, zip(*drawn, strict=True))
