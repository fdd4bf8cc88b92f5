"""Whole runs with a pile, rounding and a background, against a sum over every assignment of four rows."""

import itertools

import numpy as np
import pytest
from scipy.special import gammaln

from benchmarks import naive
from fastgmm.data.ties import CEILING, ColumnTies, Pile, Ties
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.posterior.diagnostics import diagnose
from tests.support import Z_LIMIT, family_of, matrices, short_run
from tests.support.joint import FIXED, above_floor, prior_covariances

pytestmark = pytest.mark.filterwarnings("ignore::fastgmm.DataWarning")
# The first column is rounded, and the last two rows are one row with a count of 2, at the second's ceiling.
GIVEN = np.array([[-1.4, -1.0, 0.3], [2.8, np.nan, -1.2], [0.0, 0.5, 1.1]])
PILE = Pile(0.5, CEILING, 0.5, centre=1.2, sd=0.9, low=0.5, high=np.inf)
TIES = Ties((ColumnTies(step=1.4), ColumnTies(piles=(PILE,)), ColumnTies()))
X = np.where(GIVEN == 0.5, 1.2, GIVEN)[[0, 1, 2, 2]]
SPREADS = (X == 1.2) * 0.9**2
FAR_WEIGHT = 0.2
FAR_DENSITIES = FAR_WEIGHT / np.where(np.isnan(X), 1, np.nanmax(X, 0) - np.nanmin(X, 0)).prod(axis=1)
PAIRS = list(itertools.combinations(range(4), 2))


@pytest.fixture(autouse=True)
def stated_model(monkeypatch):
    """Four rows show no pile and need no background, so both are put in by hand."""
    monkeypatch.setattr("fastgmm.model.preparation.find_ties", lambda *_: TIES)
    monkeypatch.setattr("fastgmm.data.background.EXPECTED_ROWS", FAR_WEIGHT * len(X))
    monkeypatch.setattr("fastgmm.model.preparation.LEAST_REACH", 0)
    monkeypatch.setattr(Likelihood, "set_background", lambda *_: None)


def factors(full):
    """What piles and rounding multiply each row's density by, shaped (..., N, K)."""
    return np.exp(-naive.charges(full, SPREADS) - naive.log_grid_masses(full, TIES.steps)[..., None, :, 0])


def group_evidence(members, covariances):
    """p(observed cells | covariance) with the rows' shared mean integrated out."""
    rows = X[members]
    size, seen = len(rows), ~np.isnan(rows.ravel())
    shared = np.kron(np.ones((size, size)), np.diag(np.square(FIXED.mean_scale)))
    joint = (np.kron(np.eye(size), covariances) + shared)[:, seen][:, :, seen]
    offsets = (rows - FIXED.mean).ravel()[seen]
    distance = np.linalg.solve(joint, offsets) @ offsets
    plain = np.exp(-(distance + np.linalg.slogdet(2 * np.pi * joint)[1]) / 2)
    return plain * factors(covariances[:, None])[:, members, 0].prod(axis=1)


def enumerated(sizes, covariance, floor, rng):
    """The chances that pairs share a component, that rows are far, and of each K; and their errors."""
    draws = prior_covariances(FIXED, covariance, max(sizes), 10_000, rng, 3)
    draws = matrices(draws, covariance, max(sizes), 3)
    masses, events, alpha, evidence = [], [], FIXED.concentration, {}
    for size in sizes:
        allowed = above_floor(draws[:, :size], floor)
        for labels in map(np.array, itertools.product(range(-1, size), repeat=len(X))):
            counts = np.bincount(labels[labels >= 0], minlength=size)
            shares = (gammaln(alpha + counts) - gammaln(alpha)).sum()
            mass = np.exp(shares + gammaln(size * alpha) - gammaln(size * alpha + counts.sum()))
            mass = mass * allowed * FAR_DENSITIES[labels < 0].prod()
            for k in np.flatnonzero(counts):
                if (key := (k, *(labels == k))) not in evidence:
                    evidence[key] = group_evidence(labels == k, draws[:, k])
                mass = mass * evidence[key]
            masses.append(mass)
            together = [labels[i] == labels[j] >= 0 for i, j in PAIRS]
            events.append([*together, *(labels < 0), *(size == other for other in sizes[1:])])
    above, below = np.array(events).T @ np.array(masses), np.sum(masses, axis=0)
    ratio = above.mean(axis=1) / below.mean()
    return ratio, (above - ratio[:, None] * below).std(axis=1) / below.mean() / np.sqrt(len(below))


def worst_z(covariance, method, draws, rng, sizes=range(2, 3)):
    options = {"covariance": covariance, "prior": FIXED, "method": method, "draws": draws}
    posterior = short_run(GIVEN, sizes, counts=[1, 1, 2], chains=32, **options)
    whole = posterior.whole
    *runs, places = whole.weights.shape
    shape = family_of(covariance).public_shape(places, 3)
    full = matrices(whole.blocks.reshape(*runs, *shape), covariance, places, 3)
    shares, far = [], []
    for row, factor, far_density in zip(X, np.moveaxis(factors(full), 2, 0), FAR_DENSITIES, strict=True):
        seen = ~np.isnan(row)
        offsets, marginal = (row - whole.means)[..., seen], full[..., seen, :][..., seen]
        distance = np.einsum("cdki,cdkij,cdkj->cdk", offsets, np.linalg.inv(marginal), offsets)
        mass = whole.weights * factor / np.sqrt(np.linalg.det(2 * np.pi * marginal)) * np.exp(-distance / 2)
        total = mass.sum(axis=2) + far_density
        shares.append(mass / total[..., None])
        far.append(far_density / total)
    together = [(shares[i] * shares[j]).sum(2) for i, j in PAIRS]
    events = np.stack([*together, *far, *(whole.sizes == k for k in sizes[1:])], axis=2)
    exact, error = enumerated(sizes, covariance, np.array(posterior.run.floor), rng)
    return np.abs((events.mean((0, 1)) - exact) / np.hypot(error, diagnose(events).mcse)).max()


@pytest.mark.parametrize(("method", "draws"), [("gibbs", 800), ("collapsed", 250)])
def test_runs_match_enumeration(covariance, method, draws, rng):
    assert worst_z(covariance, method, draws, rng) < Z_LIMIT


def test_with_unknown_k(covariance, rng):
    assert worst_z(covariance, "gibbs", 400, rng, range(1, 4)) < Z_LIMIT


def test_a_pile_that_stands_for_its_centre_alone_is_caught(rng, monkeypatch):
    narrow = Ties((TIES.columns[0], ColumnTies(piles=(PILE._replace(sd=0.0),)), ColumnTies()))
    monkeypatch.setattr("fastgmm.model.preparation.find_ties", lambda *_: narrow)
    assert worst_z("full", "gibbs", 800, rng) > Z_LIMIT
