"""Posterior predictive checks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.api.posterior import Posterior, check_not_reduced, check_posterior
from fastgmm.core.arrays import Array
from fastgmm.data.measurement import draw_errors
from fastgmm.data.observations import Observations, check_row_counts
from fastgmm.data.scratch import spool
from fastgmm.data.table import ArrayTable
from fastgmm.data.transform import Transform, transformed
from fastgmm.errors import as_generator, check_count
from fastgmm.model.prediction import draw_labels, simulate_given
from fastgmm.posterior.predictor import weighed

_COUNTED_ROWS = 1_000_000
_CHUNK_CELLS = 1 << 19


@dataclass(frozen=True)
class Check:
    """What `ppc` returns.

    Attributes
    ----------
    replicated : ndarray of shape (n_samples, ...)
        The statistic of each simulated data set.
    observed : float or ndarray
        The statistic of the real one.
    """

    replicated: Array
    observed: Any

    @property
    def p_value(self) -> Any:
        """The share of replicates at or above the observed value."""
        return (self.replicated >= self.observed).mean(axis=0)

    def __repr__(self) -> str:
        return (
            f"<Check of {len(self.replicated)} replicates: observed {self.observed}, p_value {self.p_value}>"
        )


def ppc(
    posterior: Posterior,
    X: Any,
    statistic: Callable[[Array], Any],
    n_samples: int = 100,
    rng: Any = None,
    *,
    counts: Any = None,
    by: Any = None,
    batch: Any = None,
    errors: Any = None,
    max_rows: int | None = None,
) -> Check:
    """A posterior predictive check: compare a statistic of X with that of data sets simulated from the fit.

    One data set exists at a time, in a scratch file if it is large.

    Parameters
    ----------
    posterior : Posterior
        The fit.
    X : array-like, table or path, shape (n_rows, n_features)
        Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by name.
    statistic : callable
        It gets an array shaped like X, in its units and with NaN in the same cells. It returns a number or an
        array.
    n_samples : int, default 100
        How many data sets to simulate.
    rng : int, numpy.random.Generator or None, default None
        A seed makes the result repeatable.
    counts : array-like of shape (n_rows,), optional
        How often each row occurs. The statistic then gets the repeated rows, or a million picked from them.
    by : array-like of shape (n_rows,) or str, optional
        Each row's sample, or its column. Rows then get their sample's weights, as fitted or, for a new
        sample, as its rows here show. By default it is the fit's column, if X has it. If not, or with
        False, they get the weights of all samples together.
    batch : array-like of shape (n_rows,), str, mapping or bool, optional
        After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column, or
        that of the row's sample. A new one is matched by its rows here. With False, rows are left as they
        are.
    errors : array-like or list of str, optional
        The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
        has them. If not, or with False, the rows are taken as exact.
    max_rows : int, optional
        Check a random sample of at most this many rows.

    Returns
    -------
    Check
        It has `replicated`, `observed` and `p_value`.

    Examples
    --------
    >>> import fastgmm, numpy
    >>> X, _ = fastgmm.datasets.toy(500, rng=0)
    >>> check = fastgmm.ppc(fastgmm.sample(X, 2, rng=0), X, numpy.std, rng=0)
    >>> bool(0.05 < check.p_value < 0.95)
    True
    """
    if not callable(statistic):
        raise TypeError(f"statistic must be a function of an array, not {type(statistic).__name__}")
    encoding = check_posterior(posterior).run.encoding
    check_not_reduced(posterior, "ppc")
    rng = as_generator(rng)
    n_samples = check_count("n_samples", n_samples)
    # The statistic sees the user's own units, with NaN for a number that stands for a missing cell.
    predictor = posterior.predictor
    cells = predictor.cells(X, by, errors, batch)
    table = transformed(cells, Transform(missing=encoding.transform.missing))
    fitted = predictor.table(cells)
    details = fitted.details_of(slice(None))
    if counts is not None or max_rows is not None:
        size = _COUNTED_ROWS if max_rows is None else check_count("max_rows", max_rows)
        picked, places = Observations(table, check_row_counts(counts, table.n_rows)).sample_and_places(
            size, rng
        )
        table = ArrayTable(picked.T)
        details = details.at(places)
    levels = details.levels
    rows = spool((table.n_rows, table.n_features), np.float64)
    gaps = []
    for place, values in table.chunks():
        rows[place] = values.T
        if (missing := np.isnan(values.T)).any():
            gaps.append((place, np.packbits(missing)))
    flat = table.n_features == 1 and not hasattr(X, "columns") and np.ndim(X) == 1

    def measure() -> Array:
        value = np.array(statistic(rows[:, 0] if flat else rows), np.float64)
        if np.isnan(value).any():
            raise ValueError(
                "statistic returned NaN" + ("; X has missing cells, which it must skip" if gaps else "")
            )
        return value

    observed = measure()[()]
    replicated = []
    some = predictor.shuffled_draws(n_samples, rng, cells)
    level_weights = some.weights[..., None] if levels is None else predictor.level_weights(some, fitted)
    step = max(1, _CHUNK_CELLS // max(table.n_features, some.weights.shape[1]))
    for draw, weights in enumerate(level_weights):
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            if levels is None:
                labels = rng.choice(len(weights), len(part), p=weights[:, 0])
            else:
                labels = draw_labels(weights[:, levels[start : start + step]], rng)
            simulated = simulate_given(
                predictor.component_type, weighed(encoding, some.at(draw)), some.at(draw).values, labels, rng
            )
            if details.errors is not None:
                simulated += (
                    draw_errors(details.errors[:, start : start + step], table.n_features, rng)
                    * (labels >= 0)[:, None]
                )
            part[:] = predictor.as_recorded(simulated, rng)
        for place, packed in gaps:
            chunk = rows[place]
            chunk[np.unpackbits(packed, count=chunk.size).view(bool).reshape(chunk.shape)] = np.nan
        replicated.append(measure())
    return Check(np.array(replicated), observed)
