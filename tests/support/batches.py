"""Simulated studies whose batches are shifted."""

from typing import NamedTuple

import numpy as np

CENTRES = np.array([[0, 0, 0], [6, 0, 2], [1, 6, -2]])
SHARES = [[0.7, 0.2, 0.1], [0.1, 0.2, 0.7], [0.3, 0.7, 0.0]]


class Batched(NamedTuple):
    X: np.ndarray
    batch: np.ndarray
    labels: np.ndarray
    offsets: np.ndarray  # (batch, column), with a mean of 0.

    @property
    def clean(self):
        return self.X - self.offsets[self.batch]


def batched(shares=SHARES, centres=CENTRES, shift=4.0, rows=800, seed=0):
    """Unit Gaussians, in shuffled rows."""
    rng = np.random.default_rng(seed)
    offsets = shift * rng.normal(size=(len(shares), len(centres[0])))
    offsets -= offsets.mean(axis=0)
    order = rng.permutation(rows * len(shares))
    batch = np.arange(len(shares)).repeat(rows)[order]
    labels = np.concatenate([rng.choice(len(centres), rows, p=own) for own in shares])[order]
    X = np.asarray(centres)[labels] + offsets[batch] + rng.normal(size=(len(batch), offsets.shape[1]))
    return Batched(X, batch, labels, offsets)


def patients(rng, doubled=False, each=6, rows=1000):
    """Two groups whose samples vary as patients do. Returns X, `by` and the groups."""
    log_shares = np.log([0.6, 0.3, 0.1]) + 0.3 * rng.normal(size=(2 * each, 3))
    log_shares[each:, 2] += np.log(2.25) * doubled  # That takes a tenth to a fifth.
    shares = np.exp(log_shares) / np.exp(log_shares).sum(axis=1, keepdims=True)
    labels = np.concatenate([rng.choice(3, rows, p=own) for own in shares])
    names = [f"s{sample:02}" for sample in range(2 * each)]
    groups = dict(zip(names, ["control"] * each + ["treated"] * each, strict=True))
    return CENTRES[labels] + rng.normal(size=(len(labels), 3)), np.repeat(names, rows), groups
