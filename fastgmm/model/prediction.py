"""Scores and simulates rows from mixtures in fitted units. `Mixture` and `Posterior` both rest on it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgmm.core.arrays import Array
from fastgmm.core.parameters import Parameters
from fastgmm.data.encoding import Encoding
from fastgmm.data.rows import Rows
from fastgmm.data.units import Units
from fastgmm.likelihood.likelihood import COARSEST
from fastgmm.likelihood.scorer import Scorer
from fastgmm.model.components.base import ComponentType
from fastgmm.model.family import variances_of
from fastgmm.passes.backend import Backend

# A marginal density is a difference of the distribution function, over this many sds on each side.
_HALF_INTERVAL = 1e-4


class FittedParameters(NamedTuple):
    """A mixture's parameters in fitted units. They may have leading axes for a batch."""

    weights: Array
    means: Array
    blocks: Array  # Covariances, shaped as `Family.block_shape` says.

    @property
    def variances(self) -> Array:
        return variances_of(self.blocks, *self.means.shape[-2:])


def draw_labels(memberships: Array, rng: np.random.Generator) -> Array:
    """A component for each column of probabilities shaped (K, rows)."""
    running = memberships.cumsum(axis=0)
    thresholds = (1 - rng.random(running.shape[1])) * running[-1]
    return np.count_nonzero(running[:-1] < thresholds, axis=0)


def for_scoring(
    component_type: ComponentType, encoding: Encoding, draws: FittedParameters
) -> tuple[Parameters, Units]:
    """A batch, in units where its heaviest component is near a standard normal, which suits float32."""
    heaviest = draws.weights[0].argmax()
    units = Units(draws.means[0, heaviest].copy(), np.sqrt(draws.variances[0, heaviest]))
    blocks = encoding.scored_blocks(draws.blocks)
    return component_type.family.standardised(draws.weights, draws.means, blocks, units), units


def make_scorer(
    component_type: ComponentType,
    encoding: Encoding,
    draws: FittedParameters,
    precision: str,
    backend: Backend,
    weights: Array,
    tilts: Array | None = None,
    outlier_threshold: Callable[[Rows], Array] | None = None,
) -> Scorer:
    """A scorer that averages over a batch. `weights` are the memberships of a row with nothing observed."""
    parameters, units = for_scoring(component_type, encoding, draws)
    if tilts is not None:
        parameters = parameters.with_tilts(tilts).copy()
    # They are not the units of the fit, so float32 must be judged again.
    if parameters.coarseness()[(draws.weights > 0).any(axis=0)].max() > COARSEST:
        precision = "float64"
    row_scorer = backend.scorer(parameters, encoding.terms(units, component_type.radial), precision)
    return Scorer(row_scorer, units, encoding, weights, outlier_threshold)


def simulate(
    component_type: ComponentType,
    encoding: Encoding,
    mixture: FittedParameters,
    n_rows: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Rows from one mixture, which are ready for `as_recorded`, and their components."""
    labels = rng.choice(len(mixture.weights), n_rows, p=mixture.weights)
    return simulate_given(component_type, encoding, mixture, labels, rng), labels


def simulate_given(
    component_type: ComponentType,
    encoding: Encoding,
    mixture: FittedParameters,
    labels: Array,
    rng: np.random.Generator,
) -> Array:
    """A row from each of these components. A learnt background takes some, and their labels become -1."""
    rows = component_type.simulate(mixture.means, mixture.blocks, labels, rng)
    spacings = np.array([column.support.spacing for column in encoding.ties.columns] if encoding.ties else [])
    if spacings.any():
        # The fitted variance has the twelfth of a step squared that rounding will add once more (Sheppard).
        kept_share = np.maximum(1 - spacings**2 / 12 / mixture.variances, 0)
        centres = mixture.means[labels]
        rows = centres + (rows - centres) * np.sqrt(kept_share)[labels]
    background = encoding.background
    if background is not None and background.is_learnt:
        background.simulate_among(rows, labels, np.exp(background.log_weight), rng)
    return rows


def as_recorded(
    component_type: ComponentType,
    encoding: Encoding,
    typical: FittedParameters,
    rows: Array,
    rng: np.random.Generator,
) -> Array:
    """Rows from mixtures like `typical`, as the user's file would hold them. They are overwritten."""
    sds = np.sqrt(typical.variances)

    def marginal_density(feature: int, values: Array) -> Array:
        density = np.zeros(len(values))
        for weight, mean, sd in zip(typical.weights, typical.means[:, feature], sds[:, feature], strict=True):
            z = -np.abs(values - mean) / sd  # The lower tail keeps its digits.
            mass = component_type.standard_cdf(z + _HALF_INTERVAL) - component_type.standard_cdf(
                z - _HALF_INTERVAL
            )
            density += weight * mass / (2 * _HALF_INTERVAL * sd)
        return density

    return encoding.as_recorded(rows, marginal_density, rng)
