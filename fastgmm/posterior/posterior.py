"""The result of sampling."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastgmm.data.table import Table, as_table
from fastgmm.engines.scorer import Scorer
from fastgmm.errors import check_count
from fastgmm.kernels.layout import Array
from fastgmm.kernels.prediction import LOG_DENSITY, MEMBERSHIP
from fastgmm.model.family import Family, standardised, units_of
from fastgmm.model.mixture import Mixture, as_generator, draw_labels, draw_rows
from fastgmm.posterior.convergence import Verdict, judge
from fastgmm.posterior.diagnostics import Diagnostics, diagnose
from fastgmm.posterior.empirical import Empirical
from fastgmm.posterior.run import Run
from fastgmm.posterior.summary import Summary, summarise
from fastgmm.posterior.trace import Draws, check_fits_in_memory

PREDICTION_DRAWS = 48


class Posterior:
    """Aligned draws of a mixture's parameters, with components in order of decreasing weight.

    Methods that take X average over `draws` evenly spaced draws, always the same ones.
    """

    def __init__(self, draws: Draws, family: Family, run: Run, threads: int | None = None) -> None:
        self.trace, self.family, self.run, self.threads = draws, family, run, threads

    @property
    def covariance(self) -> str:
        return self.family.name

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.run.columns

    @property
    def n_features(self) -> int:
        return int(self.trace.means.shape[3])

    @property
    def weights(self) -> Empirical:
        return Empirical(self.trace.weights)

    @property
    def means(self) -> Empirical:
        return Empirical(self.trace.means)

    @property
    def covariances(self) -> Empirical:
        chains, draws, *sizes = self.trace.means.shape
        return Empirical(self.trace.blocks.reshape(chains, draws, *self.family.public_shape(*sizes)))

    @property
    def n_components(self) -> Empirical:
        return Empirical(np.full(self.trace.weights.shape[:2], self.trace.weights.shape[2]))

    @property
    def n_clusters(self) -> Empirical:
        """How many components hold rows."""
        return Empirical((self.trace.counts >= 0.5).sum(axis=2))

    @functools.cached_property
    def verdict(self) -> Verdict:
        return judge(self.trace)

    @property
    def converged(self) -> bool:
        return self.verdict.converged

    def diagnostics(self) -> dict[str, Diagnostics]:
        """R-hat, bulk and tail ESS and the MCSE of the mean, for each element of each parameter."""
        return {name: diagnose(getattr(self, name).draws) for name in ("weights", "means", "covariances")}

    def summary(self) -> Summary:
        return summarise(self.trace, self.run, self.verdict, self.covariance)

    def mean(self) -> Mixture:
        """The mixture at the posterior mean of every parameter."""
        return Mixture.of_draw(self.weights.mean(), self.means.mean(), self.covariances.mean(), self.family)

    def table(self, X: Any) -> Table:
        """X, checked and matched to the columns of the fit."""
        return as_table(X, self.columns, self.n_features)

    def scorer(self, draws: Draws) -> Scorer:
        units = units_of(*draws[:3])
        return Scorer(standardised(*draws[:3], units), units, self.run.precision, self.threads)

    def _per_row(self, X: Any, draws: int, memberships: bool, pick: Callable[[Array], Array]) -> Array:
        table = self.table(X)
        scorer = self.scorer(self.trace.spread_evenly(check_count("draws", draws)))
        return scorer.collect(table, memberships, pick)

    def log_prob(self, X: Any, *, draws: int = PREDICTION_DRAWS) -> Array:
        """Each row's log posterior predictive density."""
        return self._per_row(X, draws, False, lambda results: results[LOG_DENSITY])

    def predict_proba(self, X: Any, *, draws: int = PREDICTION_DRAWS) -> Array:
        """Each row's probability of belonging to each component, shaped (N, K)."""
        return self._per_row(X, draws, True, lambda results: results[MEMBERSHIP:].T)

    def predict(self, X: Any, *, draws: int = PREDICTION_DRAWS) -> Array:
        """Each row's most probable component."""
        return self._per_row(X, draws, True, lambda results: results[MEMBERSHIP:].argmax(axis=0))

    def assignments(self, X: Any, rng: Any = None) -> Empirical:
        """One draw of every row's component for each draw of the parameters: (chain, draw, N)."""
        table, rng = self.table(X), as_generator(rng)
        chains, length, components = self.trace.weights.shape
        shape, dtype = (chains, length, table.n_rows), np.min_scalar_type(-components)
        check_fits_in_memory(
            chains * length * table.n_rows * dtype.itemsize,
            f"an array of {chains} x {length:,} x {table.n_rows:,} assignments",
            "pass fewer rows, or use predict_proba",
        )
        labels = np.empty(shape, dtype)
        for rows, values in table.chunks(components):
            for chain, draw in np.ndindex(chains, length):
                scorer = self.scorer(self.trace.at(chain, slice(draw, draw + 1)))
                labels[chain, draw, rows] = draw_labels(scorer.score(values.copy(), True)[MEMBERSHIP:], rng)
        return Empirical(labels)

    def sample(self, n: int, rng: Any = None) -> tuple[Array, Array]:
        """Simulate n rows from the posterior predictive; return them and their components."""
        rng = as_generator(rng)
        chains, length, components = self.trace.weights.shape
        sizes = rng.multinomial(check_count("n", n, 0), np.full(chains * length, 1 / (chains * length)))
        rows, labels = np.empty((n, self.n_features)), np.empty(n, np.int64)
        order, ends = rng.permutation(n), sizes.cumsum()
        for place in np.flatnonzero(sizes):
            draw, members = (
                self.trace.at(*divmod(place, length)),
                order[ends[place] - sizes[place] : ends[place]],
            )
            labels[members] = rng.choice(components, len(members), p=draw.weights)
            rows[members] = draw_rows(draw.means, draw.blocks, labels[members], rng)
        return rows, labels

    def __repr__(self) -> str:
        chains, draws, components, features = self.trace.means.shape
        return (
            f"<Posterior of {components} {self.covariance} components in {features} features: "
            f"{chains} chains x {draws} draws>"
        )
