"""Finds each component's best split in two, on the rows that are drawn to it."""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from fastgmm.core.arrays import Array, diagonals
from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import generators
from fastgmm.data.rows import Rows
from fastgmm.inference.problem import Target
from fastgmm.inference.search.crowds import densest_crowd
from fastgmm.inference.search.em import Mode, distances_between, from_partition, run_em
from fastgmm.inference.search.repairs import Repair, shares_of
from fastgmm.inference.search.seeding import principal_components, sketch, standardise
from fastgmm.kernels.tasks import side_by_side
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.model.model import Model

# A first cut needs only this many rows, or this many for each feature if that is more.
_ROWS_TO_CUT = 4096
_ROWS_PER_FEATURE = 8
_SCREENING_STEPS = 5  # Of EM, after which the most promising cut is plain.
# In sds. Halves that lie much further from their centre would have shown on a sample.
_HIDDEN_OFFSET = 0.4
_CHUNK_CELLS = 1 << 18  # Of memberships, so that they stay in cache.
_CELLS_FOR_A_THREAD = 1 << 15  # A component with fewer takes mostly Python, for which threads would queue.
# In squared sds of the mean, plus the squared changes in the logs of the weight and of the height.
_UNCHANGED = 0.01
_KEPT_EACH = 3  # Splits, for each component.


class _Found(NamedTuple):
    component: Parameters
    gain: float
    pair: Parameters  # Its weights add up to 1.


def _halvings(values: Array, rng: np.random.Generator) -> list[Array]:
    """Ways to cut rows in two. Each shows clusters that the others can miss."""
    centred = values - values.mean(axis=1, keepdims=True)
    white = principal_components(standardise(values))
    radius = np.square(white).sum(axis=0)
    least_kurtosis = np.linalg.eigh((white * radius) @ white.T)[1][:, 0]
    most_skew = white @ radius
    some_row = white[:, rng.integers(len(radius))]
    projections = [
        white[0],
        principal_components(centred)[0],
        least_kurtosis @ white,
        most_skew @ white,
        some_row @ white,
        radius,
    ]
    sides = (projection > projection.mean() for projection in projections)
    distinct = {(side ^ side[0]).tobytes(): side for side in sides}
    return [side.astype(int) for side in distinct.values()]


def crowd_in(
    model: Model, values: Array, component: Parameters, rng: np.random.Generator
) -> Parameters | None:
    """A component on the densest crowd among the rows of another, with its share of them; if there is one."""
    cholesky = component.precision_cholesky[0, 0]
    offsets = (values - component.means[0, 0, :, None]).reshape(-1, cholesky.shape[-1], values.shape[1])
    crowd = densest_crowd((cholesky @ offsets).reshape(values.shape), rng)
    if not len(crowd):
        return None
    born = from_partition(model, values[:, crowd], np.zeros(len(crowd), int), 1)
    born.log_weights[:] = np.log(len(crowd) / values.shape[1])
    return born


def _best_split(target: Target, rows: Rows, steps: int, rng: np.random.Generator) -> tuple[float, Parameters]:
    """Two components for these rows, and their log evidence over that of one."""
    likelihood, model, _ = target
    local = target.over(rows, "float64" if likelihood.dtype == "float64" else "auto")
    values = sketch(rows, likelihood.terms, rng)
    few = values[:, : max(_ROWS_TO_CUT, _ROWS_PER_FEATURE * len(values))]
    # EM needs more than one step for one component only where cells are missing.
    single = from_partition(model, few, np.zeros(few.shape[1], int), 1)
    whole = run_em(local, single, steps, tolerance=0.0)

    halved = from_partition(model, few, np.array(_halvings(few, rng)), 2)
    cuts = [halved.member(n) for n in range(halved.batch)]
    if crowd := crowd_in(model, values, whole.parameters, rng):
        cuts.append(whole.parameters.join(crowd))
    best_cut = run_em(local, Parameters.stack(cuts), _SCREENING_STEPS)
    pair = run_em(local, best_cut.parameters, steps, tolerance=0.0)
    # The Dirichlet's normaliser, which `Mode.evidence` leaves out, is the same for both.
    return pair.evidence - whole.evidence, pair.parameters


def draw_labels(likelihood: Likelihood, mode: Mode, rows: Rows, rng: np.random.Generator) -> Array:
    """A component for each row; K for the background."""
    size = max(256, _CHUNK_CELLS // mode.size)
    thresholds = 1 - rng.random(len(rows))

    def of_chunk(start: int) -> Array:
        chunk = slice(start, start + size)
        shares = shares_of(likelihood, mode.parameters, rows[chunk])
        return np.count_nonzero([part < thresholds[chunk] for part in itertools.accumulate(shares)], axis=0)

    return np.concatenate(side_by_side(of_chunk, likelihood.backend.threads, range(0, len(rows), size)))


def split_lengthwise(parameters: Parameters, k: int) -> Repair:
    """Two copies of a component, moved apart along its longest axis. No row is consulted."""
    _, inverse_sds, axes = np.linalg.svd(block_diag(*parameters.each_cholesky()[0, k]))
    pair = parameters.select([k, k])
    pair.log_weights[:] -= np.log(2)
    pair.means[0] += np.outer([-1, 1], _HIDDEN_OFFSET * axes[-1] / inverse_sds[-1])
    return Repair(0.0, (int(k),), pair)


class Splitter:
    """Ranks splits on some rows. A repair moves few components, so it remembers the others' best splits."""

    def __init__(self, target: Target, rows: Rows) -> None:
        self._target = target
        self._rows = rows
        self._found: list[_Found] = []

    def forget(self) -> None:
        self._found = []

    def _recall(self, mixture: Parameters) -> dict[int, _Found]:
        """What was found for the components that have hardly changed since."""
        if not self._found:
            return {}
        earlier = functools.reduce(Parameters.join, (found.component for found in self._found))
        log_heights = [np.log(diagonals(each.each_cholesky()[0])).sum((1, 2)) for each in (mixture, earlier)]
        distances = distances_between(mixture, earlier) + np.square(np.subtract.outer(*log_heights))
        return {k: self._found[line.argmin()] for k, line in enumerate(distances) if line.min() < _UNCHANGED}

    def ranked(self, mode: Mode, steps: int, rng: np.random.Generator) -> list[Repair]:
        """Each component's best split, after `steps` of EM. The best come first."""
        target = self._target
        found = self._recall(mode.parameters)
        labels = draw_labels(target.likelihood, mode, self._rows, rng)
        sizes = np.bincount(labels, minlength=mode.size)
        new = [k for k in range(mode.size) if sizes[k] >= 2 and k not in found]
        new.sort(key=lambda k: -sizes[k])  # So that the threads end together.

        def split(k: int, rng: np.random.Generator) -> _Found | None:
            if target.meter.out_of_time:
                return None
            rows = self._rows[np.flatnonzero(labels == k)]
            return _Found(mode.parameters.select([k]), *_best_split(target, rows, steps, rng))

        is_small = self._rows.values.size < _CELLS_FOR_A_THREAD * mode.size
        threads = 1 if is_small else target.likelihood.backend.threads
        results = side_by_side(split, threads, new, generators(rng, len(new)))
        fresh = {k: result for k, result in zip(new, results, strict=True) if result is not None}
        self._found = [*fresh.values(), *self._found][: _KEPT_EACH * mode.size]

        splits = [
            Repair(gain, (k,), pair.with_log_weights(pair.log_weights + mode.parameters.log_weights[0, k]))
            for k, (_, gain, pair) in sorted((found | fresh).items())
        ]
        return sorted(splits, key=lambda split: -split.gain)
