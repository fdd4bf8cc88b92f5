"""What each feature costs beside the plain job: `python -m benchmarks.features [PART ...] [ROWS ...]`

Each job runs twice, so that compilation is left out.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fastgmm

from .workloads import timed

FEATURES = 6
COMPONENTS = 7


def tilted_clusters(n_rows, rng):
    """Of unequal weights and shapes, some of which touch."""
    means = 2.2 * rng.normal(size=(COMPONENTS, FEATURES))
    roots = np.eye(FEATURES) + 0.25 * rng.normal(size=(COMPONENTS, FEATURES, FEATURES))
    weights = rng.dirichlet(np.full(COMPONENTS, 3))
    return fastgmm.Mixture(weights, means, roots @ roots.swapaxes(1, 2)).sample(n_rows, rng)[0]


def with_gaps(X, share, rng):
    return np.where(rng.random(X.shape) < share, np.nan, X)


def warm(job, *arguments, **options):
    job(*arguments, **options)
    return timed(job, *arguments, **options)


def variants(X, rng):
    """Options of `sample` and `cluster`, by name."""
    sds = np.exp(rng.uniform(np.log(0.05), np.log(0.8), X.shape))
    rare = np.r_[X[3:], 0.1 * X[:3] + 14]
    samples = rng.integers(20, size=len(X))
    shifted = X + rng.normal(size=(20, FEATURES))[samples]
    return {
        "plain": {"X": X},
        "1% of cells missing": {"X": with_gaps(X, 0.01, rng)},
        "10% of cells missing": {"X": with_gaps(X, 0.1, rng)},
        "counts": {"X": X, "counts": 1 + rng.poisson(1, len(X))},
        "errors": {"X": X + sds * rng.normal(size=X.shape), "errors": sds},
        "tails": {"X": X, "tails": 30},
        "20 samples": {"X": X, "by": samples},
        "20 samples, each a batch": {"X": shifted, "by": samples, "batch": True},
        "rounded": {"X": X.round()},
        "learnt background": {"X": X, "outliers": True},
        "a cluster of 3 rows": {"X": rare, "n_components": COMPONENTS + 1},
        "a spare component": {"X": X, "n_components": COMPONENTS + 1},
        "auto": {"X": X, "n_components": "auto"},
    }


def _fits(job, X, rng, **defaults):
    plain = None
    for name, options in variants(X, rng).items():
        if "n_components" in options and not defaults:
            continue
        elapsed, fit = warm(job, **defaults | options, rng=0)
        plain = plain or elapsed
        run = getattr(fit, "posterior", fit).run
        verdict = "" if fit.converged else ", not converged"
        yield name, elapsed, f"{elapsed / plain:.1f} times plain; {run.method}, {run.reads} reads{verdict}"


def sample(X, rng):
    return _fits(fastgmm.sample, X, rng, n_components=COMPONENTS)


def cluster(X, rng):
    return _fits(fastgmm.cluster, X, rng)


def queries(X, rng):
    """Of a fit, beside the time that it took."""
    fitting, posterior = warm(fastgmm.sample, X, COMPONENTS, rng=0)
    clustering = fastgmm.cluster(X, rng=0)
    incomplete = with_gaps(X, 0.1, rng)
    jobs = {
        "predict": lambda: posterior.predict(X),
        "predict, with gaps": lambda: posterior.predict(incomplete),
        "predict_proba": lambda: posterior.predict_proba(X),
        "log_prob": lambda: posterior.log_prob(X),
        "outlier_proba": lambda: posterior.outlier_proba(X),
        "impute": lambda: posterior.impute(incomplete),
        "conditional": lambda: posterior.conditional(X, 0).mean(),
        "evaluate": lambda: fastgmm.evaluate(posterior, X),
        "summary": posterior.summary,
        "merge": lambda: posterior.merge(3),
        "clusters' predict": lambda: clustering.predict(X),
        "rows_frame": lambda: clustering.rows_frame(X),
        "profiles": lambda: clustering.profiles(X),
    }
    for name, job in jobs.items():
        elapsed = warm(job)[0]
        yield name, elapsed, f"{elapsed / fitting:.2f} of the fit"


def estimators(X, _):
    """Beside scikit-learn's."""
    from sklearn.mixture import GaussianMixture
    from sklearn.model_selection import GridSearchCV

    from fastgmm import sklearn

    def grid(kind):
        return GridSearchCV(kind(random_state=0), {"n_components": [3, 5, 7, 9]}, cv=3).fit(X)

    jobs = {"fit_predict": lambda kind: kind(COMPONENTS, random_state=0).fit_predict(X), "grid search": grid}
    for name, job in jobs.items():
        elapsed = warm(job, sklearn.GaussianMixture)[0]
        yield name, elapsed, f"{elapsed / timed(job, GaussianMixture)[0]:.2f} times scikit-learn"


def files(X, _):
    """From a file to a file of labelled rows, beside a process in which pandas only reads and writes it."""
    frame = pd.DataFrame(X.round(5)).add_prefix("x")
    for kind in ("csv", "parquet"):
        with tempfile.TemporaryDirectory() as folder:
            getattr(frame, f"to_{kind}")(Path(folder, f"rows.{kind}"), index=False)

            def seconds(*command, folder=folder):
                return warm(subprocess.run, command, cwd=folder, check=True, capture_output=True)[0]

            reading = f"import pandas; rows = pandas.read_{kind}('rows.{kind}')"
            read = seconds(sys.executable, "-c", reading)
            copied = seconds(sys.executable, "-c", f"{reading}; rows.to_{kind}('copy.{kind}')")
            commands = {
                "fit": ["fit", f"rows.{kind}", "--out", "fit", "--seed", "0"],
                "predict": ["predict", "fit/posterior.npz", f"rows.{kind}", "--out", f"labels.{kind}"],
            }
            for name, command in commands.items():
                elapsed = seconds(Path(sys.executable).with_name("fastgmm"), *command, "--overwrite")
                yield f"{name} {kind}", elapsed, f"{elapsed / read:.1f} reads, {elapsed / copied:.1f} copies"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {part.__name__: part for part in (sample, cluster, queries, estimators, files)}
    for n_rows in [int(word) for word in sys.argv[1:] if word.isdigit()] or [3000, 500_000]:
        for part in [word for word in sys.argv[1:] if not word.isdigit()] or parts:
            rng = np.random.default_rng(0)
            for name, elapsed, remark in parts[part](tilted_clusters(n_rows, rng), rng):
                print(f"{n_rows:,} rows, {part}, {name}: {elapsed:.2f} s; {remark}", flush=True)
