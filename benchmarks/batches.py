"""Clusters with and without `batch`: `python -m benchmarks.batches FILE.npz ...`

A file holds rows `X`, their `batch`, and labels `y`, which are negative where a row has none.
"""

import sys

import numpy as np
from sklearn.metrics import adjusted_rand_score

import fastgmm

from .workloads import timed

SEEDS = range(5)


def agreements(X, y, **options):
    scores = []
    for seed in SEEDS:
        elapsed, clusters = timed(fastgmm.cluster, X, rng=seed, **options)
        scores.append(adjusted_rand_score(y[y >= 0], clusters.predict(X, **options)[y >= 0]))
    return f"ARI {np.round(scores, 2)}, {elapsed:.1f} s"


def against_labels(X, y, batch):
    print("  plain:", agreements(X, y))
    print("  batch:", agreements(X, y, batch=batch))
    try:
        import harmonypy
    except ModuleNotFoundError:
        return
    elapsed, harmony = timed(harmonypy.run_harmony, X, {"batch": batch}, "batch", verbose=False)
    print(f"  after Harmony's {elapsed:.1f} s:", agreements(np.asarray(harmony.Z_corr), y))


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(path)
        against_labels(**np.load(path))
