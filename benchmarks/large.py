"""Past memory, and on Dask: `python -m benchmarks.large memory|streamed|dask`. Needs Linux."""

import argparse
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import fastgmm

from .scaling import ratio, sweeper
from .workloads import blobs, seconds, timed

MIXTURE = blobs("diag-8x4", 1, 4)[1]
MILLION = 1_000_000


def million_rows(seed):
    return MIXTURE.sample(MILLION, seed)[0].astype(np.float32)


class PrivateMemory(threading.Thread):
    """Watches resident memory that no file backs."""

    def __init__(self):
        super().__init__(daemon=True)
        self.first = self.peak = self.now()
        self.start()

    def now(self):
        return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) * 1024

    def run(self):
        while True:
            self.peak = max(self.peak, self.now())
            time.sleep(0.01)


def fit(X):
    return fastgmm.sample(X, 4, covariance="diag", rng=0)


def memory(millions):
    X = np.concatenate([million_rows(seed) for seed in range(millions or 10)])
    fit(X[:300_000]).predict(X[:300_000])
    watch = PrivateMemory()
    fit(X)
    print(
        f"{len(X):,} rows: {(watch.peak - watch.first - X.nbytes) / 1e6:.0f} MB beyond the input and one copy"
    )


def streamed(millions):
    millions = millions or 200
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.npy")
        rows = np.lib.format.open_memmap(path, "w+", np.float32, (millions * MILLION, 8))
        for seed, part in enumerate(np.split(rows, millions)):
            part[:] = million_rows(seed)
        rows.flush()
        fit(rows[:MILLION]).predict(rows[:MILLION])  # Keeps compilation out of the timings.
        watch = PrivateMemory()
        fitting, posterior = timed(fit, path)
        labelling, labels = timed(posterior.predict, path)
        print(f"{len(labels):,} rows: {posterior.run.reads} reads in {fitting:.0f} s")
        print(f"Labelled in {labelling:.0f} s")
        print(f"Converged: {posterior.converged}. Peak private memory: {watch.peak / 1e6:.0f} MB")
        del labels
        tenth = sweeper(np.array(rows[: len(rows) // 10]), MIXTURE)
        cost = ratio(sweeper(path, MIXTURE).update, tenth.update, 5) / 10
        print(f"A sweep costs {cost:.2f}x as much a row as in memory")


def dask(millions):
    import dask.array
    import distributed

    def four_chains(X):
        """One iteration as `sample` makes it."""
        from fastgmm.inference.chains import Chains
        from fastgmm.inference.moves.gibbs import GibbsSweep

        one = sweeper(X, MIXTURE)._chains
        chains = Chains(one.likelihood, one.model, one.parameters.repeat(4), np.arange(4, dtype=np.uint64))
        return lambda: GibbsSweep().step(chains)

    parts = [dask.delayed(million_rows)(seed) for seed in range(millions or 50)]
    lazy = dask.array.concatenate([dask.array.from_delayed(part, (MILLION, 8), np.float32) for part in parts])
    rows = lazy.compute()
    fit(rows[: 2 * MILLION])
    locally, expected = timed(fit, rows)
    here = four_chains(rows)
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        fit(dask.array.from_array(rows[: 2 * MILLION]))  # Keeps compilation out of the timing.
        fitting, posterior = timed(fit, lazy)
        print(f"{posterior.run.reads} reads in {fitting:.0f} s on Dask, and {locally:.0f} s in memory")
        print(f"The same draws: {np.array_equal(posterior.means.draws, expected.means.draws)}")
        there = four_chains(lazy)
        share, each = ratio(here, there), seconds(there, 5)
        print(f"{len(lazy):,} rows, 4 chains: {each:.2f} s a pass on Dask, {share:.0%} of the in-memory rate")
        least = seconds(four_chains(lazy[:256]), 2)
        print(f"Overhead: {each * (1 - share) * 1e3:.0f} ms a pass; {least * 1e3:.0f} ms on one tiny shard")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["memory", "streamed", "dask"])
    parser.add_argument("--millions", type=int, help="of rows")
    options = parser.parse_args()
    {"memory": memory, "streamed": streamed, "dask": dask}[options.part](options.millions)
