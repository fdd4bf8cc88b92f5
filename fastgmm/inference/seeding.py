"""First guesses at a partition: greedy k-means++ under several ideas of distance."""

import numpy as np

from fastgmm.kernels.layout import Array


def standardise(rows: Array) -> Array:
    centred = rows - rows.mean(axis=1, keepdims=True)
    spread = centred.std(axis=1, keepdims=True)
    return centred / np.where(spread > 0, spread, 1)


def principal_components(rows: Array) -> Array:
    """Centred feature-major rows on their leading axes, greatest variance first, each of variance 1."""
    wide = len(rows) > rows.shape[1]
    variances, axes = np.linalg.eigh(rows.T @ rows if wide else rows @ rows.T)
    kept = np.flatnonzero(variances >= 1e-13 * variances[-1])[::-1][:64]
    return standardise(axes[:, kept].T if wide else axes[:, kept].T @ rows)


def views(rows: Array, scale: Array) -> list[Array]:
    """The rows standardised, in the user's units, and whitened: each hides some clusters."""
    standard = standardise(rows)
    raw = (rows - rows.mean(axis=1, keepdims=True)) * (scale / scale.max())[:, None]
    return [standard, raw, principal_components(standard)]


def k_means(rows: Array, components: int, rng: np.random.Generator) -> Array:
    """Labels for feature-major rows."""
    count, norms = rows.shape[1], np.square(rows).sum(axis=0)

    def distances(centres: Array) -> Array:
        return np.maximum(np.square(centres).sum(axis=0)[:, None] - 2 * centres.T @ rows + norms, 0)

    chosen = [int(rng.integers(count))]
    nearest = distances(rows[:, chosen])[0]
    for _ in range(components - 1):
        running = nearest.cumsum()
        trials = running.searchsorted(rng.random(3 + int(np.log(components))) * running[-1])
        after = np.minimum(nearest, distances(rows[:, trials]))
        best = after.sum(axis=1).argmin()
        chosen.append(trials[best])
        nearest = after[best]
    centres = rows[:, chosen]
    for _ in range(5):
        labels = distances(centres).argmin(axis=0)
        totals = np.array([np.bincount(labels, feature, components) for feature in rows])
        sizes = np.bincount(labels, minlength=components)
        centres = np.where(sizes > 0, totals / np.maximum(sizes, 1), centres)
    return np.unique(labels, return_inverse=True)[1]
