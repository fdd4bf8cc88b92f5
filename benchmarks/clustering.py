"""Agreement with known labels, beside peers: `python -m benchmarks.clustering FILE.npz ...`

Each file holds rows `X` and labels `y`, which are negative where a row has none. Every method sees all the
rows. The peers are told the number of labels. FlowSOM is included where it is installed.
"""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import fastgmm

from .workloads import timed

PEER_SEEDS = range(3)
OUR_SEEDS = range(2)


def peers(n_labels, seed):
    made = {
        "k-means": KMeans(n_labels, random_state=seed),
        "scikit-learn": GaussianMixture(n_labels, random_state=seed),
    }
    if importlib.util.find_spec("flowsom"):
        from flowsom.models import FlowSOMEstimator

        made["FlowSOM"] = FlowSOMEstimator(n_clusters=n_labels, seed=seed)
    return made


def measure(X, y):
    """Indices are means over the seeds. `fits` counts scikit-learn's, with two components a label."""
    known = y >= 0
    n_labels = len(set(y[known]))

    def score(labels):
        return adjusted_rand_score(y[known], np.asarray(labels)[known])

    by_seed = [
        {name: score(peer.fit_predict(X)) for name, peer in peers(n_labels, s).items()} for s in PEER_SEEDS
    ]
    times, told = zip(*(timed(fastgmm.cluster, X, n_labels, rng=seed) for seed in OUR_SEEDS), strict=True)
    labellings = [clusters.predict(X) for clusters in told]
    untold = fastgmm.cluster(X, rng=0)
    return pd.DataFrame(by_seed).mean().to_dict() | {
        "told": np.mean(list(map(score, labellings))),
        "untold": score(untold.predict(X)),
        "found": untold.n_clusters,
        "seeds agree": adjusted_rand_score(*labellings),
        "converged": np.mean([clusters.converged for clusters in (*told, untold)]),
        "seconds": np.mean(times),
        "fits": np.mean(times) / timed(GaussianMixture(2 * n_labels, random_state=0).fit, X)[0],
    }


if __name__ == "__main__":
    results = {Path(path).stem: measure(**np.load(path)) for path in sys.argv[1:]}
    print(pd.DataFrame(results).T.round(2).to_string())
