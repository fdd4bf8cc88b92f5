"""The whole job beside scikit-learn's: `python -m benchmarks.whole_job [FILE.npy:K ...]`

Both have their default settings. With no file it takes a million simulated rows of each kind.
"""

import sys

import numpy as np

import fastgmm

from .workloads import fit_data, least_ess, timed


def measure(X, components):
    """Seconds for 400 effective draws, and the ratios of that and of `predict` to scikit-learn's."""
    from sklearn.mixture import GaussianMixture

    peers = [GaussianMixture(components, random_state=seed) for seed in range(3)]
    fit = np.median([timed(peer.fit, X)[0] for peer in peers])
    fastgmm.sample(X, components, rng=1).predict(X)  # Keeps compilation out of the timing.
    elapsed, posterior = timed(fastgmm.sample, X, components, rng=0)
    elapsed *= max(1, 400 / least_ess(posterior))
    posterior.predict(X[:1000])
    labelling = timed(posterior.predict, X)[0] / timed(peers[0].predict, X)[0]
    return f"{elapsed:.1f} s, {elapsed / fit:.2f} fits, {posterior.run.reads} reads; predict {labelling:.2f}"


if __name__ == "__main__":
    for name in sys.argv[1:] or ["apart", "touching", "pair"]:
        path, _, components = name.rpartition(":")
        data = (np.load(path), int(components)) if path else fit_data(name, 1_000_000)
        print(f"{name}: {measure(*data)}", flush=True)
