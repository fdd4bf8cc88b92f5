"""scikit-learn's `GaussianMixture`, with a posterior behind it."""

import copy
import dataclasses
import math
import numbers
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from fastgmm.api.posterior import Posterior
from fastgmm.api.sample import sample
from fastgmm.core.arrays import Array, diagonals
from fastgmm.data.observations import check_row_counts
from fastgmm.data.table import ArrayTable
from fastgmm.errors import check_count, finite_array
from fastgmm.kernels.linalg import precision_cholesky_of
from fastgmm.model.components import component_type_named
from fastgmm.model.family import Family
from fastgmm.model.mixture import Mixture, values_of
from fastgmm.model.prior import Prior
from fastgmm.sklearn.base import Estimator

# What a user may set by hand, in place of a fit or after one.
_PARAMETERS = ("weights_", "means_", "covariances_", "precisions_cholesky_")


def _shaped(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    array = finite_array(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    return array


def _blocks_about(means: Array, X: Array, family: Family) -> Array:
    """A first guess at covariances: the spread of some rows about their nearest means."""
    rows = X[:: max(1, len(X) // 10_000)]
    rows = np.where(np.isnan(rows), means.mean(axis=0), rows)
    variances = np.square(rows - means[cdist(rows, means).argmin(axis=1)]).mean(axis=0)
    variances = np.where(variances > 0, variances, 1.0)
    blocks = np.zeros(family.block_shape(*means.shape))
    diagonals(blocks)[:] = variances.mean() if family.one_variance else variances.reshape(blocks.shape[1:3])
    return blocks


class GaussianMixture(DensityMixin, Estimator):
    """A stand-in for scikit-learn's `GaussianMixture`, with a posterior behind it.

    Parameters
    ----------
    n_components : int, range or "auto", default 1
    covariance_type : {"full", "diag", "spherical", "tied"}, default "full"
    reg_covar : float, default 0
        The least variance allowed.
    weights_init, means_init, precisions_init : array-like, optional
        Where to begin, as in scikit-learn. Components keep this order. The other two need `means_init`.
    random_state : int, Generator, RandomState or None, default None
    warm_start : bool, default False
        Whether to begin at the result of the last fit.
    verbose : int, default 0
        Any other value shows a progress bar.
    tol, max_iter, n_init, init_params, verbose_interval
        These tune EM alone. They are accepted, and have no effect.
    prior, method, draws, warmup, chains, threads, precision, ties, outliers, tails
        As in `fastgmm.sample`.

    Attributes
    ----------
    posterior_ : Posterior
        Predictions average over it.
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : ndarray
        At the posterior mean, and shaped as in scikit-learn.
    component_order_ : ndarray
        The label in `posterior_` of each component.
    n_components_ : int
    converged_ : bool
    n_iter_ : int
        The number of draws in each chain.
    lower_bound_ : float
        The log likelihood of a row, averaged over rows and draws.

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(5000, rng=0)
    >>> model = fastgmm.sklearn.GaussianMixture(2, random_state=0).fit(X)
    >>> model.weights_.round(1).tolist()
    [0.6, 0.4]
    """

    __module__ = "fastgmm.sklearn"  # Pickles name it by its public path, so that this file can move.

    def __init__(
        self,
        n_components: int | range | str = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = 0.0,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        prior: Prior | None = None,
        method: str = "auto",
        draws: int | None = None,
        warmup: int | None = None,
        chains: int = 4,
        threads: int | None = None,
        precision: str = "auto",
        ties: str | bool = "auto",
        outliers: str | bool = "auto",
        tails: float | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.random_state = random_state
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.warm_start = warm_start
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.prior = prior
        self.method = method
        self.draws = draws
        self.warmup = warmup
        self.chains = chains
        self.threads = threads
        self.precision = precision
        self.ties = ties
        self.outliers = outliers
        self.tails = tails

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "ties" not in state:
            # Pickled by 0.1.0, whose default `reg_covar` of 1e-6 had no effect.
            bound = 0.0 if state["reg_covar"] == 1e-6 else state["reg_covar"]
            state = state | {"ties": "auto", "outliers": "auto", "reg_covar": bound}
        if len(state.get("_fitted", ())) == 3:  # It kept no copy of the last of `_PARAMETERS`.
            state = state | {"_fitted": [*state["_fitted"], state["precisions_cholesky_"].copy()]}
        super().__setstate__({"tails": None} | state)

    def _prior(self) -> Prior | None:
        if not isinstance(self.reg_covar, numbers.Real) or not 0 <= self.reg_covar < math.inf:
            raise ValueError(f"reg_covar must be a number from 0 up, not {self.reg_covar!r}")
        prior = Prior() if self.prior is None else self.prior
        if self.reg_covar == 0 or not isinstance(prior, Prior):
            return self.prior
        floor = np.maximum(self.reg_covar, 0 if prior.variance_floor is None else prior.variance_floor)
        return dataclasses.replace(prior, variance_floor=floor)

    def _start(self, X: Array, family: Family) -> Mixture | None:
        if self.warm_start and hasattr(self, "posterior_"):
            return self._point()
        if self.means_init is None:
            return None
        size = self.n_components if isinstance(self.n_components, numbers.Integral) else len(self.means_init)
        shape = check_count("n_components", size), X.shape[1]
        means = _shaped("means_init", self.means_init, shape)
        weights = np.full(shape[0], 1 / shape[0])
        if self.weights_init is not None:
            weights = _shaped("weights_init", self.weights_init, shape[:1])
        if self.precisions_init is None:
            blocks = _blocks_about(means, X, family)
        else:
            precisions = _shaped("precisions_init", self.precisions_init, family.public_shape(*shape))
            blocks = np.linalg.inv(precisions.reshape(family.block_shape(*shape)))
        return Mixture(weights, means, blocks.reshape(family.public_shape(*shape)), self.covariance_type)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Sample the posterior.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            How often each row occurs, as whole numbers.

        Returns
        -------
        self
        """
        X = self._rows(X, reset=True)
        family = component_type_named(self.covariance_type).family
        init = self._start(X, family)
        names = getattr(self, "feature_names_in_", None)
        options = {
            name: getattr(self, name)
            for name in (
                "method",
                "draws",
                "warmup",
                "chains",
                "threads",
                "precision",
                "ties",
                "outliers",
                "tails",
            )
        }
        self.posterior_ = sample(
            ArrayTable(X, names),
            self.n_components,
            covariance=self.covariance_type,
            prior=self._prior(),
            init=init,
            counts=check_row_counts(sample_weight, len(X), "sample_weight"),
            rng=self._seed(),
            progress=bool(self.verbose),
            **options,
        )
        mixture = self.posterior_.mean()
        order = np.arange(mixture.n_components)
        if init is not None and init.n_components == mixture.n_components:
            # As in scikit-learn, components keep the order in which they were given.
            order = np.asarray(self.posterior_.init_order)
        blocks = values_of(mixture).blocks
        blocks = blocks if family.tied else blocks[order]
        precision_cholesky = precision_cholesky_of(blocks)
        shape = mixture.covariances.shape
        self.component_order_ = order
        self.n_components_ = mixture.n_components
        self.weights_ = mixture.weights[order]
        self.means_ = mixture.means[order]
        self.covariances_ = blocks.reshape(shape)
        self.precisions_cholesky_ = precision_cholesky.swapaxes(-1, -2).reshape(shape)
        self.precisions_ = (precision_cholesky.swapaxes(-1, -2) @ precision_cholesky).reshape(shape)
        self._fitted = copy.deepcopy([getattr(self, name) for name in _PARAMETERS])
        self.converged_ = self.posterior_.converged
        self.n_iter_ = self.posterior_.whole.sizes.shape[1]
        self.lower_bound_ = float(
            self.posterior_.whole.log_likelihood.mean() / self.posterior_.run.n_observations
        )
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit, and label the same rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            How often each row occurs, as whole numbers.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def _covariances(self) -> Array:
        """scikit-learn predicts from `precisions_cholesky_`, so users may have set that alone by hand."""
        if hasattr(self, "covariances_") and not self._is_as_fitted("covariances_"):
            return self.covariances_
        family = component_type_named(self.covariance_type).family
        shape = np.shape(self.means_)
        factors = _shaped("precisions_cholesky_", self.precisions_cholesky_, family.public_shape(*shape))
        inverses = np.linalg.inv(factors.reshape(family.block_shape(*shape)))
        return (inverses.swapaxes(-1, -2) @ inverses).reshape(factors.shape)

    def _is_as_fitted(self, name: str) -> bool:
        fitted = dict(zip(_PARAMETERS, getattr(self, "_fitted", ()), strict=False))
        return name in fitted and np.array_equal(fitted[name], getattr(self, name))

    def _point(self) -> Mixture:
        return Mixture(self.weights_, self.means_, self._covariances(), self.covariance_type, self.tails)

    def _model(self) -> tuple[Posterior | Mixture, Array]:
        """The posterior and its components' order; or, if attributes were set by hand, their mixture."""
        if all(map(self._is_as_fitted, _PARAMETERS)):
            return self.posterior_, self.component_order_
        return self._point(), np.arange(len(self.weights_))

    def predict(self, X: Any) -> Array:
        """Each row's most probable component.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        rows = self._rows(X)
        model, order = self._model()
        labels = (
            model.predict(rows) if isinstance(model, Posterior) else model.predict_proba(rows).argmax(axis=1)
        )
        return order.argsort()[labels]

    def predict_proba(self, X: Any) -> Array:
        """Each row's probability of belonging to each component.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows, K)
        """
        rows = self._rows(X)
        model, order = self._model()
        return model.predict_proba(rows)[:, slice(None) if (np.diff(order) > 0).all() else order]

    def score_samples(self, X: Any) -> Array:
        """Each row's log posterior predictive density.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        rows = self._rows(X)
        return self._model()[0].log_prob(rows)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples`.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            How often each row occurs, as whole numbers.

        Returns
        -------
        float
        """
        densities = self.score_samples(X)
        return float(
            np.average(densities, weights=check_row_counts(sample_weight, len(densities), "sample_weight"))
        )

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Simulate rows from the posterior predictive, sorted by component.

        Parameters
        ----------
        n_samples : int, default 1
            How many rows.

        Returns
        -------
        rows : ndarray of shape (n_samples, n_features)
        labels : ndarray of shape (n_samples,)
        """
        check_is_fitted(self)
        model, places = self._model()
        rows, labels = model.sample(check_count("n_samples", n_samples), self._seed())
        labels = places.argsort()[labels]
        order = labels.argsort(kind="stable")
        return rows[order], labels[order]

    def _n_parameters(self) -> int:
        family = component_type_named(self.covariance_type).family
        return int(
            self.weights_.size
            - 1
            + (self.outliers is True)
            + self.means_.size
            + family.free_entries(*self.means_.shape)
        )

    def _deviance(self, X: Any) -> tuple[float, int]:
        rows = self._rows(X)
        model = self._model()[0]
        point = model.mean() if isinstance(model, Posterior) else model
        return -2 * float(point.log_prob(rows).sum()), len(rows)

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion at the posterior mean. Lower is better.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)

        Returns
        -------
        float
        """
        deviance, rows = self._deviance(X)
        return deviance + self._n_parameters() * math.log(rows)

    def aic(self, X: Any) -> float:
        """Akaike's information criterion at the posterior mean. Lower is better.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)

        Returns
        -------
        float
        """
        return self._deviance(X)[0] + 2 * self._n_parameters()
