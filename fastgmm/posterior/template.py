"""A small Gaussian mixture that all batches share, and the EM that finds each batch's offsets under it.

Each batch has weights of its own, so that other proportions are not taken for a shift. Values here are
feature-major, and in the units that the transform gives.
"""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastgmm.advice import listed
from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.core.terms import PLAIN_TERMS
from fastgmm.data.batches import Correction, Shift
from fastgmm.data.levels import Level
from fastgmm.data.rows import Details, Rows
from fastgmm.data.strata import sample_groups
from fastgmm.data.table import LARGEST_VALUE, Table
from fastgmm.data.transform import Transform, apply_transform, transformed
from fastgmm.errors import DataWarning
from fastgmm.kernels.blas import one_blas_thread
from fastgmm.kernels.linalg import precision_cholesky_of
from fastgmm.passes.cpu.backend import CpuBackend

MOST_BATCHES = 1000
FEWEST_ROWS = 10  # Of a batch. With fewer, its offsets would take out its rows' own differences.
_MOST_IN_SMALL_BATCHES = 0.01  # Of the rows.
_SAMPLE_CELLS = 1 << 22
_TAIL = 0.005  # A cell is a stray if it lies further beyond this quantile than that does from its mirror.
_MOST_STEPS = 30
_TOLERANCE = 0.1  # EM ends when no offset moves by this many of its standard errors.
# A batch is matched by so many rows, from starts at which each of a few of them is a component's centre.
_MATCHED_ROWS = 150
_ANCHORS = 2
_MATCHING_STEPS = 8
# In log density for each row and sd. It settles which of two like clusters is meant.
_PRICE_OF_A_SHIFT = 0.025


class BatchRows(NamedTuple):
    """A sample of each batch's rows, in order of batch, and at random within it."""

    values: Array  # NaN where a cell is missing, or a stray.
    has_say: Array  # In its batch's offset. None has if all the batch's cells lie on limits, as a flag's do.
    codes: Array
    limits: Array  # A line of floors, and one of ceilings.

    @classmethod
    def of(
        cls, table: Table, codes: Array, counts: Array | None, transform: Transform, limits: Array
    ) -> "BatchRows":
        """`limits` are in the user's units. A row whose count is 0 is left out."""
        places, _ = sample_groups(codes, counts, _SAMPLE_CELLS // table.n_features)
        distinct, copies = np.unique(places, return_inverse=True)
        values = transformed(table, transform).read(distinct)
        order = np.random.default_rng(0).permutation(len(places))
        order = order[np.isfinite(values).sum(axis=0)[copies[order]] > 0]
        order = order[codes[places[order]].argsort(kind="stable")]
        values = np.ascontiguousarray(values[:, copies[order]])
        for column in values:
            seen = column[~np.isnan(column)]
            low, high = np.quantile(seen, [_TAIL, 1 - _TAIL]) if len(seen) else (0, 0)
            if high > low:
                column[(column < 2 * low - high) | (column > 2 * high - low)] = np.nan
        ends = apply_transform(transform, np.where(np.abs(limits) < LARGEST_VALUE, limits, np.nan).T.copy()).T
        ends = np.where(np.isnan(ends), [[-np.inf], [np.inf]], ends)
        rows = cls(values, ~np.isnan(values), codes[places[order]], ends)
        is_free = (ends[0, :, None] < values) & (values < ends[1, :, None])
        # A batch may have no rows, which `check_batches` refuses.
        has_free = np.array([np.bincount(rows.codes, line) > 0 for line in is_free])
        return rows._replace(has_say=rows.has_say & has_free[:, rows.codes])

    @property
    def firsts(self) -> Array:
        """Where each batch's rows begin."""
        return np.flatnonzero(np.diff(self.codes, prepend=-1))

    @property
    def sizes(self) -> Array:
        return np.bincount(self.codes)

    def totals(self, lines: Array) -> Array:
        """Over each batch's rows, which are the last axis."""
        return np.add.reduceat(lines, self.firsts, axis=-1)

    def at(self, places: Array, codes: Array | None = None) -> "BatchRows":
        codes = self.codes[places] if codes is None else codes
        return BatchRows(self.values[:, places], self.has_say[:, places], codes, self.limits)

    def first_places(self, each: int) -> Array:
        """Those of at most so many rows of each batch."""
        return np.flatnonzero(np.arange(len(self.codes)) - self.firsts[self.codes] < each)

    def centring(self, centre: Array) -> Array:
        """The offsets, shaped (column, batch), that put each batch's mean there."""
        sums = self.totals(np.where(self.has_say, self.values - centre[:, None], 0))
        return np.asarray(sums / np.maximum(self.totals(self.has_say), 1))

    def less(self, offsets: Array) -> Array:
        """The values less these offsets, within the limits, so that all batches pile up alike."""
        return np.asarray((self.values - offsets[:, self.codes]).clip(*self.limits[..., None]))

    def residuals(self, offsets: Array, centre: Array) -> Array:
        """The same, less a centre; and 0 where a cell has no say."""
        return np.where(self.has_say, self.less(offsets) - centre[:, None], 0)


def check_batches(names: Sequence[Level], rows: BatchRows) -> None:
    """A few small batches mislead only about their own rows, so they do not stop a study."""
    sizes = np.bincount(rows.codes, minlength=len(names))
    is_small = sizes < FEWEST_ROWS
    if not is_small.any():
        return
    small = listed(f"{names[place]!r} has {sizes[place]}" for place in np.flatnonzero(is_small).tolist())
    cause = f"a batch needs {FEWEST_ROWS} rows to show its offsets, but {small}"
    advice = "join such a batch to another, or leave its rows out"
    if not sizes.all() or sizes[is_small].sum() > _MOST_IN_SMALL_BATCHES * sizes.sum():
        raise ValueError(f"{cause}; {advice}")
    warnings.warn(DataWarning(f"{cause}, so those rows may get wrong labels; {advice}"), stacklevel=4)


def check_few_batches(count: int) -> None:
    if count > MOST_BATCHES:
        raise ValueError(
            f"there are {count:,} batches, but the limit is {MOST_BATCHES:,}; check that they are not rows"
        )


class Alignment(NamedTuple):
    """The state of EM."""

    offsets: Array  # (column, batch)
    weights: Array  # (K, batch)
    shares: Array  # (K, rows)
    log_densities: Array  # Of each row.


class Template(NamedTuple):
    # A row's scores are axes @ (row - origin).
    origin: Array
    axes: Array
    # The mixture, on those.
    weights: Array
    means: Array
    covariances: Array
    # Of each component in each column, shaped (K, column).
    centres: Array
    variances: Array

    def to_fields(self) -> dict[str, Any]:
        return {name: array.tolist() for name, array in self._asdict().items()}

    @classmethod
    def of_fields(cls, fields: dict[str, Any]) -> "Template":
        return cls(**{name: np.array(each) for name, each in fields.items()})

    def scores(self, values: Array, shares: Array) -> Array:
        """A gap holds the mean of its row's components."""
        gaps = np.isnan(values)
        filled = np.where(gaps, self.centres.T @ shares, values) if gaps.any() else values
        return np.asarray(self.axes @ (filled - self.origin[:, None]))

    def start(self, rows: BatchRows, offsets: Array) -> Alignment:
        """Before the rows have been shared among the components."""
        weights = self.weights[:, None].repeat(offsets.shape[1], axis=1)
        return Alignment(offsets, weights, weights[:, rows.codes], np.zeros(len(rows.codes)))

    def shared(self, rows: BatchRows, state: Alignment, threads: int | None) -> Alignment:
        """With the rows shared anew among the components, and the weights that that gives."""
        cholesky = precision_cholesky_of(self.covariances)[None, :, None]
        tilts = np.log(state.weights / self.weights[:, None])[None]
        mixture = Parameters(np.log(self.weights)[None], self.means[None], cholesky, False, tilts).copy()
        scores = self.scores(rows.less(state.offsets), state.shares)
        scored = Rows(scores, scores[:0], Details(rows.codes.astype(np.int32)))
        found = CpuBackend(threads).scorer(mixture, PLAIN_TERMS, "float32").score(scored, memberships=True)
        weights = (rows.totals(found.memberships) + self.weights[:, None]) / (rows.sizes + 1)
        return Alignment(state.offsets, weights, found.memberships, found.log_density)

    def moved(self, rows: BatchRows, state: Alignment) -> tuple[Alignment, float]:
        """With each batch's offsets at its mean residual; and the greatest move, in standard errors."""
        precisions = (1 / self.variances).T @ state.shares * rows.has_say
        pulls = ((self.centres - self.origin) / self.variances).T @ state.shares * rows.has_say
        residuals = rows.residuals(state.offsets, self.origin)
        information = rows.totals(precisions)
        moves = rows.totals(precisions * residuals - pulls) / (information + 1e-300)
        return state._replace(offsets=state.offsets + moves), float(
            np.abs(moves * np.sqrt(information)).max()
        )

    def aligned(
        self, rows: BatchRows, offsets: Array, threads: int | None, steps: int = _MOST_STEPS
    ) -> Alignment:
        """By EM from these offsets, in which it stays as it is."""
        state = self.start(rows, offsets)
        for _ in range(steps):
            state, move = self.moved(rows, self.shared(rows, state, threads))
            if move < _TOLERANCE:
                break
        return state

    def lengths(self, offsets: Array) -> Array:
        """Of each batch's, in sds of a component."""
        pooled = np.tensordot(self.weights, self.covariances, 1)
        return np.asarray(np.linalg.norm(precision_cholesky_of(pooled) @ self.axes @ offsets, axis=0))

    def match(self, rows: BatchRows, threads: int | None) -> Array:
        """Rough offsets for batches that may lie anywhere: the best of many starts for each."""
        centre = self.weights @ self.centres
        centred = rows.centring(centre)
        few = rows.at(rows.first_places(_MATCHED_ROWS))
        offsets = []
        for batch, (first, size) in enumerate(zip(few.firsts, few.sizes, strict=True)):
            anchors = slice(first, first + _ANCHORS)
            gaps = np.where(
                few.has_say[:, anchors, None], few.values[:, anchors, None] - self.centres.T[:, None], 0
            )
            starts = np.column_stack(
                [np.zeros(len(centre)), centred[:, batch], gaps.reshape(len(centre), -1)]
            )
            # Each start is a batch of its own, with a copy of the rows.
            codes, places = np.divmod(np.arange(starts.shape[1] * size), size)
            copies = few.at(first + places, codes)
            state = self.aligned(copies, starts, threads, _MATCHING_STEPS)
            merits = copies.totals(state.log_densities) / size - _PRICE_OF_A_SHIFT * self.lengths(
                state.offsets
            )
            offsets.append(state.offsets[:, merits.argmax()])
        return np.transpose(offsets)


def shift_for(correction: Correction, table: Table, threads: int | None) -> Shift:
    """For a table of the user's cells. New batches are matched by their rows there, which takes a read."""
    batches = correction.batches_of(table)
    places = batches.places_among(correction.batches)
    offsets = np.array(correction.offsets)[:, places]
    is_new = places < 0
    if is_new.any():
        check_few_batches(is_new.sum())
        codes = np.maximum(is_new.cumsum() - 1, 0)[batches.codes]
        counts = None if is_new.all() else is_new[batches.codes].astype(np.float64)
        rows = BatchRows.of(table, codes, counts, correction.transform, np.array(correction.limits))
        check_batches([batches.values[place] for place in np.flatnonzero(is_new)], rows)
        template = Template.of_fields(correction.template)
        with one_blas_thread():
            offsets[:, is_new] = template.aligned(rows, template.match(rows, threads), threads).offsets
    return correction.shift(offsets, batches)
