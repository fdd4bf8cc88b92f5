"""How cost follows size, threads and features of the data: `python -m benchmarks.scaling [PART ...]`"""

import os
import subprocess
import sys
import tempfile
import textwrap
import warnings

import numpy as np
from scipy import stats

import fastgmm

from . import tracked
from .peers import sklearn_pass
from .workloads import SHAPES, blobs, fast_job, naive_job, seconds, timed, timed_fit


def sweeper(X, mixture, **options):
    return fastgmm.Gibbs(
        X, mixture.n_components, covariance=mixture.covariance, init=mixture, rng=0, **options
    )


def ratio(job, other, rounds=9):
    """The median over rounds that time both, so that a change in the machine's load hits both."""
    return float(np.median([seconds(job, 0.05) / seconds(other, 0.05) for _ in range(rounds)]))


def sizes():
    """Odd and large sizes."""
    for shape, rows in [
        ("diag-1x3", 999_983),
        ("diag-7x13", 333_331),
        ("diag-17x5", 50_021),
        ("diag-65x3", 200_003),
        ("diag-3x256", 100_003),
        ("diag-128x256", 50_021),
        ("full-3x7", 333_331),
        ("full-13x11", 100_003),
        ("full-33x9", 100_003),
        ("full-65x2", 100_003),
        ("full-128x8", 100_003),
        ("full-128x256", 20_011),
    ]:
        X, mixture = blobs(shape, rows)
        ours = seconds(sweeper(X, mixture).update)
        gain = sklearn_pass(X, mixture) / ours
        print(f"{shape}, {rows:,} rows: {ours * 1e3:.2f} ms, {gain:.0f}x scikit-learn")


def sweeps():
    """Threads, rows, missing cells and prediction, each against a plain sweep of a million rows."""
    for shape in SHAPES:
        X, mixture = blobs(shape, 1_000_000)
        plain, gaps, rng = sweeper(X, mixture), X.copy(), np.random.default_rng(0)
        gaps[rng.choice(len(X), len(X) // 20, replace=False), rng.integers(X.shape[1], size=len(X) // 20)] = (
            np.nan
        )
        one = ratio(sweeper(X, mixture, threads=1).update, sweeper(X, mixture, threads=2).update)
        missing = ratio(sweeper(gaps, mixture).update, plain.update)
        # Exact copies would make each column's ends look like piles.
        tenfold = np.concatenate([X.astype(np.float32) + copy / 1000 for copy in range(10)])
        larger = ratio(sweeper(tenfold, mixture).update, plain.update, 5)
        for _ in range(50):
            plain.update()
        posterior = plain.posterior()
        predict = ratio(lambda posterior=posterior, X=X: posterior.predict(X), plain.update, 3)
        print(
            f"{shape}: two threads {one:.2f}x one; 10x the rows {larger:.1f}x; 5% incomplete {missing:.2f}x; "
            f"predict {predict:.0f} sweeps"
        )


def small():
    workload = blobs("diag-2x2", 500)
    ours, naive = fast_job("sweep", *workload), naive_job("sweep", *workload)
    print(f"500 rows: {seconds(ours) * 1e6:.1f} us, {ratio(ours, naive):.3f} of the naive sweep")


def unknown_k(seeds=3):
    for shape, spread in (("full-2x1", 1), ("full-4x3", 6), ("full-8x20", 4)):
        X, mixture = blobs(shape, 1_000_000, spread)
        runs = [
            [timed_fit(X, size, rng=seed) for size in ("auto", mixture.n_components)] for seed in range(seeds)
        ]
        cost = np.median([auto[0] / told[0] for auto, told in runs])
        found = [len(auto[1].weights.mean()) for auto, _ in runs]
        print(f"{shape}: found {found}; {cost:.1f}x the run told K")


def counts():
    """A billion pixels in three channels of 32 levels."""
    levels, (_, mixture) = np.indices((32, 32, 32)).reshape(3, -1).T, blobs("full-3x4", 1, 2)
    chances = np.exp(mixture.log_prob((levels - 15.5) / 2))
    histogram = stats.multinomial.rvs(10**9, chances / chances.sum(), random_state=0)
    fastgmm.sample(levels, 4, counts=histogram, rng=1)  # Keeps compilation out.
    elapsed, posterior = timed_fit(levels, 4, counts=histogram)
    print(f"{np.count_nonzero(histogram):,} distinct rows: {elapsed:.1f} s, converged: {posterior.converged}")


def start_up():
    def run(code, **environment):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        return timed(subprocess.run, command, env=os.environ | environment, check=True)[0]

    with tempfile.TemporaryDirectory() as cache:
        cold = run(tracked.StartUp.TUTORIAL, NUMBA_CACHE_DIR=cache)
        scripts = "import numba, scipy", tracked.StartUp.TUTORIAL
        unit, warm = np.median([[run(code, NUMBA_CACHE_DIR=cache) for code in scripts] for _ in range(5)], 0)
    print(f"numba, scipy: {unit:.2f} s. The tutorial: {cold / unit:.0f}x cold, {warm / unit:.1f}x cached")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fastgmm.ConvergenceWarning)
    parts = {part.__name__: part for part in (sizes, sweeps, small, unknown_k, counts, start_up)}
    for name in sys.argv[1:] or parts:
        parts[name]()
