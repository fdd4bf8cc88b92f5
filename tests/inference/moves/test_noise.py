"""Errors, tails and a learnt background: Geweke's test and enumeration, each with a planted bug."""

import itertools

import numpy as np
import pytest
from scipy.special import betaln, gammaln, softmax
from scipy.stats import norm
from scipy.stats import t as student

import fastgmm
from fastgmm.model.weights import background as clutter
from fastgmm.passes.cpu import nearby_irregular
from fastgmm.posterior.diagnostics import diagnose
from tests.support import Z_LIMIT, short_run
from tests.support.joint import LEARNT, OwnRows, geweke, sweep
from tests.support.moves import collapsed, independent_z, missing_at_random, without

pytestmark = pytest.mark.filterwarnings("ignore::fastgmm.DataWarning")
FEW = {"prior": LEARNT, "floor": 0.1, "count": 3000}
NOISY_PROPOSALS = {"errors": True, "hide": missing_at_random, "features": 3, "count": 1000, "moves": 31}


@pytest.mark.parametrize(
    ("move", "covariance", "options"),
    [
        (sweep, "full", {}),
        (collapsed, "full", {}),
        (sweep, "diag", {"hide": missing_at_random, "study": True, "clutter": True}),
        (sweep, "tied", {"hide": missing_at_random, "sizes": range(1, 4)}),
    ],
)
def test_geweke_with_errors(move, covariance, options):
    assert geweke(move, covariance, errors=True, **FEW, **options) < Z_LIMIT


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_geweke_of_proposals_with_errors(covariance):
    assert independent_z(covariance, **NOISY_PROPOSALS) < Z_LIMIT


def test_geweke_catches_a_tally_that_ignores_the_errors(monkeypatch):
    tally_rows = nearby_irregular.tally_rows
    monkeypatch.setattr(
        nearby_irregular, "tally_rows", lambda rows, *rest: tally_rows(rows._replace(error_lines=0), *rest)
    )
    assert independent_z("full", **NOISY_PROPOSALS) > Z_LIMIT


def test_geweke_catches_errors_taken_at_half_their_variance(monkeypatch):
    monkeypatch.setattr(OwnRows, "errors", OwnRows.errors / 2)
    assert geweke(sweep, "full", errors=True, **FEW) > Z_LIMIT


@pytest.mark.parametrize(
    ("move", "covariance", "options"),
    [
        (sweep, "full", {}),
        (collapsed, "full", {}),
        (sweep, "full", {"sizes": 11}),  # So many that rows are summed one at a time.
        (sweep, "diag", {"sizes": 15, "study": True}),
        (sweep, "tied", {"hide": missing_at_random, "clutter": True}),
    ],
)
def test_geweke_with_tails(move, covariance, options):
    assert geweke(move, covariance, tails=6.0, **FEW, **options) < Z_LIMIT


def test_geweke_catches_forgotten_tails():
    assert geweke(without("radial", sweep), "full", tails=6.0, **FEW) > Z_LIMIT


@pytest.mark.parametrize("move", [sweep, collapsed])
def test_geweke_with_clutter(move):
    assert geweke(move, "full", clutter=True, **FEW) < Z_LIMIT


def test_geweke_of_the_independent_move_with_clutter():
    assert independent_z("diag", count=1000, steps=15, clutter=True) < Z_LIMIT


@pytest.mark.parametrize("move", [sweep, collapsed])
def test_geweke_catches_a_wrong_prior_on_the_background_s_weight(move, monkeypatch):
    monkeypatch.setattr(clutter, "_CONCENTRATION", 2.5)
    assert geweke(move, "full", clutter=True, **FEW) > Z_LIMIT


# Whole runs on one column, where a grid can sum over each component's mean and variance.
ROWS = np.array([-1.6, -1.1, 0.9, 4.0])
SDS = np.array([0.0, 1.5, 0.3, 2.5])
PRIOR = fastgmm.Prior(1.5, 0.3, 1.2, 2.5, 1.2)
PAIRS = list(itertools.combinations(range(4), 2))


def densities(kind, means, variances):
    """Of each row, on a new last axis."""
    means, variances = means[..., None], variances[..., None]
    if kind == "tails":
        return student.pdf(ROWS, 3, means, np.sqrt(variances))
    return norm.pdf(ROWS, means, np.sqrt(variances + (SDS**2 if kind == "errors" else 0)))


def enumerated(kind):
    """The probability that each pair of rows shares a component, and the mean weight of the background."""
    means, log_variances = np.meshgrid(np.linspace(-8, 8, 201), np.linspace(-5, 7, 201))
    prior = softmax(norm.logpdf(means, 0.3, 1.2) - 2.5 * log_variances - 1.2 * np.exp(-log_variances))
    by_row = densities(kind, means, np.exp(log_variances))
    masses, events = [], []
    for labels in map(np.array, itertools.product(range(3 if kind == "clutter" else 2), repeat=4)):
        outliers = (labels == 2).sum()
        mass = np.exp(betaln(1 + outliers, 5 - outliers)) / np.ptp(ROWS) ** outliers
        mass *= np.exp(gammaln(1.5 + np.bincount(labels, minlength=2)[:2]).sum() - gammaln(7 - outliers))
        masses.append(
            mass * np.prod([(prior * by_row[..., labels == k].prod(axis=2)).sum() for k in range(2)])
        )
        events.append(
            [labels[i] == labels[j] < 2 for i, j in PAIRS] + [(1 + outliers) / 6 * (kind == "clutter")]
        )
    return np.average(events, axis=0, weights=masses)


def worst_z(kind, method, **planted):
    options = {"errors": {"errors": SDS}, "tails": {"tails": 3}, "clutter": {"outliers": True}}[kind]
    options = {"outliers": False, "ties": False, "covariance": "diag", "prior": PRIOR} | options | planted
    draws = short_run(
        ROWS, 2, method=method, chains=16, draws=1500 if method == "gibbs" else 300, **options
    ).whole
    outliers = draws.outlier_weights[..., None, None]
    masses = (
        (1 - outliers)
        * draws.weights[..., None]
        * densities(kind, draws.means[..., 0], draws.values.variances[..., 0])
    )
    shares = masses / (masses.sum(axis=2, keepdims=True) + outliers / np.ptp(ROWS))
    events = np.stack(
        [*((shares[..., i] * shares[..., j]).sum(axis=2) for i, j in PAIRS), draws.outlier_weights], axis=2
    )
    return (np.abs(events.mean(axis=(0, 1)) - enumerated(kind)) / (diagnose(events).mcse + 1e-12)).max()


KINDS = ["errors", "tails", "clutter"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["gibbs", "collapsed"])
def test_runs_match_enumeration(kind, method):
    assert worst_z(kind, method) < Z_LIMIT


@pytest.mark.parametrize("kind", KINDS)
def test_enumeration_catches_a_planted_bug(kind, monkeypatch):
    monkeypatch.setattr(clutter, "_CONCENTRATION", 1.3)
    planted = {"errors": {"errors": np.sqrt(SDS)}, "tails": {"tails": 6}, "clutter": {}}[kind]
    assert worst_z(kind, "gibbs", **planted) > Z_LIMIT
