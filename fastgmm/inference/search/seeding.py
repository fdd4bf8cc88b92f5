"""First guesses at a partition: greedy k-means++ under several ideas of distance."""

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.terms import Terms
from fastgmm.data.rows import Rows

_DONORS = 256  # Enough to hold a row of every cluster that matters to a first guess.
# A gap is filled from one of so many nearest donors, times the share of cells that are gaps. Were it always
# the nearest, rows with many gaps would become copies of it, and so a clump.
_NEAR_DONORS = 40
# Whitening keeps this many axes at most, and none whose variance is rounding beside the greatest.
_MOST_AXES = 64
_NEGLIGIBLE_VARIANCE = 1e-13
# EM follows k-means, so a few of Lloyd's steps will do: first, and after a centre has been moved.
_FIRST_STEPS = 6
_STEPS_AFTER_MOVE = 5
# Centres are moved until this many moves in a row fail to remove this share of one cluster's error. With
# fewer than four components for each try, the greedy start has seldom missed a cluster.
_MOST_FAILURES = 3
_COMPONENTS_PER_TRY = 4
_WORTHWHILE_GAIN = 0.05
# The bulk of a column lies between this quantile and its mirror, and an outlier this many bulks beyond it.
_TAIL = 0.05
_STRAY_REACH = 2.0


def standardise(rows: Array) -> Array:
    centred = rows - rows.mean(axis=1, keepdims=True)
    spread = centred.std(axis=1, keepdims=True)
    return centred / np.where(spread > 0, spread, 1)


def borrow_missing(rows: Array, rng: np.random.Generator) -> Array:
    """Feature-major rows with each gap filled from one of a few near others; good enough for a guess."""
    gaps = np.isnan(rows)
    if not gaps.any():
        return rows
    # Observed cells are standardised. Gaps are 0 there, so that they add nothing to a distance.
    seen = np.where(gaps, 0.0, 1.0)
    filled = np.nan_to_num(rows)
    sizes = np.maximum(seen.sum(axis=1, keepdims=True), 1)
    centred = (filled - filled.sum(axis=1, keepdims=True) / sizes) * seen
    sds = np.sqrt(np.square(centred).sum(axis=1, keepdims=True) / sizes)
    scaled = centred / np.maximum(sds, 1e-150)
    n_near = int(np.ceil(_NEAR_DONORS * gaps.mean()))
    for feature in np.flatnonzero(gaps.any(axis=1) & ~gaps.all(axis=1)):
        donors = np.flatnonzero(seen[feature])[:_DONORS]
        takers = np.flatnonzero(gaps[feature])
        ours = scaled[:, takers].T
        theirs = scaled[:, donors]
        # Expected squared distances over the taker's cells, less a constant. A donor's gap has variance 1.
        expected_squares = theirs**2 + (1 - seen[:, donors])
        distances = seen[:, takers].T @ expected_squares - 2 * ours @ theirs
        count = min(n_near, len(donors))
        near = np.sort(distances.argpartition(count - 1, axis=1)[:, :count], axis=1)
        nearest = donors[near[np.arange(len(takers)), rng.integers(count, size=len(takers))]]
        filled[feature, takers] = rows[feature, nearest]
        # Later gaps must suit this cell too, or a row could get each cell from another cluster.
        scaled[feature, takers] = scaled[feature, nearest]
        seen[feature, takers] = 1
    return filled


def sketch(rows: Rows, terms: Terms, rng: np.random.Generator) -> Array:
    """Plain values to make a first guess from: gaps are filled, and each tie is a draw of what it stands for.

    Only guesses see these values. Every fit is made and judged on the rows themselves.
    """
    values = borrow_missing(rows.values, rng)
    if len(terms.steps):
        values = values + rng.uniform(-0.5, 0.5, values.shape) * terms.steps[:, None]
    if len(terms.piled):
        values = values.copy()
        values[terms.piled] += np.sqrt(rows.spreads) * rng.standard_normal(rows.spreads.shape)
    return values


def without_outliers(values: Array) -> Array:
    """Feature-major rows less those far outside the bulk, each of which would draw a k-means centre."""
    low, high = np.quantile(values, [_TAIL, 1 - _TAIL], axis=1, keepdims=True)
    reach = np.where(high > low, _STRAY_REACH * (high - low), np.inf)
    near = ((values >= low - reach) & (values <= high + reach)).all(axis=0)
    return values[:, near] if near.mean() > 0.5 else values


def principal_components(rows: Array) -> Array:
    """Centred feature-major rows on their leading axes, greatest variance first, each of variance 1."""
    wide = len(rows) > rows.shape[1]
    variances, axes = np.linalg.eigh(rows.T @ rows if wide else rows @ rows.T)
    kept = np.flatnonzero(variances >= _NEGLIGIBLE_VARIANCE * variances[-1])[::-1][:_MOST_AXES]
    return standardise(axes[:, kept].T if wide else axes[:, kept].T @ rows)


def views(rows: Array, scale: Array) -> list[Array]:
    """The rows standardised, in the user's units, and whitened: each hides some clusters."""
    standard = standardise(rows)
    raw = (rows - rows.mean(axis=1, keepdims=True)) * (scale / scale.max())[:, None]
    return [standard, raw, principal_components(standard)]


def _distances(rows: Array, centres: Array) -> Array:
    """Squared distances shaped (rows, centres), less each row's squared norm."""
    distances = rows.T @ (-2 * centres)
    distances += np.square(centres).sum(axis=0)
    return distances


def _greedy_centres(rows: Array, components: int, rng: np.random.Generator) -> Array:
    """k-means++, taking the best of 3 + log K candidates for each centre (Arthur and Vassilvitskii 2007)."""
    norms = np.square(rows).sum(axis=0)
    chosen = [int(rng.integers(len(norms)))]
    nearest = np.maximum(_distances(rows, rows[:, chosen])[:, 0] + norms, 0)
    for _ in range(components - 1):
        running = nearest.cumsum()
        trials = running.searchsorted(rng.random(3 + int(np.log(components))) * running[-1])
        after = np.clip(_distances(rows, rows[:, trials]).T + norms, 0, nearest)
        best = after.sum(axis=1).argmin()
        chosen.append(trials[best])
        nearest = after[best]
    return rows[:, chosen]


def _lloyd(rows: Array, centres: Array, steps: int) -> tuple[Array, Array, Array]:
    """Centres, labels, and each cluster's squared error."""
    for _ in range(steps):
        labels = _distances(rows, centres).argmin(axis=1)
        totals = np.array([np.bincount(labels, feature, centres.shape[1]) for feature in rows])
        sizes = np.bincount(labels, minlength=centres.shape[1])
        centres = np.where(sizes > 0, totals / np.maximum(sizes, 1), centres)
    errors = np.square(rows - centres[:, labels]).sum(axis=0)
    return centres, labels, np.bincount(labels, errors, centres.shape[1])


def k_means(rows: Array, components: int, rng: np.random.Generator) -> Array:
    """Labels for feature-major rows, numbered without gaps."""
    centres, labels, errors = _lloyd(rows, _greedy_centres(rows, components, rng), _FIRST_STEPS)
    # Move the centre that would be missed least into the loosest cluster, while that helps.
    failures = 0
    while failures < min(_MOST_FAILURES, components // _COMPONENTS_PER_TRY):
        two = np.partition(_distances(rows, centres), 1, axis=1)
        spare = np.bincount(labels, two[:, 1] - two[:, 0], components).argmin()
        loose = np.argsort(-errors)[failures]
        if not errors[loose] > 0:
            break
        moved = centres.copy()
        moved[:, spare] = rows[:, rng.choice(np.flatnonzero(labels == loose))]
        trial_centres, trial_labels, trial_errors = _lloyd(rows, moved, _STEPS_AFTER_MOVE)
        if trial_errors.sum() < errors.sum() * (1 - _WORTHWHILE_GAIN / components):
            centres = trial_centres
            labels = trial_labels
            errors = trial_errors
            failures = 0
        else:
            failures += 1
    return np.unique(labels, return_inverse=True)[1]
