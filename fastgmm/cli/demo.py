"""`fastgmm demo`: Edward's tutorial, then a million rows."""

import argparse
import time
from pathlib import Path

import numpy as np

import fastgmm
from fastgmm.cli.outputs import refuse_to_overwrite, unused_path
from fastgmm.core.arrays import Array
from fastgmm.errors import import_extra
from fastgmm.inference.progress import Progress

_PLOTS = ("data.png", "clusters.png")


def _scatter(X: Array, clusters: Array | None, title: str, path: Path) -> None:
    figure = import_extra("matplotlib.figure", "plot").Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    axes.scatter(*X.T, s=12, **({} if clusters is None else {"c": clusters, "cmap": "bwr"}))
    axes.set(xlim=(-3, 3), ylim=(-3, 3), title=title)
    figure.savefig(path, dpi=120)
    print(f"Saved {path}")


def _tutorial(folder: Path) -> None:
    print("The tutorial: 500 rows, 2 components. The first run compiles the kernels.", flush=True)
    X, _ = fastgmm.datasets.toy(500, rng=0)
    gibbs = fastgmm.Gibbs(X, 2, covariance="diag", prior=fastgmm.Prior.standard(), rng=0)
    for _ in range(500):
        if (t := gibbs.update().t) % 100 == 0:
            print(
                f"Inferred cluster means after {t} sweeps: {gibbs.posterior().means.mean().round(3).tolist()}"
            )
    _scatter(X, None, "Simulated data", folder / _PLOTS[0])
    _scatter(X, gibbs.posterior(warmup=100).predict(X), "Predicted cluster assignments", folder / _PLOTS[1])


def _million_rows() -> None:
    print("\nA million rows, 4 columns, 5 components:", flush=True)
    centres = np.r_[np.zeros((1, 4)), 6 * np.eye(4)]
    X, _ = fastgmm.Mixture([0.3, 0.25, 0.2, 0.15, 0.1], centres, np.ones(5), "spherical").sample(10**6, rng=0)
    fastgmm.sample(X[:100_000], 5, rng=0)  # Keeps compilation out of the timing.
    start = time.perf_counter()
    posterior = fastgmm.sample(X, 5, rng=0)
    seconds = time.perf_counter() - start
    print(posterior.summary())
    print(f"\nThe whole posterior took {seconds:.1f} s, and {posterior.run.reads} reads of the rows.")


def run(options: argparse.Namespace, progress: Progress) -> None:
    folder = options.out or unused_path(Path("fastgmm-demo"))
    refuse_to_overwrite([folder / name for name in _PLOTS], options.overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    progress.stage("running the tutorial")
    _tutorial(folder)
    progress.stage("fitting a million rows")
    _million_rows()
