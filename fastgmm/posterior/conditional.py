"""One column's predictive distribution, given each row's other cells."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, expit, ndtr, ndtri, softmax, stdtr, stdtrit

from fastgmm.core.arrays import Array
from fastgmm.data.batches import shift_of
from fastgmm.data.measurement import as_matrices
from fastgmm.data.rows import Details
from fastgmm.data.stretches import Stretches
from fastgmm.data.table import Table
from fastgmm.data.transform import apply_transform, of_column, untransformed
from fastgmm.errors import as_generator, check_count
from fastgmm.kernels.dense import product
from fastgmm.kernels.tasks import side_by_side
from fastgmm.likelihood.scorer import Scorer
from fastgmm.model.family import each_block
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.predictor import Predictor

_CELLS_PER_ENTRY = 0.04  # For `Table.chunks`: a chunk then has about a million entries.
_WAVE_CHUNKS = 8  # They are worked on side by side.
_NEGLIGIBLE = 1e-5  # Beside a row's heaviest entry. Lighter ones do not move its quantiles.
_TOLERANCE = 1e-4  # As a share of the probability beyond a quantile.
_MOST_STEPS = 200


def _log_kernel(z: Array, degrees: Array | None) -> Array:
    if degrees is None:
        return -(z * z + np.log(2 * np.pi)) / 2
    return -(degrees + 1) / 2 * np.log1p(z * z / degrees) - np.log(degrees) / 2 - betaln(degrees / 2, 0.5)


class _Mixtures(NamedTuple):
    """For each row, a mixture in one dimension. It has an entry for each component of each draw."""

    weights: Array  # (rows, entries)
    shares: Array  # The same without the background, and with every draw counting alike.
    centres: Array
    scales: Array
    degrees: Array | None  # (rows,), for Student-t entries.
    # The background's part, which is uniform.
    outlier_weights: Array  # (rows,)
    background_stretches: Stretches

    def mean(self) -> Array:
        """Of the components alone. The middle of the background's range says nothing of a row."""
        return np.einsum("ne,ne->n", self.shares, self.centres)

    def _background_density(self, values: Array) -> Array:
        return (
            self.outlier_weights * self.background_stretches.hold(values) / self.background_stretches.length
        )

    def log_prob(self, values: Array) -> Array:
        degrees = None if self.degrees is None else self.degrees[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.log(self.weights / self.scales) + _log_kernel(
                (values[:, None] - self.centres) / self.scales, degrees
            )
            top = logs.max(axis=1)
            near = top + np.log(np.exp(logs - top[:, None]).sum(axis=1))
            return np.logaddexp(near, np.log(self._background_density(values)))

    def quantile(self, q: float) -> Array:
        """By Newton's method, within a bracket that is halved whenever a step would leave it."""
        rows, entries = np.nonzero(self.weights > _NEGLIGIBLE * self.weights.max(axis=1, keepdims=True))
        weights, centres, scales = (part[rows, entries] for part in (self.weights, self.centres, self.scales))
        count = len(self.weights)
        firsts = rows.searchsorted(np.arange(count))
        # A mixture's quantile lies among those of its entries.
        own = centres + scales * (ndtri(q) if self.degrees is None else stdtrit(self.degrees, q)[rows])
        background = self.background_stretches.quantile(q)
        below = np.minimum(
            np.minimum.reduceat(own, firsts), np.where(self.outlier_weights > 0, background, np.inf)
        )
        above = np.maximum(
            np.maximum.reduceat(own, firsts), np.where(self.outlier_weights > 0, background, -np.inf)
        )
        total = np.bincount(rows, weights) + self.outlier_weights
        target = q * total
        guess = (np.bincount(rows, weights * own) + self.outlier_weights * background) / total
        is_open = np.ones(count, bool)
        for _ in range(_MOST_STEPS):
            z = (guess[rows] - centres) / scales
            degrees = None if self.degrees is None else self.degrees[rows]
            excess = np.bincount(rows, weights * (ndtr(z) if degrees is None else stdtr(degrees, z)), count)
            excess += self.outlier_weights * self.background_stretches.cdf(guess) - target
            density = np.bincount(rows, weights * np.exp(_log_kernel(z, degrees)) / scales, count)
            density += self._background_density(guess)
            is_open &= np.abs(excess) > _TOLERANCE * min(q, 1 - q)
            if not is_open.any():
                break
            below = np.where(excess < 0, guess, below)
            above = np.where(excess > 0, guess, above)
            with np.errstate(all="ignore"):
                step = guess - excess / density
            step = np.where((below < step) & (step < above), step, (below + above) / 2)
            guess = np.where(is_open, step, guess)
            rows, weights, centres, scales = (
                part[is_open[rows]] for part in (rows, weights, centres, scales)
            )
        return guess

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Shaped (count, rows)."""
        rows = np.arange(len(self.weights))
        # Adding its number to each row's running sum lets one search serve all the rows.
        running = np.column_stack([self.weights, self.outlier_weights]).cumsum(axis=1)
        running = running / running[:, -1:] + rows[:, None]
        picks = running.ravel().searchsorted(rows + rng.random((count, len(rows))), side="right")
        picks = np.minimum(picks - rows * running.shape[1], running.shape[1] - 1)
        noise = (
            rng.standard_normal(picks.shape)
            if self.degrees is None
            else rng.standard_t(self.degrees, picks.shape)
        )
        is_outlier = picks == self.weights.shape[1]
        index = rows, picks - is_outlier
        return np.where(
            is_outlier,
            self.background_stretches.quantile(rng.random(picks.shape)),
            self.centres[index] + self.scales[index] * noise,
        )


def _regress(means: Array, matrices: Array, column: int, seen: Array, points: Array) -> tuple[Array, Array]:
    """Each entry's conditional mean for each row, and its variance.

    `points` are feature-major, and all have the features `seen`.
    """
    shared = matrices[:, seen, column]
    slopes = np.linalg.solve(matrices[:, seen][:, :, seen], shared[..., None])[..., 0]
    origin = means[0, seen]  # Values may lie far from 0, where their products would lose digits.
    intercepts = means[:, column] - ((means[:, seen] - origin) * slopes).sum(axis=1)
    centres = intercepts + product(points[seen].T - origin, slopes.T)
    return centres, matrices[:, column, column] - (slopes * shared).sum(axis=1)


def _regress_each(
    means: Array, matrices: Array, column: int, seen: Array, points: Array, errors: Array | None
) -> tuple[Array, Array, Array]:
    """The same where each row has its own variances, and the squared distances. All are (rows, entries)."""
    given = matrices[:, seen][:, :, seen]
    shared = matrices[:, seen, column]
    offsets = points[seen].T - means[:, None, seen]  # (entries, rows, seen)
    if errors is None:
        whitening = np.linalg.inv(np.linalg.cholesky(given)).swapaxes(1, 2)
        white, slopes = offsets @ whitening, shared[:, None] @ whitening
    else:
        factors = np.linalg.cholesky(given[:, None] + as_matrices(errors, len(points))[:, seen][:, :, seen])
        sides = np.stack(np.broadcast_arrays(offsets, shared[:, None]), axis=3)
        white, slopes = np.moveaxis(np.linalg.solve(factors, sides), 3, 0)
    dot = functools.partial(np.einsum, "enj,enj->ne")
    return (
        means[:, column] + dot(white, slopes),
        matrices[:, column, column] - dot(slopes, slopes),
        dot(white, white),
    )


def _alike(is_seen: Array) -> list[Array]:
    """The places of each set of rows that have the same cells."""
    order = np.lexsort(np.packbits(is_seen, axis=0))
    return np.split(order, 1 + np.flatnonzero(np.diff(is_seen[:, order]).any(axis=0)))


@dataclass(frozen=True)
class _Model:
    """A batch of draws, and the column that they are to predict."""

    predictor: Predictor
    draws: Draws
    scorers: list[Scorer]  # One for each draw.
    column: int

    @functools.cached_property
    def _is_constant(self) -> bool:
        """Such a column was left out of the fit. Its variance only gives it a density."""
        means = self.predictor.aligned.means[..., self.column]
        return self.predictor.run.floor[self.column] == 0 and means.size > 1 and np.ptp(means) == 0

    def _weights(self, values: Array, details: Details) -> tuple[Array, Array, Array]:
        """Each entry's weight among the components, and its share; and the background's weight."""
        parts = [scorer.score_apart(values.copy(), details, memberships=True) for scorer in self.scorers]
        log_densities = np.array([scores.log_density for scores, _ in parts])
        _, background_scores = parts[0]
        memberships = np.array([scores.memberships.T for scores, _ in parts]).swapaxes(0, 1)
        weights = softmax(log_densities, axis=0).T[..., None] * memberships
        log_mean_density = np.logaddexp.reduce(log_densities, axis=0) - np.log(len(parts))
        return (
            weights.reshape(len(weights), -1),
            memberships.reshape(len(weights), -1) / len(parts),
            expit(background_scores - log_mean_density),
        )

    def mixtures(self, values: Array, details: Details) -> _Mixtures:
        """For feature-major values whose column is NaN."""
        encoding = self.predictor.encoding
        weights, shares, outlier_weights = self._weights(values, details)
        _, components, features = self.draws.means.shape
        blocks = each_block(self.draws.blocks, components)
        matrices = blocks[:, :, 0] if blocks.shape[-1] > 1 else blocks[..., 0] * np.eye(features)
        entries = self.draws.means.reshape(-1, features), matrices.reshape(-1, features, features)

        determined, noise = encoding.determined(values, self.column)
        points = encoding.spread(values).values
        is_seen = ~np.isnan(points)
        tails = self.predictor.component_type.tails
        degrees = None if tails is None else tails + is_seen.sum(axis=0)
        centres, variances = np.empty((2, *shares.shape))
        for rows in _alike(is_seen):
            arguments = *entries, self.column, is_seen[:, rows[0]], points[:, rows]
            if tails is None and details.errors is None:
                centres[rows], variances[rows] = _regress(*arguments)
                continue
            centres[rows], variances[rows], distances = _regress_each(*arguments, details.at(rows).errors)
            if tails is not None and degrees is not None:
                variances[rows] *= (tails + distances) / degrees[rows, None]
        is_determined = ~np.isnan(determined)
        centres[is_determined] = determined[is_determined, None]
        variances[is_determined] = noise**2
        if self._is_constant:
            variances[:] = 0

        background_stretches = Stretches.whole(0.0, 1.0)
        background = encoding.background
        if background is not None and background.is_bounded(self.column):
            background_stretches = background.stretches(self.column)
            outlier_weights[is_determined] = 0
        else:
            outlier_weights[:] = 0
        weights *= np.maximum(1 - outlier_weights, 1e-300)[:, None]  # Some entry must have weight.
        return _Mixtures(
            weights,
            shares,
            centres,
            np.sqrt(np.maximum(variances, 1e-300)),
            degrees,
            outlier_weights,
            background_stretches,
        )


class Conditional:
    """The distribution of one column given the others, for each row. `Posterior.conditional` returns one.

    It averages over the posterior. Values are in your own units. Each method reads the rows again.

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(5000, rng=0)
    >>> second = fastgmm.sample(X, 2, rng=0).conditional([[-1.0], [1.0]], 1)
    >>> second.mean().round(1).tolist()
    [-1.0, 1.0]
    """

    def __init__(self, predictor: Predictor, table: Table, column: int, draws: int) -> None:
        source = predictor.whole if table.levels is None else predictor.aligned
        some = source.spread_evenly(check_count("draws", draws))
        self._model = _Model(predictor, some, list(predictor.scorers_of_each(some, table)), column)
        self._table = table
        shift = shift_of(table)
        self._shift = shift and shift.of_column(column)
        self._encoding = predictor.encoding
        self._transform = of_column(predictor.encoding.transform, self._model.column)

    def _joined(self, function: Callable[[slice, _Mixtures], ArrayLike]) -> Array:
        """Join, along their last axis, a function's results for each chunk of rows."""

        def of_chunk(chunk: tuple[slice, Array]) -> ArrayLike:
            rows, values = chunk
            return function(rows, self._model.mixtures(values, self._table.details_of(rows)))

        cells = self._model.draws.weights.size * self._table.n_features * _CELLS_PER_ENTRY
        chunks = self._table.chunks(int(cells))
        parts = []
        while wave := list(itertools.islice(chunks, _WAVE_CHUNKS)):
            parts += side_by_side(of_chunk, self._model.predictor.backend.threads, wave)
        return np.concatenate(parts, axis=-1)

    def _in_users_units(self, function: Callable[[slice, _Mixtures], ArrayLike]) -> Array:
        values = self._joined(function)
        if self._encoding.ties is not None:
            self._encoding.ties.columns[self._model.column].clip(values)
        cells = untransformed(values, self._transform)
        if self._shift is None:
            return cells
        return self._shift.undone.apply(np.atleast_2d(cells), slice(None)).reshape(cells.shape)

    def mean(self) -> Array:
        """Each row's mean, shaped (n_rows,), as `Posterior.impute` gives it.

        It is that of the components, held within the column's limits. With a transform, it is taken of the
        result, and then undone.
        """
        return self._in_users_units(lambda _, mixtures: mixtures.mean())

    def quantile(self, q: ArrayLike) -> Array:
        """Each row's quantiles.

        Parameters
        ----------
        q : float or sequence of float
            Above 0 and below 1.

        Returns
        -------
        ndarray of shape (n_rows,), or (len(q), n_rows)
        """
        shares = np.asarray(q, np.float64)
        if not ((shares > 0) & (shares < 1)).all():
            raise ValueError(f"q must lie above 0 and below 1, not {q!r:.40}")
        found = self._in_users_units(lambda _, mixtures: list(map(mixtures.quantile, shares.ravel())))
        return found.reshape(*shares.shape, -1)

    def log_prob(self, values: ArrayLike) -> Array:
        """The log density of a value for each row, in the units that the transform gives.

        Parameters
        ----------
        values : float or array-like of shape (n_rows,)

        Returns
        -------
        ndarray of shape (n_rows,)
            NaN where the value is missing.
        """
        values = np.asarray(values, np.float64)
        if values.shape not in ((), (self._table.n_rows,)):
            raise ValueError(f"values must be one number, or one for each of the {self._table.n_rows} rows")
        cells = np.full((1, self._table.n_rows), values)
        cells = cells if self._shift is None else self._shift.apply(cells, slice(None))
        (fitted,) = apply_transform(self._transform, cells)
        return self._joined(lambda rows, mixtures: mixtures.log_prob(fitted[rows]))

    def sample(self, n: int, rng: Any = None) -> Array:
        """Draw values for each row.

        Parameters
        ----------
        n : int
            How many.
        rng : int, numpy.random.Generator or None, default None
            A seed makes the result repeatable.

        Returns
        -------
        ndarray of shape (n, n_rows)
        """
        count = check_count("n", n)
        seed = int(as_generator(rng).integers(2**63))
        return self._in_users_units(
            lambda rows, mixtures: mixtures.sample(count, np.random.default_rng([seed, rows.start]))
        )
