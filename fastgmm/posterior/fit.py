"""A run's draws in order, with its record and its verdict."""

import functools
from typing import TypeVar

from fastgmm.core.arrays import Array
from fastgmm.data.transform import Transform
from fastgmm.model.components import component_type_named
from fastgmm.passes.backend import Backend
from fastgmm.posterior import storage
from fastgmm.posterior.assessment import Assessment
from fastgmm.posterior.convergence import Verdict, judge
from fastgmm.posterior.draws import Draws
from fastgmm.posterior.empirical import Empirical
from fastgmm.posterior.predictor import Predictor
from fastgmm.posterior.proportions import Proportions
from fastgmm.posterior.relabel import reorder
from fastgmm.posterior.run import Run


class Fit(Proportions):
    """What inference and clustering need of a posterior. `fastgmm.Posterior` adds the methods for users."""

    def __init__(self, aligned: Draws, whole: Draws, covariance: str, run: Run, backend: Backend) -> None:
        self.aligned = aligned
        self.whole = whole  # Every draw. Where K is fixed, it is `aligned` itself.
        self.covariance = covariance
        self.run = run
        self.predictor = Predictor(aligned, whole, component_type_named(covariance, run.tails), run, backend)

    def _grouped(self, by_component: Array) -> Array:
        return by_component

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The names of the fitted columns, if they had any. After a reduction: "axis 1" and so on."""
        return self.run.encoding.columns

    @property
    def transform(self) -> Transform:
        """What is done to the cells of every X. Means and covariances are of the result."""
        return self.run.encoding.transform

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return int(self.aligned.means.shape[3])

    @property
    def weights(self) -> Empirical:
        """Draws of the weights, shaped (chain, draw, K). In a study they are those of all rows together."""
        return Empirical(self.aligned.weights)

    @property
    def means(self) -> Empirical:
        """Draws of the means, shaped (chain, draw, K, n_features)."""
        return Empirical(self.aligned.means)

    @property
    def covariances(self) -> Empirical:
        """Draws of the covariances. After (chain, draw), they are shaped as in `Mixture`.

        With `tails` they are scale matrices.
        """
        chains, draws, components, features = self.aligned.means.shape
        shape = self.predictor.component_type.family.public_shape(components, features)
        return Empirical(self.aligned.blocks.reshape(chains, draws, *shape))

    @property
    def outlier_weight(self) -> Empirical:
        """Draws of the background's share with `outliers=True`; else 0. `weights` are of the rest."""
        return Empirical(self.aligned.outlier_weights)

    @property
    def n_components(self) -> Empirical:
        """Draws of K, which counts empty components too."""
        return Empirical(self.whole.sizes.astype(int))

    @property
    def n_clusters(self) -> Empirical:
        """Draws of the number of components that hold rows."""
        return Empirical(self.whole.n_clusters)

    @functools.cached_property
    def verdict(self) -> Verdict:
        """The worst R-hat and ESS of each component, on which `converged` rests."""
        return judge(self.aligned, self.whole)

    @property
    def converged(self) -> bool:
        """Whether the search and the run finished, and the chains agree and hold enough effective draws."""
        return self.run.is_thorough and self.verdict.converged

    def stored(self) -> storage.Stored:
        """What `save` writes."""
        return storage.Stored(
            self.covariance, self.run, self.aligned, None if self.run.fixed_k else self.whole
        )


Kind = TypeVar("Kind", bound=Fit)


def fit_of(kind: type[Kind], assessment: Assessment, covariance: str, run: Run, backend: Backend) -> Kind:
    """It takes over the assessment's draws, and puts their components in order."""
    reorder(assessment.comparable, assessment.order)
    fit = kind(assessment.comparable, assessment.whole, covariance, run, backend)
    if "verdict" in vars(assessment):  # It is dear, so it is found once at most.
        fit.verdict = assessment.verdict
    return fit
