"""The result of sampling."""

import functools
import io
from typing import Any, BinaryIO

import numpy as np

from fastgmm.clustering.clustering import Clustering, cut_hierarchy
from fastgmm.clustering.doubt import Doubt
from fastgmm.clustering.grouping import Grouping
from fastgmm.clustering.hierarchy import Hierarchy
from fastgmm.clustering.merging import hierarchy_of
from fastgmm.core.arrays import Array
from fastgmm.errors import as_generator, check_count
from fastgmm.io.blank_column import place_of, with_blank_column
from fastgmm.io.input import Input, own_order
from fastgmm.io.writing import PathLike
from fastgmm.model.mixture import Mixture, unchecked_mixture
from fastgmm.passes.backend import Backend
from fastgmm.passes.devices import backend_named
from fastgmm.posterior import migration, storage
from fastgmm.posterior.assessment import Assessment
from fastgmm.posterior.conditional import Conditional
from fastgmm.posterior.diagnostics import Diagnostics, diagnose
from fastgmm.posterior.empirical import Empirical
from fastgmm.posterior.export import data_tree, pointwise_log_likelihood
from fastgmm.posterior.fit import Fit, fit_of
from fastgmm.posterior.predictor import PREDICTION_DRAWS, memberships_of, uncertainties_of
from fastgmm.posterior.relabel import match_init
from fastgmm.posterior.summary import Summary, summarise


class Posterior(Fit):
    """Draws of a mixture's parameters, and what they say about rows. `sample` and `load` return one.

    A label means the same component in every draw, and the heaviest comes first. Components too close in size
    to rank go by position. Where K is unknown, whatever names a component uses the draws that have the most
    probable number of clusters. Densities and simulated rows use all draws.

    Attributes
    ----------
    covariance : str
        As it was given to `sample`.
    run : Run
        A record of the run, with its `method`, `precision`, `warmup`, `passes` and `reads`.

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(5000, rng=0)
    >>> posterior = fastgmm.sample(X, 2, rng=0)
    >>> posterior.weights.mean().round(1).tolist()
    [0.6, 0.4]
    >>> posterior.predict([[-1, -1], [1, 1]]).tolist()
    [0, 1]
    """

    __module__ = "fastgmm"  # Pickles name it by its public path, so that this file can move.

    @property
    def init_order(self) -> Array | None:
        """The label here of each component of `init`, or -1 if it has none; None without `init`."""
        return None if self.run.init is None else match_init(self.run.init, self.predictor.typical)

    def diagnostics(self) -> dict[str, Diagnostics]:
        """R-hat, bulk and tail ESS, and the Monte Carlo error of the mean, for every parameter.

        Returns
        -------
        dict
            For "weights", "means", "covariances" and a study's "proportions": arrays `r_hat`, `ess_bulk`,
            `ess_tail` and `mcse`, each shaped like one draw.
        """
        names = ("weights", "means", "covariances", *(["proportions"] if self.levels else []))
        return {name: diagnose(getattr(self, name).draws) for name in names}

    def summary(self) -> Summary:
        """Describe the run, its verdict and each component.

        Returns
        -------
        str
            It shows as plain text at a prompt and in a notebook.
        """
        return summarise(self.aligned, self.whole, self.run, self.verdict, self.covariance)

    def proportions_frame(self, prob: float = 0.9) -> Any:
        """A table of the proportions, with intervals. This needs pandas.

        Parameters
        ----------
        prob : float, default 0.9
            The share of the draws that each interval holds.

        Returns
        -------
        pandas.DataFrame
            A row for each component, with `proportion`, `low`, `high`, `rows` and more.
            In a study, a row for each sample and component, with the first four.
        """
        return as_clustering(self).proportions_frame(prob)

    def mean(self) -> Mixture:
        """The mixture at the posterior mean of every parameter.

        Returns
        -------
        Mixture
        """
        return unchecked_mixture(
            self.predictor.typical, self.predictor.component_type, self.predictor.encoding
        )

    def log_prob(
        self, X: Any, *, by: Any = None, batch: Any = None, errors: Any = None, draws: int = PREDICTION_DRAWS
    ) -> Array:
        """Each row's log posterior predictive density, in the units that `transform` gives.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column. Rows then get their sample's weights, as fitted or, for a new
            sample, as its rows here show. By default it is the fit's column, if X has it. If not, or with
            False, they get the weights of all samples together.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
            has them. If not, or with False, the rows are taken as exact.
        draws : int, default 48
            How many evenly spaced draws to average over. They are always the same ones.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        table = self.predictor.table(X, by, errors, batch)
        scorer = self.predictor.density_scorer(draws, table)
        return scorer.collect(table, lambda scores: scores.log_density, memberships=False)

    def predict_proba(
        self, X: Any, *, by: Any = None, batch: Any = None, errors: Any = None, draws: int = PREDICTION_DRAWS
    ) -> Array:
        """Each row's probability of belonging to each component, given that it is not in the background.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column. Rows then get their sample's weights, as fitted or, for a new
            sample, as its rows here show. By default it is the fit's column, if X has it. If not, or with
            False, they get the weights of all samples together.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
            has them. If not, or with False, the rows are taken as exact.
        draws : int, default 48
            How many evenly spaced draws to average over. They are always the same ones.

        Returns
        -------
        ndarray of shape (n_rows, K)

        Warns
        -----
        DataWarning
            If the rows as a whole fit far worse than the fit's own, as rows in other units do.
        """
        return self.predictor.per_row(X, by, errors, batch, memberships_of, draws)

    def predict(
        self, X: Any, *, by: Any = None, batch: Any = None, errors: Any = None, draws: int = PREDICTION_DRAWS
    ) -> Array:
        """Each row's most probable component. It warns as `predict_proba` does.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column. Rows then get their sample's weights, as fitted or, for a new
            sample, as its rows here show. By default it is the fit's column, if X has it. If not, or with
            False, they get the weights of all samples together.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
            has them. If not, or with False, the rows are taken as exact.
        draws : int, default 48
            How many evenly spaced draws to average over. They are always the same ones.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self.predictor.labels(X, by, errors, batch, draws)

    def uncertainty(
        self, X: Any, *, by: Any = None, batch: Any = None, errors: Any = None, draws: int = PREDICTION_DRAWS
    ) -> Array:
        """Each row's probability of not belonging to the component that `predict` gives it.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column. Rows then get their sample's weights, as fitted or, for a new
            sample, as its rows here show. By default it is the fit's column, if X has it. If not, or with
            False, they get the weights of all samples together.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
            has them. If not, or with False, the rows are taken as exact.
        draws : int, default 48
            How many evenly spaced draws to average over. They are always the same ones.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self.predictor.per_row(X, by, errors, batch, uncertainties_of, draws)

    def outlier_proba(
        self, X: Any, *, by: Any = None, batch: Any = None, errors: Any = None, draws: int = PREDICTION_DRAWS
    ) -> Array:
        """Each row's probability of belonging to the background, and so to no component.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column. Rows then get their sample's weights, as fitted or, for a new
            sample, as its rows here show. By default it is the fit's column, if X has it. If not, or with
            False, they get the weights of all samples together.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
            has them. If not, or with False, the rows are taken as exact.
        draws : int, default 48
            How many evenly spaced draws to average over. They are always the same ones.

        Returns
        -------
        ndarray of shape (n_rows,)
            All 0 after a fit with `outliers=False`.
        """
        table = self.predictor.table(X, by, errors, batch)
        return table.per_row_with_details(self.predictor.density_scorer(draws, table).background_proba)

    def impute(
        self,
        X: Any,
        n_samples: int | None = None,
        rng: Any = None,
        *,
        by: Any = None,
        batch: Any = None,
        errors: Any = None,
        draws: int = PREDICTION_DRAWS,
    ) -> Array:
        """Fill in missing cells.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column. Rows then get their sample's weights, as fitted or, for a new
            sample, as its rows here show. By default it is the fit's column, if X has it. If not, or with
            False, they get the weights of all samples together.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
            has them. If not, or with False, the rows are taken as exact.
        n_samples : int, optional
            How many copies to make, each with a draw from the posterior in its gaps. By default there is one
            copy, with posterior means in its gaps.
        rng : int, numpy.random.Generator or None, default None
            A seed makes the result repeatable.
        draws : int, default 48
            How many evenly spaced draws the posterior means average over.

        Returns
        -------
        ndarray of shape (n_rows, n_features), or (n_samples, n_rows, n_features)
            In the units of X, and with its order of columns.
        """
        check_not_reduced(self, "impute")
        table = self.predictor.cells(X, by, errors, batch)
        rng = as_generator(rng)
        order = own_order(X, table)
        if n_samples is not None:
            return self.predictor.imputed_copies(table, check_count("n_samples", n_samples), rng, order)
        return self.predictor.imputed(table, draws, order)

    def conditional(
        self,
        X: Any,
        column: int | str,
        *,
        by: Any = None,
        batch: Any = None,
        errors: Any = None,
        draws: int = PREDICTION_DRAWS,
    ) -> Conditional:
        """The distribution of one column given the others, for each row.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features) or (n_rows, n_features - 1)
            Rows in your own units, in any form that `fastgmm.sample` takes. Other cells may be missing. If
            it has the column, that is ignored.
        column : int or str
            One of the fit's, by place or by name.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column. Rows then get their sample's weights, as fitted or, for a new
            sample, as its rows here show. By default it is the fit's column, if X has it. If not, or with
            False, they get the weights of all samples together.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
            has them. If not, or with False, the rows are taken as exact.
        draws : int, default 48
            How many evenly spaced draws to average over. They are always the same ones.

        Returns
        -------
        Conditional
            It has `mean`, `quantile`, `log_prob` and `sample`.
        """
        check_not_reduced(self, "conditional")
        place = place_of(column, self.columns, self.n_features)
        given = Input(X, self.run.encoding.extraction)
        of_others = [name for other, name in enumerate(self.predictor.error_columns) if other != place]
        by = given.as_in_fit(by, self.run.preparation.get("by"))
        errors = given.as_in_fit(errors, of_others)
        cells = with_blank_column(
            given,
            by,
            errors,
            self.predictor.batch_option(given, batch),
            place,
            self.columns,
            self.n_features,
            self.transform.missing,
        )
        return Conditional(
            self.predictor, self.predictor.table(cells, batch=False if batch is False else None), place, draws
        )

    @functools.cached_property
    def hierarchy(self) -> Hierarchy:
        """The order in which `merge` joins the components."""
        return hierarchy_of(self)

    def merge(self, n_clusters: int | None = None) -> Clustering:
        """Group the components into clusters, which need not be Gaussian.

        Parameters
        ----------
        n_clusters : int, optional
            How many groups to leave. By default, as many as valleys in the density set apart.

        Returns
        -------
        Clustering
        """
        return cut_hierarchy(self, self.hierarchy, n_clusters)

    def assignments(
        self, X: Any, rng: Any = None, *, by: Any = None, batch: Any = None, errors: Any = None
    ) -> Empirical:
        """Draw every row's component once for each draw of the parameters.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        by : array-like of shape (n_rows,) or str, optional
            Each row's sample, or its column. Rows then get their sample's weights, as fitted or, for a new
            sample, as its rows here show. By default it is the fit's column, if X has it. If not, or with
            False, they get the weights of all samples together.
        batch : array-like of shape (n_rows,), str, mapping or bool, optional
            After a fit with batches: each row's, as in `fastgmm.sample`. By default it is the fit's column,
            or that of the row's sample. A new one is matched by its rows here. With False, rows are left as
            they are.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. By default they are the fit's columns, if X
            has them. If not, or with False, the rows are taken as exact.
        rng : int, numpy.random.Generator or None, default None
            A seed makes the result repeatable.

        Returns
        -------
        Empirical
            Its draws are shaped (chain, draw, n_rows).
        """
        return Empirical(
            self.predictor.assignments(self.predictor.table(X, by, errors, batch), as_generator(rng))
        )

    def sample(self, n: int, rng: Any = None) -> tuple[Array, Array]:
        """Simulate rows from the posterior predictive, in your own units.

        Parameters
        ----------
        n : int
            How many.
        rng : int, numpy.random.Generator or None, default None
            A seed makes the result repeatable.

        Returns
        -------
        rows : ndarray of shape (n, n_features)
        labels : ndarray of shape (n,)
            The component of each row; -1 for a learnt background.
        """
        return self.predictor.simulate(check_count("n", n, 0), as_generator(rng))

    def to_arviz(
        self, X: Any = None, *, by: Any = None, batch: Any = None, errors: Any = None, max_rows: int = 1000
    ) -> Any:
        """The draws in the format of ArviZ. This needs the "arviz" extra.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features), optional
            The rows of the fit. They add the group `log_likelihood`, which `arviz.loo` needs.
        by, batch, errors : optional
            As they were given to the fit.
        max_rows : int, default 1000
            The size of the random sample of X that the group holds. It is the same for every fit to X.

        Returns
        -------
        xarray.DataTree
            With the dimensions chain, draw, component and feature, a study's level, and the rows' row.
        """
        tree = data_tree(self.aligned, self.whole, self.predictor.component_type.family, self.run)
        if X is not None:
            table = self.predictor.table(X, by, errors, batch)
            tree["log_likelihood"] = pointwise_log_likelihood(self.predictor, table, max_rows)
        return tree

    def save(self, path: PathLike | BinaryIO) -> None:
        """Write one file that `fastgmm.load` reads.

        Parameters
        ----------
        path : path or binary file
            A failure leaves any earlier file at the path whole.
        """
        storage.save(path, self.stored())

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the saved format, so it stays readable as long as files do."""
        file = io.BytesIO()
        self.save(file)
        return {"saved": file.getvalue(), "threads": self.predictor.backend.threads}

    def __setstate__(self, state: dict[str, Any]) -> None:
        backend = backend_named(threads=state["threads"])
        if "saved" in state:
            restored = posterior_of_stored(
                storage.read_open(io.BytesIO(state["saved"]), "the pickle"), backend
            )
        else:
            restored = Posterior(*migration.pickled_posterior(state), backend)
        vars(self).update(vars(restored))

    def __repr__(self) -> str:
        chains, draws, components, features = self.aligned.means.shape
        return (
            f"<Posterior of {components} {self.covariance} components in {features} features: "
            f"{chains} chains x {draws} draws>"
        )


def check_posterior(value: Any) -> Posterior:
    if not isinstance(value, Posterior):
        holders = [name for name in ("posterior_", "posterior") if hasattr(value, name)]
        hint = f"; pass its {holders[0]}" if holders else ""
        raise TypeError(f"posterior must be a Posterior, not {type(value).__name__}{hint}")
    return value


def posterior_behind(fit: Clustering | Posterior) -> Posterior:
    return check_posterior(fit.posterior if isinstance(fit, Clustering) else fit)


def check_not_reduced(posterior: Posterior, job: str) -> None:
    if posterior.run.encoding.projection is not None:
        raise ValueError(
            f"{job} needs a model of every column, but this one is of reduced columns; "
            "fit again with a covariance, such as 'diag', which keeps the columns"
        )


def posterior_of_stored(stored: storage.Stored, backend: Backend) -> Posterior:
    if stored.aligned is not None:
        whole = stored.aligned if stored.whole is None else stored.whole
        return Posterior(stored.aligned, whole, stored.covariance, stored.run, backend)
    # A checkpoint holds the draws as they were made.
    assert stored.whole is not None
    assessment = Assessment(stored.whole, stored.run)
    if stored.version == 1:
        # Its labels went by weight alone, however close.
        weights = np.take_along_axis(assessment.comparable.weights, assessment.order, axis=2)
        assessment.order = assessment.order[..., np.argsort(-Empirical(weights).mean(), kind="stable")]
    return fit_of(Posterior, assessment, stored.covariance, stored.run, backend)


def as_clustering(fit: Clustering | Posterior) -> Clustering:
    """Of a posterior, each component is a cluster, and keeps its number and its exact intervals."""
    if isinstance(fit, Clustering):
        return fit
    n_components = fit.hierarchy.n_components
    return Clustering(
        fit, fit.hierarchy, Grouping.each_alone(n_components), doubt=Doubt.none(np.arange(n_components))
    )
