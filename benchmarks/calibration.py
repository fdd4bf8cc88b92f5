"""Do 90% intervals cover 90% of the time? `python -m benchmarks.calibration`

True parameters are drawn from the prior that the fit is given, so an exact sampler covers at
exactly the nominal rate. Selecting data sets by a rule on the rows alone keeps that true, so they
count as separated or overlapping by what the posterior says of them.
"""

import argparse
import multiprocessing
import warnings
from typing import NamedTuple

import numpy as np
from scipy import stats

import fastgmm

FAMILIES = ("full", "diag", "spherical", "tied")
COMPONENTS, FEATURES, CONCENTRATION, SHAPE = 3, 2, 6.0, 6.0
# The last fifth of every thousand sets are large enough for independent proposals to serve most of them.
SMALL_SETS, SMALL_ROWS, LARGE_ROWS = 800, [1000, 5000, 20_000], 200_000


class Result(NamedTuple):
    separated: bool
    independent: bool  # Whether the run made independent proposals.
    converged: bool
    covered: np.ndarray  # For the weight, the mean and the variance.
    ranks: np.ndarray  # The share of their draws below the truth.
    # Whether the exact interval for the weight, given the true labels, covers. It shows the luck of the draw.
    control: bool


def draw_truth(covariance, mean_scale, rng):
    variances = SHAPE / rng.gamma(SHAPE, size=(COMPONENTS, FEATURES))
    matrices = stats.invwishart.rvs(2 * SHAPE + FEATURES - 1, 2 * SHAPE * np.eye(FEATURES), COMPONENTS, rng)
    covariances = {"full": matrices, "tied": matrices[0], "diag": variances, "spherical": variances[:, 0]}
    means = rng.normal(0, mean_scale, (COMPONENTS, FEATURES))
    return fastgmm.Mixture(
        rng.dirichlet([CONCENTRATION] * COMPONENTS), means, covariances[covariance], covariance
    )


def label_free(weights, means, covariances, covariance):
    """The weight, second mean and first variance of the component that lies furthest left."""
    pick = np.eye(COMPONENTS)[means[..., 0].argmin(axis=-1)]
    variances = covariances[(..., *[0] * {"full": 2, "tied": 2, "diag": 1, "spherical": 0}[covariance])]
    variances = variances[..., None] if covariance == "tied" else variances
    return np.stack([(pick * values).sum(axis=-1) for values in (weights, means[..., 1], variances)], axis=-1)


def simulate(seed):
    """The true mixture, its rows and their labels, and the options under which it was drawn."""
    rng = np.random.default_rng(seed)
    covariance, mean_scale = FAMILIES[seed % 4], (10.0, 2.2)[seed // 4 % 2]
    truth = draw_truth(covariance, mean_scale, rng)
    X, labels = truth.sample(int(rng.choice(SMALL_ROWS)) if seed % 1000 < SMALL_SETS else LARGE_ROWS, rng)
    prior = fastgmm.Prior(CONCENTRATION, 0, mean_scale, SHAPE, SHAPE)
    return truth, X, labels, {"covariance": covariance, "prior": prior, "rng": rng}


def trial(seed):
    truth, X, labels, options = simulate(seed)
    covariance = truth.covariance
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fastgmm.ConvergenceWarning)
        posterior = fastgmm.sample(X, COMPONENTS, threads=1, **options)
    draws = label_free(
        posterior.weights.draws, posterior.means.draws, posterior.covariances.draws, covariance
    )
    low, high = fastgmm.Empirical(draws).interval(0.9)
    value = label_free(truth.weights, truth.means, truth.covariances, covariance)
    separated = posterior.predict_proba(X).max(axis=1).mean() > 0.99
    independent = posterior.run.method == "independent"
    covered = (low < value) & (value < high)
    leftmost = truth.means[:, 0].argmin()
    shapes = CONCENTRATION + np.bincount(labels, minlength=COMPONENTS)
    control_rank = stats.beta.cdf(value[0], shapes[leftmost], shapes.sum() - shapes[leftmost])
    return Result(
        separated,
        independent,
        posterior.converged,
        covered,
        (draws < value).mean(axis=(0, 1)),
        0.05 < control_rank < 0.95,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first set")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.sets)
    with multiprocessing.get_context("spawn").Pool() as pool:
        results = Result(*map(np.array, zip(*pool.map(trial, seeds, 1), strict=True)))
    groups = {
        "separated": results.separated,
        "overlapping": ~results.separated,
        "independent": results.independent,
        "all": np.ones_like(results.separated),
    }
    passed = (~results.converged[results.separated]).mean() <= 0.05
    print("data         sets  unconverged  covered: weight, mean, variance  99% range  control  p of ranks")
    for name, members in groups.items():
        covered = results.covered[members].sum(axis=0)
        low, high = stats.binom.interval(0.99, members.sum(), 0.9)
        passed &= ((low <= covered) & (covered <= high)).all()
        uniform = stats.kstest(results.ranks[members], "uniform").pvalue.round(2)
        control = results.control[members].sum()
        counts = f"{members.sum():4}  {(~results.converged[members]).sum():11}"
        print(f"{name:11}  {counts}  {covered!s:31}  {low:.0f} to {high:.0f}  {control:7}  {uniform}")
    raise SystemExit(not passed)


if __name__ == "__main__":
    main()
