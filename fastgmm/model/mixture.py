"""One value of the parameters."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastgmm.data.encoding import PLAIN, Encoding
from fastgmm.data.units import Units
from fastgmm.engines.scorer import Scorer
from fastgmm.errors import check_count
from fastgmm.kernels.layout import Array, Parameters
from fastgmm.kernels.prediction import LOG_DENSITY, MEMBERSHIP
from fastgmm.model.family import (
    Family,
    diagonals,
    family_named,
    precision_cholesky_of,
    standardised,
    units_of,
    variances_of,
)


def finite_array(name: str, value: Any) -> Array:
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must hold real numbers, not {value!r:.40}") from None
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite")
    return array


def as_generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise ValueError(
            f"rng must be None, a whole number from 0 up or a NumPy Generator, not {rng!r}"
        ) from None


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


def draw_labels(memberships: Array, rng: np.random.Generator) -> Array:
    """A component for each column of probabilities shaped (K, rows)."""
    running = memberships.cumsum(axis=0)
    return (running[:-1] < (1 - rng.random(running.shape[1])) * running[-1]).sum(axis=0)


def draw_rows(
    means: Array, blocks: Array, labels: Array, rng: np.random.Generator, encoding: Encoding = PLAIN
) -> Array:
    """A row from component `labels[n]` for each n, ready for `encoding` to round it."""
    rows = rng.standard_normal((len(labels), means.shape[1]))
    order = np.argsort(labels, kind="stable")
    present, starts = np.unique(labels[order], return_index=True)
    for k, members in zip(present, np.split(order, starts[1:]), strict=False):
        block = blocks[k % len(blocks)]
        if block.shape[-1] == 1:
            rows[members] = means[k] + rows[members] * np.sqrt(block).ravel()
        else:
            rows[members] = means[k] + rows[members] @ np.linalg.inv(precision_cholesky_of(block)[0]).T
    spacings = np.array([column.support.spacing for column in encoding.ties.columns] if encoding.ties else [])
    if spacings.any():
        # The fitted variance has the twelfth of a step squared that rounding will add once more (Sheppard).
        kept_share = np.maximum(1 - spacings**2 / 12 / variances_of(blocks, *means.shape), 0)
        rows = means[labels] + (rows - means[labels]) * np.sqrt(kept_share)[labels]
    return rows


class Mixture:
    """A Gaussian mixture with weights (K,), means (K, D) and covariances shaped as in scikit-learn.

    That is (K, D, D) for "full", (K, D) for "diag", (K,) for "spherical" and (D, D) for "tied".
    One that comes from a fit reads X as the fit did: by the names of its columns, through its transform.
    """

    encoding = PLAIN

    def __init__(
        self, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike, covariance: str = "full"
    ) -> None:
        family = family_named(covariance)
        weights = finite_array("weights", weights)
        means = finite_array("means", means)
        covariances = finite_array("covariances", covariances)
        if weights.ndim != 1 or (weights < 0).any() or abs(weights.sum() - 1) > 1e-6:
            raise ValueError("weights must be a list of non-negative numbers that sum to 1")
        if means.ndim != 2 or len(means) != len(weights) or not means.size:
            raise ValueError(f"means must have shape ({len(weights)}, features), not {means.shape}")
        shape = family.public_shape(*means.shape)
        if covariances.shape != shape:
            raise ValueError(
                f"covariances must have shape {shape} for covariance={covariance!r}, not {covariances.shape}"
            )
        self._set(weights / weights.sum(), means, covariances, family)
        _check_definite(self.blocks)

    def _set(self, weights: Array, means: Array, covariances: Array, family: Family) -> None:
        self.weights = weights
        self.means = means
        self.family = family
        self.covariances = covariances.reshape(family.public_shape(*means.shape))

    @classmethod
    def of_draw(
        cls, weights: Array, means: Array, covariances: Array, family: Family, encoding: Encoding = PLAIN
    ) -> "Mixture":
        """A copy of values that the sampler made, which need no checks."""
        mixture = cls.__new__(cls)
        mixture._set(weights.copy(), means.copy(), covariances.copy(), family)
        mixture.encoding = encoding
        return mixture

    @property
    def covariance(self) -> str:
        return self.family.name

    @property
    def n_components(self) -> int:
        return len(self.weights)

    @property
    def n_features(self) -> int:
        return int(self.means.shape[1])

    @property
    def blocks(self) -> Array:
        return self.covariances.reshape(self.family.block_shape(*self.means.shape))

    def parameters(self, units: Units) -> Parameters:
        return standardised(self.weights[None], self.means[None], self.blocks[None], units)

    def scorer(self) -> Scorer:
        draws = self.weights[None], self.means[None], self.encoding.scored_blocks(self.blocks)[None]
        units = units_of(*draws)
        return Scorer(standardised(*draws, units), units, "float64", encoding=self.encoding)

    def _results(self, X: Any, lines: int | slice, memberships: bool) -> Array:
        table = self.encoding.table(X, self.n_features)
        return self.scorer().collect(table, memberships, lambda results: results[lines].T)

    def log_prob(self, X: Any) -> Array:
        """Each row's log density, with its assignment summed out."""
        return self._results(X, LOG_DENSITY, memberships=False)

    def predict_proba(self, X: Any) -> Array:
        """Each row's probability of belonging to each component, shaped (N, K)."""
        return self._results(X, slice(MEMBERSHIP, None), memberships=True)

    def sample(self, n: int, rng: Any = None) -> tuple[Array, Array]:
        """Simulate n rows; return them and their components."""
        rng = as_generator(rng)
        labels = rng.choice(self.n_components, check_count("n", n, 0), p=self.weights)
        rows = draw_rows(self.means, self.blocks, labels, rng, self.encoding)
        return self.as_recorded(rows, rng), labels

    def as_recorded(self, rows: Array, rng: np.random.Generator) -> Array:
        """Rows that components drew, as the user's file would hold them. They are overwritten."""
        return self.encoding.as_recorded(rows, self._marginal_density, rng)

    def _marginal_density(self, feature: int, values: Array) -> Array:
        variances = variances_of(self.blocks, *self.means.shape)[:, feature]
        density = np.zeros(len(values))
        for weight, mean, variance in zip(self.weights, self.means[:, feature], variances, strict=True):
            density += weight * np.exp(-0.5 * (values - mean) ** 2 / variance) / np.sqrt(2 * np.pi * variance)
        return density

    def __repr__(self) -> str:
        return f"<Mixture of {self.n_components} {self.covariance} components in {self.n_features} features>"
