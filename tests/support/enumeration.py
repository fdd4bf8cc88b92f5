"""Compares a whole run with a sum over every assignment of four rows."""

import itertools

import numpy as np
from scipy.special import gammaln

from fastgmm.posterior.diagnostics import diagnose
from tests.support import family_of, matrices, short_run
from tests.support.joint import FIXED, prior_covariances

PLAIN = np.array([[-1.6, -1.0, 0.3], [-1.1, -1.5, -0.6], [0.9, 0.4, 1.1], [2.2, 1.9, -0.2]])
IRREGULAR = np.array([[-1.6, -1.0, 0.3], *[[1.4, np.nan, -0.6]] * 3])
PAIRS = list(itertools.combinations(range(4), 2))


def group_evidence(rows, covariances):
    """p(observed cells | covariance) with the rows' shared mean integrated out."""
    size, seen = len(rows), ~np.isnan(rows.ravel())
    joint = np.kron(np.eye(size), covariances) + np.kron(
        np.ones((size, size)), np.diag(np.square(FIXED.mean_scale))
    )
    joint, offsets = joint[:, seen][:, :, seen], (rows - FIXED.mean).ravel()[seen]
    distance = np.linalg.solve(joint, offsets) @ offsets
    return np.exp(-(distance + np.linalg.slogdet(2 * np.pi * joint)[1]) / 2)


def enumerated(X, sizes, covariance, rng, by, pins):
    """The probability that each pair of rows shares a component, then of each K; and their standard errors.

    In a study, last comes the probability that new rows of two levels would share one.
    Assignments, weights and means are summed out exactly, and covariances over prior draws.
    """
    draws = matrices(
        prior_covariances(FIXED, covariance, max(sizes), 10_000, rng, 3), covariance, max(sizes), 3
    )
    masses, events, alpha, evidence = [], [], FIXED.concentration, {}
    for size in sizes:
        for labels in map(np.array, itertools.product(range(size), repeat=len(X))):
            if any(labels[row] != k for row, k in pins.items()):
                continue
            mass = 1.0
            weights = []
            for own in (labels[by == level] for level in set(by)):
                shares = gammaln(alpha + np.bincount(own, minlength=size)) - gammaln(alpha)
                mass *= np.exp(shares.sum() + gammaln(size * alpha) - gammaln(size * alpha + len(own)))
                weights.append((alpha + np.bincount(own, minlength=size)) / (size * alpha + len(own)))
            for k in set(labels):
                if (key := (k, *(labels == k))) not in evidence:
                    evidence[key] = group_evidence(X[labels == k], draws[:, k])
                mass = mass * evidence[key]
            masses.append(mass)
            events.append([labels[i] == labels[j] for i, j in PAIRS] + [size == other for other in sizes[1:]])
            events[-1] += [weights[0] @ other for other in weights[1:]]
    above, below = np.array(events).T @ np.array(masses), np.sum(masses, axis=0)
    ratio = above.mean(axis=1) / below.mean()
    return ratio, (above - ratio[:, None] * below).std(axis=1) / below.mean() / np.sqrt(len(below))


def worst_z(covariance, method, draws, rng, X=PLAIN, sizes=range(2, 3), counts=None, by=None, pins=None):
    """`pins` are the components of the rows that the caller has had pinned."""
    pins = pins or {}
    given = X if counts is None else X[: len(counts)]
    levels = np.zeros(len(X), int) if by is None else np.repeat(by, counts or 1)
    options = {"covariance": covariance, "method": method, "draws": draws, "counts": counts, "by": by}
    options |= {"prior": FIXED, "ties": False}  # Repeated rows are exact numbers here.
    whole = short_run(given, sizes, chains=32, **options).whole
    *runs, places = whole.weights.shape
    shape = family_of(covariance).public_shape(places, 3)
    full, shares = matrices(whole.blocks.reshape(*runs, *shape), covariance, places, 3), []
    for row, level in zip(X, levels, strict=True):
        seen = ~np.isnan(row)
        offsets, marginal = (row - whole.means)[..., seen], full[..., seen, :][..., seen]
        distance = np.einsum("cdki,cdkij,cdkj->cdk", offsets, np.linalg.inv(marginal), offsets)
        weights = whole.weights if by is None else whole.level_weights[..., level]
        mass = weights / np.sqrt(np.linalg.det(marginal)) * np.exp(-distance / 2)
        shares.append(mass / mass.sum(axis=2, keepdims=True))
    for row, k in pins.items():
        shares[row] = np.broadcast_to(np.eye(places)[k], shares[row].shape)
    events = np.stack(
        [(shares[i] * shares[j]).sum(2) for i, j in PAIRS] + [whole.sizes == k for k in sizes[1:]], axis=2
    )
    alike = (whole.level_weights[..., :1] * whole.level_weights[..., 1:]).sum(axis=2)
    events = np.concatenate([events, alike], axis=2)
    exact, error = enumerated(X, sizes, covariance, rng, levels, pins)
    varies = np.ptp(events, axis=(0, 1)) > 0 if pins else slice(None)  # Two pinned rows never part or meet.
    errors = np.hypot(error[varies], diagnose(events[..., varies]).mcse)
    return np.abs((events.mean((0, 1)) - exact)[varies] / errors).max()
