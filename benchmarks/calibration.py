"""Do 90% intervals cover 90% of the time? `python -m benchmarks.calibration`

True parameters are drawn from the prior that the fit is given, so an exact sampler covers at
exactly the nominal rate. Selecting data sets by a rule on the rows alone keeps that true, so they
count as separated or overlapping by what the posterior says of them.
"""

import argparse
import warnings

import numpy as np
from scipy import stats

import fastgmm

FAMILIES = ("full", "diag", "spherical", "tied")
COMPONENTS, FEATURES, CONCENTRATION, SHAPE = 3, 2, 6.0, 6.0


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


def trial(seed):
    """Whether the data set is separated, whether the run converged, and which intervals cover."""
    rng = np.random.default_rng(seed)
    covariance, mean_scale = FAMILIES[seed % 4], (10.0, 2.2)[seed // 4 % 2]
    truth = draw_truth(covariance, mean_scale, rng)
    X, _ = truth.sample(int(rng.choice([1000, 5000, 20_000])), rng)
    prior = fastgmm.Prior(CONCENTRATION, 0, mean_scale, SHAPE, SHAPE)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fastgmm.ConvergenceWarning)
        posterior = fastgmm.sample(X, COMPONENTS, covariance=covariance, prior=prior, rng=rng)
    draws = label_free(
        posterior.weights.draws, posterior.means.draws, posterior.covariances.draws, covariance
    )
    low, high = fastgmm.Empirical(draws).interval(0.9)
    value = label_free(truth.weights, truth.means, truth.covariances, covariance)
    separated = posterior.predict_proba(X).max(axis=1).mean() > 0.99
    return separated, posterior.converged, *((low < value) & (value < high))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=200)
    results = np.array([trial(seed) for seed in range(parser.parse_args().sets)])
    separated, passed = results[:, 0], True
    print("data         sets  unconverged  covered: weight, mean, variance  binomial 99% range")
    for name, rows in (
        ("separated", results[separated]),
        ("overlapping", results[~separated]),
        ("all", results),
    ):
        covered, (low, high) = rows[:, 2:].sum(axis=0), stats.binom.interval(0.99, len(rows), 0.9)
        passed &= bool(((low <= covered) & (covered <= high)).all())
        print(f"{name:11}  {len(rows):4}  {(~rows[:, 1]).sum():11}  {covered!s:31}  {low:.0f} to {high:.0f}")
    raise SystemExit(not passed or (~results[separated, 1]).mean() > 0.05)


if __name__ == "__main__":
    main()
