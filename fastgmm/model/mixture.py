"""One value of the parameters."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastgmm.core.arrays import Array, diagonals
from fastgmm.core.parameters import Parameters
from fastgmm.data.encoding import PLAIN, Encoding
from fastgmm.data.fitted import as_fitted_table
from fastgmm.data.table import Table
from fastgmm.data.units import Units
from fastgmm.errors import as_generator, check_count, finite_array
from fastgmm.io.input import Input
from fastgmm.likelihood.scorer import Scorer
from fastgmm.model.components import component_type_named
from fastgmm.model.components.base import ComponentType, check_takes_errors
from fastgmm.model.prediction import FittedParameters, as_recorded, make_scorer, simulate
from fastgmm.passes.devices import backend_named


def _check_definite(blocks: Array) -> None:
    variances = diagonals(blocks)
    if (variances <= 0).any():
        raise ValueError("covariances must have positive variances")
    correlations = blocks / np.sqrt(variances)[..., None] / np.sqrt(variances)[..., None, :]
    if not np.allclose(correlations, correlations.swapaxes(-1, -2), rtol=0, atol=1e-6):
        raise ValueError("covariances must be symmetric")
    try:
        np.linalg.cholesky(correlations)
    except np.linalg.LinAlgError:
        raise ValueError("covariances must be positive definite") from None


class Mixture:
    """One Gaussian mixture: a start for a fit, a source of simulated rows, or a posterior's mean.

    A mixture that comes from a fit reads rows as the fit did. It matches their columns by name, applies the
    transform, and has the fit's piles and background.

    Parameters
    ----------
    weights : array-like of shape (K,)
        They are not negative, and add up to 1.
    means : array-like of shape (K, n_features)
    covariances : array-like
        Shaped as in scikit-learn: (K, n_features, n_features) for "full", (K, n_features) for "diag", (K,)
        for "spherical" and (n_features, n_features) for "tied".
    covariance : {"full", "diag", "spherical", "tied"}, default "full"
    tails : float, optional
        The degrees of freedom of Student-t components, whose `covariances` are then scale matrices.

    Attributes
    ----------
    weights, means, covariances, covariance, tails
        As above.

    Examples
    --------
    >>> import fastgmm
    >>> mixture = fastgmm.Mixture([0.5, 0.5], [[-2], [2]], [1, 1], "spherical")
    >>> mixture.predict_proba([[0.0], [2.0]]).round(2).tolist()
    [[0.5, 0.5], [0.0, 1.0]]
    """

    __module__ = "fastgmm"  # Pickles name it by its public path, so that this file can move.

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        covariance: str = "full",
        tails: float | None = None,
    ) -> None:
        component_type = component_type_named(covariance, tails)
        family = component_type.family
        self.weights = finite_array("weights", weights)
        self.means = finite_array("means", means)
        self.covariances = finite_array("covariances", covariances)
        self.covariance = covariance
        self.tails = component_type.tails
        self.encoding = PLAIN
        if self.weights.ndim != 1 or (self.weights < 0).any() or abs(self.weights.sum() - 1) > 1e-6:
            raise ValueError("weights must be a list of non-negative numbers that sum to 1")
        if self.means.ndim != 2 or len(self.means) != len(self.weights) or not self.means.size:
            raise ValueError(f"means must have shape ({len(self.weights)}, features), not {self.means.shape}")
        shape = family.public_shape(*self.means.shape)
        if self.covariances.shape != shape:
            raise ValueError(
                f"covariances must have shape {shape} for covariance={covariance!r}, "
                f"not {self.covariances.shape}"
            )
        self.weights /= self.weights.sum()
        _check_definite(values_of(self).blocks)

    @property
    def n_components(self) -> int:
        """K, the number of components."""
        return len(self.weights)

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return int(self.means.shape[1])

    def _table(self, X: Any, errors: Any) -> Table:
        if errors is not None:
            check_takes_errors(component_type_named(self.covariance, self.tails))
        columns, n_features = self.encoding.given_columns(self.n_features)
        given = Input(X, self.encoding.extraction)
        cells = given.table(None, errors, columns, n_features, self.encoding.transform.missing)
        return as_fitted_table(cells.with_levels(None), self.encoding)

    def log_prob(self, X: Any, *, errors: Any = None) -> Array:
        """Each row's log density.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. Without them the rows are taken as exact.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        table = self._table(X, errors)
        return scorer_of(self).collect(table, lambda scores: scores.log_density, memberships=False)

    def predict_proba(self, X: Any, *, errors: Any = None) -> Array:
        """Each row's probability of belonging to each component.

        Parameters
        ----------
        X : array-like, table or path, shape (n_rows, n_features)
            Rows in your own units, in any form that `fastgmm.sample` takes. Named columns are matched by
            name.
        errors : array-like or list of str, optional
            The rows' measurement errors, as in `fastgmm.sample`. Without them the rows are taken as exact.

        Returns
        -------
        ndarray of shape (n_rows, K)
        """
        table = self._table(X, errors)
        return scorer_of(self).collect(table, lambda scores: scores.memberships.T, memberships=True)

    def sample(self, n: int, rng: Any = None) -> tuple[Array, Array]:
        """Simulate rows.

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
            The component that each row came from.
        """
        rng = as_generator(rng)
        component_type = component_type_named(self.covariance, self.tails)
        rows, labels = simulate(component_type, self.encoding, values_of(self), check_count("n", n, 0), rng)
        return as_recorded(component_type, self.encoding, values_of(self), rows, rng), labels

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"encoding": self.encoding.to_fields()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "family" in state:  # Pickled by 0.1.0.
            state["covariance"] = state.pop("family").name
        vars(self).update({"tails": None} | state, encoding=Encoding.of_fields(state.get("encoding", {})))

    def __repr__(self) -> str:
        return f"<Mixture of {self.n_components} {self.covariance} components in {self.n_features} features>"


def unchecked_mixture(
    values: FittedParameters, component_type: ComponentType, encoding: Encoding = PLAIN
) -> Mixture:
    """A copy of values that the sampler made. An empty component's may be too wild for the checks."""
    mixture = Mixture.__new__(Mixture)
    shape = component_type.family.public_shape(*values.means.shape)
    mixture.weights = values.weights.copy()
    mixture.means = values.means.copy()
    mixture.covariances = values.blocks.reshape(shape).copy()
    mixture.covariance = component_type.name
    mixture.tails = component_type.tails
    mixture.encoding = encoding
    return mixture


def values_of(mixture: Mixture) -> FittedParameters:
    shape = component_type_named(mixture.covariance).family.block_shape(*mixture.means.shape)
    return FittedParameters(mixture.weights, mixture.means, mixture.covariances.reshape(shape))


def _batch_of_one(mixture: Mixture) -> FittedParameters:
    return FittedParameters(*(array[None] for array in values_of(mixture)))


def parameters_of(mixture: Mixture, units: Units) -> Parameters:
    return component_type_named(mixture.covariance).family.standardised(*_batch_of_one(mixture), units)


def scorer_of(mixture: Mixture) -> Scorer:
    component_type = component_type_named(mixture.covariance, mixture.tails)
    draws = _batch_of_one(mixture)
    return make_scorer(component_type, mixture.encoding, draws, "float64", backend_named(), mixture.weights)
