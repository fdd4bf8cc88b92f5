"""Data and comparisons that several test files share."""

import os
import subprocess
import sys
import textwrap
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

import fastgmm
from benchmarks import naive
from fastgmm.data.observations import Observations
from fastgmm.data.table import ArrayTable
from fastgmm.data.units import Units
from fastgmm.io.input import Input
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.model.components import COMPONENT_TYPES
from fastgmm.model.mixture import parameters_of
from fastgmm.passes.devices import backend_named

# A standard normal passes this less than once in 100,000 times.
Z_LIMIT = 4.5


def blobs(rows=3000, seed=0):
    """Three unit-variance clusters, 8 apart."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, rows, p=[0.45, 0.33, 0.22])
    return np.array([[0, 0], [8, 0], [4, 48**0.5]])[labels] + rng.normal(size=(rows, 2)), labels


CORNERS = np.array([[0.0, 0], [8, 0], [0, 8]])


def corners(rows=30_000, seed=0):
    """Three unit-variance clusters of equal size."""
    labels = np.arange(rows) % 3
    return CORNERS[labels] + np.random.default_rng(seed).normal(size=(rows, 2)), labels


def misshapen(shape, rows=3000):
    """Three clusters that are far apart, and have heavy tails, a skew or a bend."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, rows, p=[0.45, 0.33, 0.22])
    normal = rng.normal(size=(rows, 2))
    offsets = {
        "student": normal / np.sqrt(rng.chisquare(3, (rows, 1)) / 3),
        "lognormal": np.exp(0.7 * normal),
        "banana": np.c_[2 * normal[:, 0], normal[:, 0] ** 2 + 0.4 * normal[:, 1]],
    }
    return 4 * CORNERS[labels] + offsets[shape], labels


def wide_rows():
    """A frame of 600 rows and 60 columns, its three labels, and their centres."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 600, p=[0.45, 0.33, 0.22])
    centres = rng.normal(size=(3, 60))
    names = [f"c{column}" for column in range(60)]
    return pd.DataFrame(centres[labels] + rng.normal(size=(600, 60)), columns=names), labels, centres


def table_of(X, **options):
    return Input(X).table(**options)


def cells_of(X):
    """The rows that a fit would read, before any transform."""
    return table_of(X).per_row(np.transpose)


def agreement(posterior, X, labels):
    return adjusted_rand_score(labels, posterior.predict(X))


def short_run(X, n_components, **options):
    """A run that is not meant to converge."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fastgmm.ConvergenceWarning)
        return fastgmm.sample(X, n_components, **{"draws": 20, "rng": 0, **options})


def random_mixture(rng, components, features, covariance):
    square = rng.normal(size=(components, features, features))
    matrices = square @ square.swapaxes(1, 2) / features + 0.3 * np.eye(features)
    variances = np.einsum("kii->ki", matrices)
    shapes = {"full": matrices, "tied": matrices[0], "diag": variances, "spherical": variances[:, 0]}
    means = 1.5 * rng.normal(size=(components, features))
    return fastgmm.Mixture(rng.dirichlet(np.full(components, 3)), means, shapes[covariance], covariance)


def matrices(covariances, covariance, components, features):
    """Covariances of any family, with any leading axes, as (..., K, D, D)."""
    if covariance == "tied":
        covariances = covariances[..., None, :, :]
    elif covariance == "diag":
        covariances = covariances[..., None] * np.eye(features)
    elif covariance == "spherical":
        covariances = covariances[..., None, None] * np.eye(features)
    return np.broadcast_to(covariances, (*covariances.shape[:-3], components, features, features))


def naive_arguments(mixture):
    return (
        mixture.weights,
        mixture.means,
        matrices(mixture.covariances, mixture.covariance, *mixture.means.shape),
    )


def family_of(covariance):
    return COMPONENT_TYPES[covariance].family


def as_parameters(mixture):
    """As kernels take them, in units that change nothing."""
    return parameters_of(mixture, Units.plain(mixture.n_features))


def moments(sums):
    """The counts, and the first and second moments, of the first mixture of a batch."""
    return sums.counts[0], sums.first[0], sums.second[0]


def run_python(code, *arguments, **environment):
    """What a script prints in a fresh interpreter."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def likelihood_with_terms(X, spreads, terms, precision="float64", counts=None):
    """`spreads` is shaped like X."""
    likelihood = likelihood_of(np.c_[X, spreads[:, terms.piled]], precision, threads=1, counts=counts)
    likelihood.terms = terms
    return likelihood


def likelihood_of(X, precision="float64", units=None, threads=None, counts=None):
    return Likelihood(
        Observations(ArrayTable(X), counts),
        units or Units.plain(X.shape[1]),
        precision,
        backend_named(threads=threads),
    )


def study(samples=4, rows=400, gap=3.0, seed=0):
    """Two overlapping clusters in each sample, in shuffled rows. Returns X, `by`, labels and true weights."""
    rng = np.random.default_rng(seed)
    first = rng.uniform(size=samples)
    by = rng.permutation(np.arange(samples * rows) % samples)
    labels = (rng.random(len(by)) > first[by]).astype(int)
    X = np.array([[0, 0], [gap, 0]])[labels] + rng.normal(size=(len(by), 2))
    return X, by, labels, np.c_[first, 1 - first]


def cluttered(share, rows=6000):
    X, _ = blobs(rows)
    is_clutter = np.arange(rows) < share * rows
    X[is_clutter] = np.random.default_rng(1).uniform(-8, 16, (is_clutter.sum(), 2))
    return X, is_clutter


def conditionals(row, mixture):
    """Per component: the observed cells' log joint, and the row's mean and covariance given them."""
    seen, results = ~np.isnan(row), []
    for weight, mean, covariance in zip(*naive_arguments(mixture), strict=True):
        known = covariance[np.ix_(seen, seen)]
        gain = np.linalg.solve(known, covariance[seen]).T
        score = naive.log_joint(row[None, seen], [weight], [mean[seen]], [known])[0, 0]
        results.append((score, mean + gain @ (row - mean)[seen], covariance - gain @ covariance[seen]))
    return map(np.array, zip(*results, strict=True))


def with_gaps(X, share, rng):
    """Every row keeps a cell."""
    hidden = rng.random(X.shape) < share
    hidden[np.arange(len(X)), rng.integers(X.shape[1], size=len(X))] = False
    return np.where(hidden, np.nan, X)
