"""The whole job beside scikit-learn's: `python -m benchmarks.whole_job [FILE.npy:K ...]`

Both have their default settings. With no file it takes a million simulated rows of each kind.
"""

import sys

import numpy as np

import fastgmm

from .workloads import fit_data, least_ess, timed


def fit_both(X, components):
    """The seconds for 400 effective draws and for a point estimate, and then the two fits."""
    from sklearn.mixture import GaussianMixture

    peers = [GaussianMixture(components, random_state=seed) for seed in range(3)]
    theirs = float(np.median([timed(peer.fit, X)[0] for peer in peers]))
    fastgmm.sample(X, components, rng=1)  # Keeps compilation out of the timing.
    elapsed, posterior = timed(fastgmm.sample, X, components, rng=0)
    return elapsed * max(1, 400 / least_ess(posterior)), theirs, posterior, peers[0]


def measure(X, components):
    ours, theirs, posterior, peer = fit_both(X, components)
    posterior.predict(X[:1000])
    labelling = timed(posterior.predict, X)[0] / timed(peer.predict, X)[0]
    return f"{ours:.1f} s, {ours / theirs:.2f} fits, {posterior.run.reads} reads; predict {labelling:.2f}"


if __name__ == "__main__":
    for name in sys.argv[1:] or ["apart", "touching", "pair"]:
        path, _, components = name.rpartition(":")
        data = (np.load(path), int(components)) if path else fit_data(name, 1_000_000)
        print(f"{name}: {measure(*data)}", flush=True)
