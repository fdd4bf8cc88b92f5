"""Scores of a fit, as means over rows with standard errors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastgmm.api.posterior import Posterior, check_posterior
from fastgmm.core.arrays import Array
from fastgmm.data.observations import check_row_counts
from fastgmm.data.rows import Details
from fastgmm.data.table import Table, WithDetails
from fastgmm.errors import check_choice, check_count
from fastgmm.posterior.predictor import PREDICTION_DRAWS
from fastgmm.posterior.summary import format_table

Metric = str | Callable[[Array, Array], Any]
_ERRORS = {"mean_squared_error": np.square, "mean_absolute_error": np.abs}
_ALIASES = {"log_likelihood": "log_density", "mse": "mean_squared_error", "mae": "mean_absolute_error"}
_WAIC_DRAWS = 200


class Score(float):
    """A mean over rows, which is a float with more to it.

    Attributes
    ----------
    standard_error : float
        Of the mean, from the spread over rows.
    rows : float
        How many rows it is a mean of, with counts.
    """

    standard_error: float
    rows: float

    @property
    def total(self) -> float:
        """The sum over rows."""
        return self * self.rows

    def __repr__(self) -> str:
        return f"{float(self):.6g} +- {self.standard_error:.2g}"


class _RunningMean:
    def __init__(self) -> None:
        self._rows = 0.0
        self._mean = 0.0
        self._squares = 0.0  # About the mean.

    def add(self, values: Array, counts: Array) -> None:
        """Values with no axes are one mean for the whole chunk, whose spread is unknown."""
        rows = counts.sum()
        mean = (values * counts).sum() / rows
        squares = (np.square(values - mean) * counts).sum() if values.ndim else np.nan
        shift = mean - self._mean
        self._rows += rows
        self._mean += shift * rows / self._rows
        self._squares += squares + shift**2 * rows * (1 - rows / self._rows)

    def score(self) -> Score:
        if not self._rows:
            raise ValueError("X has nothing observed: every cell is missing")
        score = Score(self._mean)
        variance = self._squares / (self._rows - 1) if self._rows > 1 else np.nan
        score.standard_error = float(np.sqrt(variance / self._rows))
        score.rows = float(self._rows)
        return score


def _checked(metric: Metric) -> Metric:
    if callable(metric):
        return metric
    name = check_choice("metric", metric, ["log_density", "waic", *_ERRORS, *_ALIASES])
    return _ALIASES.get(name, name)


def _measure(posterior: Posterior, metric: Metric, draws: int | None, table: Table) -> WithDetails:
    """From the table's feature-major values to the metric of each row."""
    default = _WAIC_DRAWS if metric == "waic" else PREDICTION_DRAWS
    draws = default if draws is None else check_count("draws", draws, 2)
    predictor = posterior.predictor
    densities = metric in ("log_density", "waic")
    scorer = (predictor.density_scorer if densities else predictor.membership_scorer)(draws, table)
    means = posterior.means.mean()

    def measure(values: Array, details: Details) -> Array:
        scores = scorer.score(values.copy(), details, memberships=not densities)
        if metric == "waic":
            return scores.log_density - scores.log_density_variance
        if metric == "log_density":
            return scores.log_density
        fitted = scores.memberships.T @ means
        if isinstance(metric, str):
            return np.nanmean(_ERRORS[metric](values.T - fitted), axis=1)
        found = np.asarray(metric(values.T, fitted), np.float64)
        if found.shape not in ((), values.shape[1:]):
            raise ValueError(f"metric must return one number, or one for each row, not shape {found.shape}")
        return found

    return measure


def _measured(
    posteriors: Sequence[Posterior],
    X: Any,
    metric: Metric,
    counts: Any,
    by: Any,
    errors: Any,
    batch: Any,
    draws: int | None,
) -> Iterator[tuple[list[Array], Array]]:
    """For each chunk, every posterior's values and the rows' counts. Rows that say nothing are left out."""
    first, *_ = map(check_posterior, posteriors)
    if any((other.columns, other.n_features) != (first.columns, first.n_features) for other in posteriors):
        raise ValueError("only fits to the same columns, in the same order, can be compared")
    if any(other.transform != first.transform for other in posteriors):
        raise ValueError(
            "only fits with the same transform can be compared: their scores are in different units"
        )
    if any(other.run.encoding.projection != first.run.encoding.projection for other in posteriors):
        raise ValueError("only fits to the same reduced columns can be compared")
    if batch is not False and any(other.run.correction != first.run.correction for other in posteriors):
        raise ValueError(
            "only fits that took out the same offsets can be compared; fit each to one's corrected rows"
        )
    if len({len(other.run.encoding.piled) > 0 for other in posteriors}) > 1:
        raise ValueError(
            "a fit that spreads piled-up values cannot be compared with one that does not; see ties"
        )
    table = first.predictor.table(X, by, errors, batch)
    measures = [_measure(posterior, metric, draws, table) for posterior in posteriors]
    counts = check_row_counts(counts, table.n_rows)
    for rows, values in table.chunks(max(posterior.whole.weights.shape[2] for posterior in posteriors)):
        row_counts = np.where(np.isnan(values).all(axis=0), 0.0, 1.0 if counts is None else counts[rows])
        if row_counts.any():
            details = table.details_of(rows).at(row_counts > 0)
            found = [measure(values[:, row_counts > 0], details) for measure in measures]
            if counts is not None and not found[0].ndim:
                raise ValueError("with counts, metric must return one number for each row")
            yield found, row_counts[row_counts > 0]


def evaluate(
    posterior: Posterior,
    X: Any,
    metric: Metric = "log_density",
    *,
    counts: Any = None,
    by: Any = None,
    batch: Any = None,
    errors: Any = None,
    draws: int | None = None,
) -> Score:
    """Score a fit, as the mean of a metric over rows.

    Parameters
    ----------
    posterior : Posterior
        The fit.
    X : array-like, table or path, shape (n_rows, n_features)
        Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by name.
    metric : {"log_density", "waic", "mean_squared_error", "mean_absolute_error"} or callable
        Use "log_density" on rows that were held out, and "waic" on the rows of the fit. The errors are from
        each row's expected component mean. A callable gets the rows and those means, and returns a number for
        each row.
    counts : array-like of shape (n_rows,), optional
        How often each row occurs.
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
    draws : int, optional
        How many evenly spaced draws to average over. By default 48, or 200 for "waic".

    Returns
    -------
    Score
        A float that also has `standard_error` and `total`.

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(10_000, rng=0)
    >>> posterior = fastgmm.sample(X[:5000], 2, rng=0)
    >>> round(fastgmm.evaluate(posterior, X[5000:]), 1)
    -1.2
    """
    running = _RunningMean()
    for (values,), row_counts in _measured(
        [posterior], X, _checked(metric), counts, by, errors, batch, draws
    ):
        running.add(values, row_counts)
    return running.score()


class Comparison(dict[Any, dict[str, Score]]):
    """Each fit's "score" and its "difference" from the best, which comes first. It prints as a table."""

    def __repr__(self) -> str:
        rows = [["fit", "score", "difference", ""]]
        rows += [[str(name), *map(repr, entry.values()), ""] for name, entry in self.items()]
        return format_table(rows)


def compare(
    posteriors: Mapping[Any, Posterior] | Sequence[Posterior],
    X: Any,
    metric: Metric = "waic",
    *,
    counts: Any = None,
    by: Any = None,
    batch: Any = None,
    errors: Any = None,
    draws: int | None = None,
) -> Comparison:
    """Rank fits on the same rows.

    Parameters
    ----------
    posteriors : mapping or sequence of Posterior
        Fits to the same columns, with the same transform.
    X : array-like, table or path, shape (n_rows, n_features)
        Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by name.
    metric : str or callable, default "waic"
        As in `evaluate`.
    counts : array-like of shape (n_rows,), optional
        How often each row occurs.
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
    draws : int, optional
        As in `evaluate`.

    Returns
    -------
    dict
        For each fit, best first, its "score" and its "difference" from the best. Differences are paired by
        row, so their errors are smaller than those of the scores.

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(500, rng=0)
    >>> list(fastgmm.compare({k: fastgmm.sample(X, k, rng=0) for k in (1, 2)}, X))
    [2, 1]
    """
    named = dict(posteriors if isinstance(posteriors, Mapping) else enumerate(posteriors))
    if not named:
        raise ValueError("posteriors is empty")
    metric = _checked(metric)
    places = range(len(named))
    running = {(a, b): _RunningMean() for a in places for b in (None, *places)}
    for values, row_counts in _measured(list(named.values()), X, metric, counts, by, errors, batch, draws):
        for (a, b), mean in running.items():
            mean.add(values[a] if b is None else values[a] - values[b], row_counts)
    order = sorted(places, key=lambda a: running[a, None].score(), reverse=metric in ("log_density", "waic"))
    return Comparison(
        (list(named)[a], {"score": running[a, None].score(), "difference": running[a, order[0]].score()})
        for a in order
    )
