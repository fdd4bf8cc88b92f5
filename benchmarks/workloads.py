"""Simulated data, and the timed jobs that asv, pytest-benchmark and the comparison share."""

import time

import numpy as np

import fastgmm
from fastgmm.core.randomness import Randomness
from fastgmm.core.terms import PLAIN_TERMS
from fastgmm.data.encoding import PLAIN
from fastgmm.data.observations import Observations
from fastgmm.data.table import ArrayTable
from fastgmm.data.units import Units
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.likelihood.scorer import Scorer
from fastgmm.model.mixture import parameters_of
from fastgmm.passes.devices import backend_named

from . import naive

SHAPES = ["diag-2x2", "diag-8x16", "diag-32x64", "full-8x16", "full-32x16"]
JOBS = ["logsumexp", "score", "draw", "expect", "sweep"]


def blobs(shape, rows, spread=None):
    """Unit-variance clusters whose neighbours overlap. `shape` is family-FEATURESxCOMPONENTS."""
    covariance, sizes = shape.split("-")
    features, components = map(int, sizes.split("x"))
    rng = np.random.default_rng(0)
    means = rng.normal(size=(components, features)) * (spread or 0.35 + 4.5 / np.sqrt(2 * features))
    unit = np.eye(features) if covariance == "full" else np.ones(features)
    mixture = fastgmm.Mixture(np.full(components, 1 / components), means, [unit] * components, covariance)
    return mixture.sample(rows, rng)[0], mixture


def fit_data(name, rows):
    """Rows and K for a whole fit: five clusters apart, sixteen that touch, or two that overlap."""
    if gap := {"close": 2.5, "pair": 1.5}.get(name):
        return fastgmm.Mixture([0.75, 0.25], [[0], [gap]], [1, 1], "spherical").sample(rows, rng=0)[0], 2
    X, mixture = blobs("full-4x5", rows, 6) if name == "apart" else blobs("full-8x16", rows, 1.8)
    return X, mixture.n_components


def fast_job(job, X, mixture):
    if job == "sweep":
        options = {"covariance": mixture.covariance, "prior": fastgmm.Prior.standard(), "init": mixture}
        return fastgmm.Gibbs(X, mixture.n_components, rng=0, **options).update
    if job == "logsumexp":
        scores = np.random.default_rng(0).normal(size=(len(X), mixture.n_components))
        return lambda: fastgmm.logsumexp(scores, axis=1)
    table, units = ArrayTable(X), Units.plain(X.shape[1])
    parameters = parameters_of(mixture, units)
    backend = backend_named()
    if job == "score":
        scorer = Scorer(backend.scorer(parameters, PLAIN_TERMS, "float32"), units, PLAIN, mixture.weights)
        return lambda: scorer.collect(table, lambda scores: scores.log_density, memberships=False)
    likelihood = Likelihood(Observations(table), units, "float32", backend)
    if job == "draw":
        return lambda: likelihood.draw(parameters, Randomness(np.ones(1, np.uint64), 0))
    return lambda: likelihood.expect(parameters)


def naive_job(job, X, mixture):
    rng, full = np.random.default_rng(0), mixture.covariance == "full"
    state = mixture.weights, mixture.means, mixture.covariances
    scores = rng.normal(size=(len(X), mixture.n_components)) if job == "logsumexp" else None

    def draw():
        labels = naive.draw_labels(naive.log_joint(X, *state), rng.random(len(X)))
        return naive.statistics(X, labels, mixture.means, full)

    def expect():
        shares = naive.responsibilities(naive.log_joint(X, *state)).T
        return shares @ X, [(X.T * share) @ X for share in shares] if full else shares @ X**2

    return {
        "logsumexp": lambda: naive.logsumexp(scores),
        "score": lambda: naive.logsumexp(naive.log_joint(X, *state)),
        "draw": draw,
        "expect": expect,
        "sweep": lambda: naive.sweep(X, *state, rng),
    }[job]


def seconds(job, budget=0.5):
    """The median time of calls made for about `budget` seconds, after one that is not counted."""
    job()
    times = []
    while sum(times) < budget:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def timed(job, *arguments, **options):
    start = time.perf_counter()
    result = job(*arguments, **options)
    return time.perf_counter() - start, result


def timed_fit(X, components, **options):
    """Seconds and posterior of one fit, with compilation kept out."""
    fastgmm.sample(blobs("full-2x2", 300_000, 6)[0], 2, rng=0)
    return timed(fastgmm.sample, X, components, **{"rng": 0, **options})


def least_ess(posterior):
    """The least bulk ESS of any weight or mean."""
    found = posterior.diagnostics()
    return min(found["weights"].ess_bulk.min(), found["means"].ess_bulk.min())
