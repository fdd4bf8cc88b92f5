"""Splits and merges that might improve a mixture, ranked on a sample of the rows."""

from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from fastgmm.data.table import ArrayTable
from fastgmm.data.units import Units
from fastgmm.engines.engine import Engine, engine_for
from fastgmm.engines.scorer import Scorer
from fastgmm.inference.em import Fit, climb, from_partition, normalised
from fastgmm.inference.seeding import borrow_missing, principal_components, standardise
from fastgmm.kernels.layout import Array, Parameters
from fastgmm.kernels.prediction import MEMBERSHIP
from fastgmm.model.family import diagonals, factor_roots
from fastgmm.model.mixture import draw_labels
from fastgmm.model.model import Model
from fastgmm.posterior.merging import merged_entropy

_NEIGHBOURS = 3
_MERGE_CELLS = 1 << 21


class Repair(NamedTuple):
    gain: float  # In log evidence for a split, in log likelihood for a merge.
    removes: tuple[int, ...]
    adds: Parameters


def apply_repairs(model: Model, parameters: Parameters, repairs: list[Repair]) -> Parameters:
    """New components come last, in the order of the repairs."""
    removed = {k for repair in repairs for k in repair.removes}
    result = model.family.select(
        parameters, [k for k in range(parameters.means.shape[1]) if k not in removed]
    )
    for repair in repairs:
        result = model.family.join(result, repair.adds)
    return normalised(result)


def plain_scorer(parameters: Parameters, engine: Engine) -> Scorer:
    """A scorer for rows that are already standardised."""
    return Scorer(parameters, Units.plain(parameters.means.shape[2]), engine.dtype, engine.threads)


def _halvings(rows: Array, rng: np.random.Generator) -> list[Array]:
    """Ways to cut rows in two: along a main axis, the flattest or the most skewed, and by radius."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    white = principal_components(standardise(rows))
    radius = np.square(white).sum(axis=0)
    flattest = np.linalg.eigh((white * radius) @ white.T)[1][:, 0]
    lines = [white[0], principal_components(centred)[0], flattest @ white, (white @ radius) @ white]
    lines += [white[:, rng.integers(len(radius))] @ white, radius]
    return [(line > line.mean()).astype(int) for line in lines]


def _best_split(
    model: Model, rows: Array, engine: Engine, steps: int, rng: np.random.Generator
) -> tuple[float, Parameters]:
    local = engine_for(rows, "float64" if engine.dtype == "float64" else "auto", engine.threads)
    few = borrow_missing(rows[:, : max(4096, 8 * len(rows))])
    # EM needs more than one step for one component only where cells are missing.
    whole = climb(local, model, from_partition(model, few, np.zeros(few.shape[1], int), 1), steps, 0.0)
    starts = [from_partition(model, few, labels, 2) for labels in _halvings(few, rng)]
    pair = climb(local, model, Parameters(*map(np.concatenate, zip(*starts, strict=True))), 6)
    pair = climb(local, model, pair.parameters, steps, 0.0)
    # The Dirichlet's normaliser, which `occam_factor` leaves out, is the same for both.
    return pair.evidence - whole.evidence, pair.parameters


def rank_splits(
    model: Model, engine: Engine, rows: Array, fit: Fit, steps: int, rng: np.random.Generator
) -> list[Repair]:
    """Each component's best split, fitted to rows drawn to it. The best come first."""
    scorer = plain_scorer(fit.parameters, engine)
    labels = scorer.collect(ArrayTable(rows.T), True, lambda results: draw_labels(results[MEMBERSHIP:], rng))
    splits = []
    for k in np.flatnonzero(np.bincount(labels) >= 2):
        gain, pair = _best_split(model, rows[:, labels == k], engine, steps, rng)
        pair.log_weights[:] += fit.parameters.log_weights[0, k]
        splits.append(Repair(gain, (int(k),), pair))
    return sorted(splits, key=lambda split: -split.gain)


def rank_merges(model: Model, engine: Engine, rows: Array, fit: Fit) -> list[Repair]:
    """Moment-matched merges of neighbours, with EM's bound on what each loses. The best come first."""
    log_weights, means, roots = (part[0] for part in fit.parameters)
    size, features = means.shape
    width = roots.shape[-1]
    roots = np.broadcast_to(roots, (size, features // width, width, width))
    factors = np.linalg.inv(roots)
    covariances, half_log_precision = factors @ factors.swapaxes(-1, -2), np.log(diagonals(roots)).sum((1, 2))
    pairs = set()
    for k in range(size):
        white = np.einsum("cij,kcj->kci", roots[k], (means - means[k]).reshape(size, -1, width))
        nearest = np.square(white).sum((1, 2)).argsort()[: _NEIGHBOURS + 1].tolist()
        pairs |= {(min(k, j), max(k, j)) for j in nearest if j != k}

    few = rows[:, : _MERGE_CELLS // size]
    memberships = plain_scorer(fit.parameters, engine).score(few.copy(), True)[MEMBERSHIP:]
    merges = []
    for pair in map(list, sorted(pairs)):
        log_weight = np.logaddexp(*log_weights[pair])
        shares = np.exp(log_weights[pair] - log_weight)
        gap = (means[pair[0]] - means[pair[1]]).reshape(-1, width)
        blocks = (
            np.einsum("k,kcij->cij", shares, covariances[pair])
            + shares.prod() * gap[:, :, None] * gap[:, None, :]
        )
        if model.family.tied_across_features:
            blocks[:] = blocks.mean()
        root = factor_roots(blocks)
        per_row = (
            np.log(diagonals(root)).sum() - shares @ half_log_precision[pair] - xlogy(shares, shares).sum()
        )
        entropy = merged_entropy(*memberships[pair]) * rows.shape[1] / few.shape[1]
        root = root[: fit.parameters.roots.shape[2]]
        merged = Parameters(np.array([[log_weight]]), (shares @ means[pair])[None, None], root[None, None])
        merges.append(Repair(fit.counts[pair].sum() * per_row - entropy, tuple(pair), merged))
    return sorted(merges, key=lambda merge: -merge.gain)


def disjoint(repairs: list[Repair], count: int) -> list[Repair]:
    """The first `count` that share no component."""
    chosen: list[Repair] = []
    used: set[int] = set()
    for repair in repairs:
        if len(chosen) < count and used.isdisjoint(repair.removes):
            chosen.append(repair)
            used.update(repair.removes)
    return chosen
