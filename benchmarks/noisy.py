"""Errors, tails and clutter: `python -m benchmarks.noisy [PART ...]`

`deconvolution` times pyGMMis where it is installed.
"""

import importlib.util
import sys

import numpy as np

import fastgmm

from .scaling import ratio, sweeper
from .workloads import SHAPES, blobs, timed


def noisy(X, rng):
    """The rows with errors whose sds lie between 0.05 and 0.8, and those sds."""
    sds = np.exp(rng.uniform(np.log(0.05), np.log(0.8), X.shape))
    return X + sds * rng.normal(size=X.shape), sds


def width(repeats=100):
    """Of one cluster of 1,000 rows, which is 0.2 in both features."""
    rng = np.random.default_rng(0)
    estimates, covered = [], []
    for _ in range(repeats):
        X, sds = noisy(0.2 * rng.normal(size=(1000, 2)), rng)
        widths = np.sqrt(fastgmm.sample(X, 1, errors=sds, rng=rng).covariances.draws[:, :, 0, [0, 1], [0, 1]])
        low, high = fastgmm.Empirical(widths).interval(0.9)
        estimates.append(widths.mean(axis=(0, 1)))
        covered.append((low < 0.2) & (high > 0.2))
    print(f"width {np.mean(estimates):.3f} +- {np.std(estimates):.3f}; covered {np.mean(covered):.2f}")


def deconvolution():
    X, sds = noisy(blobs("full-3x8", 100_000, 6)[0], np.random.default_rng(0))
    matrices = np.square(sds[..., None]) * np.eye(3)
    fastgmm.sample(X[:20_000], 8, errors=sds[:20_000], draws=100, rng=0)  # Keeps compilation out.
    elapsed, posterior = timed(fastgmm.sample, X, 8, errors=sds, rng=0)

    def report(name, seconds, weights, means, covariances):
        density = fastgmm.Mixture(weights, means, covariances).log_prob(X, errors=sds).mean()
        print(f"{name}: {seconds:.1f} s, log density {density:.4f}", flush=True)

    point = posterior.mean()
    report(
        f"fastgmm, converged: {posterior.converged}", elapsed, point.weights, point.means, point.covariances
    )
    if importlib.util.find_spec("pygmmis"):
        import pygmmis

        model = pygmmis.GMM(K=8, D=3)
        seconds, _ = timed(
            pygmmis.fit, model, X, covar=matrices, init_method="kmeans", rng=np.random.RandomState(0)
        )
        report("pyGMMis", seconds, model.amp, model.mean, model.covar)


def tails():
    for shape in SHAPES:
        X, mixture = blobs(shape, 1_000_000)
        cost = ratio(sweeper(X, mixture, tails=4).update, sweeper(X, mixture).update)
        print(f"{shape}: a Student-t sweep takes {cost:.2f} Gaussian ones")
    X, _ = fastgmm.Mixture([0.5, 0.3, 0.2], [[0, 0], [9, 0], [0, 9]], [np.eye(2)] * 3, tails=4).sample(
        10**6, 0
    )
    elapsed, posterior = timed(fastgmm.sample, X, "auto", tails=4, rng=0)
    print(f'"auto" finds {len(posterior.weights.mean())} of 3 in {elapsed:.0f} s; {posterior.converged=}')


def clutter():
    X, mixture = blobs("full-2x4", 100_000, 6)
    X[:20_000] = np.random.default_rng(1).uniform(X.min(axis=0), X.max(axis=0), (20_000, 2))
    for outliers in (True, "auto"):
        posterior = fastgmm.sample(X, mixture.n_components, outliers=outliers, rng=0)
        variances = np.einsum("kii->ki", posterior.covariances.mean())
        weight = posterior.outlier_weight.mean()
        print(
            f"outliers={outliers}: weight {weight:.3f}; "
            f"variances of 1 are {variances.min():.2f} to {variances.max():.2f}"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (width, deconvolution, tails, clutter)}
    for name in sys.argv[1:] or parts:
        parts[name]()
