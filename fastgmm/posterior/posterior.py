"""The result of sampling."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from fastgmm.data.inputs import as_table, column_names
from fastgmm.data.table import ArrayTable, Table
from fastgmm.data.transform import Transform
from fastgmm.engines.engine import COARSEST
from fastgmm.engines.scorer import Scorer
from fastgmm.errors import check_count
from fastgmm.files import PathLike, replacing
from fastgmm.kernels.layout import Array
from fastgmm.kernels.prediction import LOG_DENSITY, MEMBERSHIP
from fastgmm.model.family import Family, coarseness_of, standardised, units_of
from fastgmm.model.mixture import Mixture, as_generator, draw_labels, draw_rows
from fastgmm.posterior import misfit, storage
from fastgmm.posterior.convergence import Verdict, judge
from fastgmm.posterior.diagnostics import Diagnostics, diagnose
from fastgmm.posterior.empirical import Empirical
from fastgmm.posterior.export import data_tree
from fastgmm.posterior.merging import Merged, merge_components
from fastgmm.posterior.modal import modal_draws
from fastgmm.posterior.relabel import alignment, match_init, reorder
from fastgmm.posterior.run import Run
from fastgmm.posterior.summary import Summary, summarise
from fastgmm.posterior.trace import Draws, check_fits_in_memory

PREDICTION_DRAWS = 48


class Posterior:
    """Aligned draws of a mixture's parameters, with components in order of decreasing weight.

    Where K is unknown, whatever names a component uses `trace`, the draws that have the most probable
    number of clusters, and the rest uses `whole`. Methods that take X average over `draws` evenly
    spaced draws, always the same ones.
    """

    def __init__(
        self, trace: Draws, whole: Draws, family: Family, run: Run, threads: int | None = None
    ) -> None:
        self.trace = trace
        self.whole = whole
        self.family = family
        self.run = run
        self.threads = threads

    @classmethod
    def of_draws(cls, whole: Draws, family: Family, run: Run, threads: int | None = None) -> "Posterior":
        """Takes over draws as they were made."""
        trace = whole if run.limit is None else modal_draws(whole)
        reorder(trace, alignment(trace))
        return cls(trace, whole, family, run, threads)

    @property
    def covariance(self) -> str:
        return self.family.name

    @property
    def columns(self) -> tuple[str, ...] | None:
        return self.run.columns

    @property
    def transform(self) -> Transform:
        """What is done to the cells of every X. Means and covariances are of the result."""
        return self.run.transform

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
        return Empirical(self.whole.sizes.astype(int))

    @property
    def n_clusters(self) -> Empirical:
        """How many components hold rows."""
        return Empirical(self.whole.n_clusters)

    @functools.cached_property
    def verdict(self) -> Verdict:
        return judge(self.trace, self.whole)

    @property
    def converged(self) -> bool:
        return self.run.complete and self.verdict.converged

    @property
    def init_order(self) -> Array | None:
        """The label here of each component of `init`, or -1 if it has none; None without `init`."""
        return None if self.run.init is None else match_init(self.run.init, self.mean())

    def diagnostics(self) -> dict[str, Diagnostics]:
        """R-hat, bulk and tail ESS and the MCSE of the mean, for each element of each parameter."""
        return {name: diagnose(getattr(self, name).draws) for name in ("weights", "means", "covariances")}

    def summary(self) -> Summary:
        return summarise(self.trace, self.whole, self.run, self.verdict, self.covariance)

    def mean(self) -> Mixture:
        """The mixture at the posterior mean of every parameter."""
        return Mixture.of_draw(
            self.weights.mean(), self.means.mean(), self.covariances.mean(), self.family, self.run.encoding
        )

    def table(self, X: Any) -> Table:
        """X, checked, matched to the columns of the fit and transformed."""
        return self.run.encoding.table(X, self.n_features)

    def scorer(self, draws: Draws, weights: Array | None = None) -> Scorer:
        units = units_of(*draws[:3])
        parameters = standardised(
            draws.weights, draws.means, self.run.encoding.scored_blocks(draws.blocks), units
        )
        # These units are not those of the fit, so float32 must be judged again.
        coarse = coarseness_of(parameters)[(draws.weights > 0).any(axis=0)].max() > COARSEST
        return Scorer(
            parameters,
            units,
            "float64" if coarse else self.run.precision,
            self.threads,
            weights,
            self.run.encoding,
        )

    def density_scorer(self, draws: int = PREDICTION_DRAWS) -> Scorer:
        return self.scorer(self.whole.spread_evenly(check_count("draws", draws)))

    def membership_scorer(self, draws: int = PREDICTION_DRAWS) -> Scorer:
        return self.scorer(self.trace.spread_evenly(check_count("draws", draws)), self.weights.mean())

    def _from_memberships(self, X: Any, pick: Callable[[Array], Array], draws: int = PREDICTION_DRAWS) -> Any:
        table = self.table(X)
        self.check_fit(table)
        return self.membership_scorer(draws).collect(table, True, pick)

    @functools.cached_property
    def _misfit_check(self) -> misfit.MisfitCheck:
        # Other draws simulate the rows than score them, which allows for the posterior's own uncertainty.
        simulating = self.trace.spread_evenly(misfit.DRAWS - 1)
        return misfit.MisfitCheck.of(
            self.density_scorer(misfit.DRAWS), simulating, self.run.n_observations, self.mean()
        )

    def check_fit(self, table: Table) -> None:
        """Warn if the rows of `table`, as a whole, fit far worse than the model's own."""
        if table.n_rows >= misfit.FEWEST_ROWS:
            self._misfit_check.warn(table)

    def log_prob(self, X: Any, *, draws: int = PREDICTION_DRAWS) -> Array:
        """Each row's log posterior predictive density."""
        return self.density_scorer(draws).collect(self.table(X), False, lambda results: results[LOG_DENSITY])

    def predict_proba(self, X: Any, *, draws: int = PREDICTION_DRAWS) -> Array:
        """Each row's probability of belonging to each component, shaped (N, K)."""
        return self._from_memberships(X, lambda results: results[MEMBERSHIP:].T, draws)

    def predict(self, X: Any, *, draws: int = PREDICTION_DRAWS) -> Array:
        """Each row's most probable component."""
        return self._from_memberships(X, lambda results: results[MEMBERSHIP:].argmax(axis=0), draws)

    def uncertainty(self, X: Any, *, draws: int = PREDICTION_DRAWS) -> Array:
        """Each row's probability of not belonging to the component that `predict` gives it."""
        return self._from_memberships(X, lambda results: 1 - results[MEMBERSHIP:].max(axis=0), draws)

    def outlier_proba(self, X: Any, *, draws: int = PREDICTION_DRAWS) -> Array:
        """Each row's probability of belonging to the background; 0 if the fit needed none."""
        return self.table(X).per_row(self.density_scorer(draws).far_proba)

    def impute(
        self, X: Any, n_samples: int | None = None, rng: Any = None, *, draws: int = PREDICTION_DRAWS
    ) -> Array:
        """A copy of X with posterior means in its gaps; or `n_samples` copies, each with a posterior draw."""
        table = as_table(X, self.columns, self.n_features)
        rng = as_generator(rng)
        order = np.arange(table.n_features)
        if table.columns and (names := column_names(X)):
            order = np.argsort([names.index(name) for name in table.columns])
        if n_samples is None:
            completed = table.then(
                functools.partial(self.run.encoding.complete, self.density_scorer(draws).impute)
            )
            return completed.per_row(lambda values: values[order].T)
        shape = check_count("n_samples", n_samples), table.n_rows, table.n_features
        check_fits_in_memory(
            8 * int(np.prod(shape, dtype=float)), f"an array of shape {shape}", "lower n_samples"
        )
        copies = np.empty(shape)
        chains, length = self.whole.sizes.shape
        for copy, place in zip(copies, np.resize(rng.permutation(chains * length), n_samples), strict=True):
            scorer = self.scorer(self.whole.at(*np.divmod([place], length)))

            def draw_gaps(values: Array, scorer: Scorer = scorer) -> Array:
                return scorer.impute(values, rng.integers(2**64, size=1, dtype=np.uint64))

            for rows, values in table.then(functools.partial(self.run.encoding.complete, draw_gaps)).chunks():
                copy[rows] = values[order].T
        return copies

    def merge(self, n_clusters: int | None = None) -> Merged:
        """Group components into `n_clusters`; by default, for as long as two of them overlap."""
        mixture = self.mean()
        if n_clusters is not None and check_count("n_clusters", n_clusters) > mixture.n_components:
            raise ValueError(
                f"n_clusters is {n_clusters}, but there are only {mixture.n_components} components"
            )
        groups, overlaps = merge_components(mixture, n_clusters)
        weights = np.array([mixture.weights[group].sum() for group in groups])
        return Merged(groups, weights, overlaps, self._from_memberships)

    def assignments(self, X: Any, rng: Any = None) -> Empirical:
        """One draw of every row's component for each draw of the parameters: (chain, draw, N)."""
        table = self.table(X)
        rng = as_generator(rng)
        chains, length, components = self.trace.weights.shape
        shape = (chains, length, table.n_rows)
        dtype = np.min_scalar_type(-components)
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
        chains, length, components = self.whole.weights.shape
        sizes = rng.multinomial(check_count("n", n, 0), np.full(chains * length, 1 / (chains * length)))
        rows = np.empty((n, self.n_features))
        labels = np.empty(n, np.int64)
        order = rng.permutation(n)
        ends = sizes.cumsum()
        for place in np.flatnonzero(sizes):
            draw = self.whole.at(*divmod(place, length))
            members = order[ends[place] - sizes[place] : ends[place]]
            labels[members] = rng.choice(components, len(members), p=draw.weights)
            rows[members] = draw_rows(draw.means, draw.blocks, labels[members], rng, self.run.encoding)
        if n and self.whole is not self.trace:
            labels = self.membership_scorer().collect(
                ArrayTable(rows), True, lambda results: draw_labels(results[MEMBERSHIP:], rng)
            )
        return self.mean().as_recorded(rows, rng), labels

    def to_arviz(self) -> Any:
        """An xarray DataTree with named dimensions."""
        return data_tree(self.trace, self.whole, self.family, self.run)

    def save(self, path: PathLike | BinaryIO) -> None:
        """Write one file that `fastgmm.load` reads. A failure leaves any earlier file at the path whole."""
        whole = None if self.whole is self.trace else self.whole
        with replacing(path) if isinstance(path, str | os.PathLike) else contextlib.nullcontext(path) as file:
            storage.write(file, storage.Stored(self.family, self.run, self.trace, whole))

    def __repr__(self) -> str:
        chains, draws, components, features = self.trace.means.shape
        return (
            f"<Posterior of {components} {self.covariance} components in {features} features: "
            f"{chains} chains x {draws} draws>"
        )


def check_posterior(value: Any) -> Posterior:
    if not isinstance(value, Posterior):
        hint = "; pass its posterior_" if hasattr(value, "posterior_") else ""
        raise TypeError(f"posterior must be a Posterior, not {type(value).__name__}{hint}")
    return value


def load(path: PathLike, *, threads: int | None = None) -> Posterior:
    """Read a saved posterior, a folder that `fastgmm fit` wrote, or the draws so far in a checkpoint."""
    path = os.path.join(path, "posterior.npz") if os.path.isdir(path) else path
    threads = None if threads is None else check_count("threads", threads)
    family, run, aligned, whole, *_, version = storage.read(path)
    if aligned is not None:
        return Posterior(aligned, whole or aligned, family, run, threads)
    if whole is None or not whole.sizes.size:
        raise ValueError(f"{path} holds no draws yet; resume the run that made it")
    posterior = Posterior.of_draws(whole, family, run, threads)
    if version == 1:
        # Its labels went by weight alone, however close.
        by_weight = np.argsort(-posterior.weights.mean(), kind="stable")
        reorder(posterior.trace, np.broadcast_to(by_weight, posterior.trace.weights.shape))
    return posterior
