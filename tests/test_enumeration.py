"""Whole runs against a sum over every assignment of four rows."""

import itertools

import numpy as np
import pytest
from scipy.special import gammaln

from fastgmm.inference.chains import Chains
from fastgmm.kernels.conjugate import DEGREES
from fastgmm.posterior.diagnostics import diagnose
from tests.joint import FIXED, prior_covariances
from tests.support import Z_LIMIT, matrices, short_run

X = np.array([[-1.6, -1.0], [-1.1, -1.5], [0.9, 0.4], [2.2, 1.9]])
PAIRS = list(itertools.combinations(range(len(X)), 2))


def group_evidence(rows, covariances):
    """p(rows | covariance) with their shared mean integrated out."""
    size = len(rows)
    joint = np.kron(np.eye(size), covariances) + np.kron(
        np.ones((size, size)), np.diag(np.square(FIXED.mean_scale))
    )
    offsets = (rows - FIXED.mean).ravel()
    distance = np.linalg.solve(joint, offsets) @ offsets
    return np.exp(-(distance + np.linalg.slogdet(2 * np.pi * joint)[1]) / 2)


def enumerated(covariance, rng):
    """The probability that each pair of rows shares a component, and its standard error.

    Assignments, weights and means are summed out exactly, and covariances over prior draws.
    """
    draws = matrices(prior_covariances(FIXED, covariance, 2, 20_000, rng), covariance, 2, 2)
    masses, together = [], []
    for labels in map(np.array, itertools.product(range(2), repeat=len(X))):
        mass = np.exp(gammaln(FIXED.concentration + np.bincount(labels, minlength=2)).sum())
        masses.append(
            mass * np.prod([group_evidence(X[labels == k], draws[:, k]) for k in set(labels)], axis=0)
        )
        together.append([labels[i] == labels[j] for i, j in PAIRS])
    above, below = np.array(together).T @ np.array(masses), np.sum(masses, axis=0)
    ratio = above.mean(axis=1) / below.mean()
    return ratio, (above - ratio[:, None] * below).std(axis=1) / below.mean() / np.sqrt(len(below))


def worst_z(covariance, method, draws, rng):
    posterior = short_run(X, 2, covariance=covariance, prior=FIXED, method=method, draws=draws, chains=32)
    full = matrices(posterior.covariances.draws, covariance, 2, 2)
    offsets = X[:, None] - posterior.means.draws[:, :, None]
    distance = np.einsum("cdnki,cdkij,cdnkj->cdnk", offsets, np.linalg.inv(full), offsets)
    mass = (posterior.weights.draws / np.sqrt(np.linalg.det(full)))[:, :, None] * np.exp(-distance / 2)
    shares = mass / mass.sum(axis=3, keepdims=True)
    together = np.stack([(shares[:, :, i] * shares[:, :, j]).sum(2) for i, j in PAIRS], axis=2)
    exact, error = enumerated(covariance, rng)
    return np.abs((together.mean((0, 1)) - exact) / np.hypot(error, diagnose(together).mcse)).max()


@pytest.mark.parametrize(("method", "draws"), [("gibbs", 3000), ("auto", 1000), ("collapsed", 400)])
def test_runs_match_enumeration(covariance, method, draws, rng):
    assert worst_z(covariance, method, draws, rng) < Z_LIMIT


def test_enumeration_catches_a_planted_bug(covariance, rng, monkeypatch):
    draw = Chains._draw_parameters

    def with_wrong_shape(chains, sums):
        chains.model.spread[DEGREES] += 1
        draw(chains, sums)
        chains.model.spread[DEGREES] -= 1

    monkeypatch.setattr(Chains, "_draw_parameters", with_wrong_shape)
    assert worst_z(covariance, "gibbs", 3000, rng) > Z_LIMIT
