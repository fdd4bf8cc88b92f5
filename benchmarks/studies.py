"""Speed and accuracy with `by`: `python -m benchmarks.studies [FILE.npz ...]`

With no file it simulates studies. A file holds rows `X`, samples `by`, and gates `y`, which are negative
where a row has none.
"""

import sys

import numpy as np

import fastgmm

from .scaling import ratio, sweeper
from .workloads import SHAPES, blobs, timed

LABELLED_ROWS = 30  # Of each gate.
PATIENTS_CENTRES = 5.5 * np.r_[np.zeros((1, 4)), np.eye(4)]


def sweeps():
    for shape in SHAPES:
        X, mixture = blobs(shape, 1_000_000)
        pooled = sweeper(X, mixture).update
        by = {count: np.random.default_rng(0).integers(count, size=len(X)) for count in (200, 10_000)}
        costs = {count: ratio(sweeper(X, mixture, by=by[count]).update, pooled) for count in by}
        print(
            f"{shape}: {costs[200]:.2f}x the pooled sweep with 200 samples, {costs[10_000]:.1f}x with 10,000"
        )


def coverage(samples, rows, components):
    """Unit Gaussians on a grid, 2.5 apart. Pooled intervals are from labels drawn with pooled weights."""
    rng = np.random.default_rng(0)
    centres = 2.5 * np.c_[np.arange(components) % 3, np.arange(components) // 3]
    truth = rng.dirichlet(np.ones(components), samples)
    by = rng.permutation(np.arange(samples * rows) % samples)
    labels = (rng.random((len(by), 1)) > truth.cumsum(axis=1)[by, :-1]).sum(axis=1)
    X = centres[labels] + rng.normal(size=(len(by), 2))

    elapsed, study = timed(fastgmm.sample, X, components, by=by, rng=0)
    own = study.proportions.interval(0.9)[..., study.predict(centres)]
    pooled = fastgmm.sample(X, components, init=study.mean(), rng=0)  # So that it is in the right mode.
    running = pooled.predict_proba(X)[:, pooled.predict(centres)].cumsum(axis=1)[:, :-1]
    draws = []
    for _ in range(200):
        drawn = (rng.random((len(by), 1)) > running).sum(axis=1)
        gammas = rng.gamma(
            1 + np.bincount(by * components + drawn, minlength=truth.size).reshape(truth.shape)
        )
        draws.append(gammas / gammas.sum(axis=1, keepdims=True))
    covered = [
        ((low < truth) & (truth < high)).mean()
        for low, high in (own, np.quantile(draws, [0.05, 0.95], axis=0))
    ]
    print(
        f"{samples:,} samples of {rows:,} rows, K = {components}: {elapsed:.0f} s, "
        f"converged: {study.converged}; covered {covered[0]:.3f}, or {covered[1]:.3f} with pooled weights"
    )


def patients(rng, doubled):
    """Six in each group. Their shares vary by about 30%, their means by 0.2 sd, and their rows fourfold."""
    shares = np.array([0.45, 0.3, 0.15, 0.05, 0.05]) * np.exp(0.3 * rng.normal(size=(12, 5)))
    shares /= shares.sum(axis=1, keepdims=True)
    if doubled:
        shares[6:] *= np.where(np.arange(5) == 4, 2, (1 - 2 * shares[6:, 4:]) / (1 - shares[6:, 4:]))
    study = {}
    for patient, own in enumerate(shares):
        labels = rng.choice(5, rng.integers(500, 2000), p=own)
        centres = PATIENTS_CENTRES + 0.2 * rng.normal(size=PATIENTS_CENTRES.shape)
        study[patient] = centres[labels] + rng.normal(size=(len(labels), 4))
    return study


def between_groups(doubled, studies=200):
    """How often `compare_groups` finds a difference, after `cluster` with no options."""
    rng = np.random.default_rng(int(doubled))
    p, q, held = [], [], []
    for _ in range(studies):
        clusters = fastgmm.cluster(patients(rng, doubled), rng=rng)
        tests = clusters.compare_groups({patient: patient >= 6 for patient in range(12)})
        if doubled:
            tests = tests.iloc[clusters.predict(PATIENTS_CENTRES[4:])]
        p.extend(tests["p"])
        q.append(tests["q"].min())
        held.extend((tests["low"] < doubled) & (doubled < tests["high"]))
    print(
        f"{'doubled' if doubled else 'no difference'}: p < 0.05 in {np.mean(np.less(p, 0.05)):.1%} of "
        f"{len(p)} tests; some q < 0.05 in {np.mean(np.less(q, 0.05)):.1%} of studies; "
        f"95% intervals hold the effect in {np.mean(held):.1%}"
    )


def against_gates(X, y, by):
    """How well the named clusters label the gated rows, and follow the gates' proportions across samples.

    Rows that have no gate are labelled too, as one more name. Otherwise the gates' names would take them.
    """
    elapsed, clusters = timed(fastgmm.cluster, X, by=by, rng=0)
    gates = np.unique(y[y >= 0])
    accuracies = []
    for seed in reversed(range(10)):  # The proportions are those of seed 0.
        rng = np.random.default_rng(seed)
        few = np.concatenate(
            [rng.choice(np.flatnonzero(y == gate), LABELLED_ROWS, False) for gate in np.unique(y)]
        )
        named = clusters.annotate(X[few], y[few])
        others = np.setdiff1d(np.flatnonzero(y >= 0), few)[:: 1 + len(y) // 100_000]
        accuracies.append(
            np.mean(np.array(named.names)[named.predict(X[others], by=by[others])] == y[others].astype(str))
        )
    print(
        f"{elapsed:.0f} s, converged: {clusters.converged}; "
        f"right: {np.min(accuracies):.3f} to {np.max(accuracies):.3f}"
    )
    for gate in gates[np.isin(gates.astype(str), named.names)]:
        ours = named.proportions.mean()[:, named.names.index(str(gate))]
        theirs = np.array([(y[by == level] == gate).mean() for level in named.levels])
        print(
            f"  gate {gate} ({theirs.mean():.1%}): correlation {np.corrcoef(ours, theirs)[0, 1]:.3f}, "
            f"mean absolute difference {100 * np.abs(ours - theirs).mean():.1f} points"
        )


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(path, end=": ")
        against_gates(**np.load(path))
    if not sys.argv[1:]:
        sweeps()
        for size in ((30, 5000, 8), (200, 1000, 8), (10_000, 20, 3)):
            coverage(*size)
        between_groups(doubled=False)
        between_groups(doubled=True)
