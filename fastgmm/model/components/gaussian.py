"""Gaussian components, under any covariance family."""

import dataclasses

import numpy as np
from scipy.special import ndtr

from fastgmm.core.arrays import Array, diagonals
from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import FOR_BIRTHS, STREAM_WORDS, Randomness
from fastgmm.core.sums import Sums
from fastgmm.kernels.driver import share_out
from fastgmm.kernels.linalg import precision_cholesky_of
from fastgmm.kernels.random import branches
from fastgmm.model.components.base import ComponentType
from fastgmm.model.components.gaussian_patch import GaussianPatch
from fastgmm.model.components.prior import ComponentPrior, log_multigamma
from fastgmm.model.family import each_block
from fastgmm.model.kernels import conjugate
from fastgmm.model.patch import Patch

# From this width on, one matrix takes long enough to be worth a thread.
_PARALLEL_WIDTH = 32


def _arguments(prior: ComponentPrior) -> tuple[Array, ...]:
    """As `conjugate.update_components` takes them."""
    wishart = (prior.degrees, prior.scale_shape, prior.scale_rate, prior.floor)
    return *prior.means, *wishart, prior.steps


def _update(
    prior: ComponentPrior,
    parameters: Parameters,
    sums: Sums,
    drawing: bool,
    streams: Array,
    threads: int | None,
) -> float:
    arrays = (parameters.means, parameters.precision_cholesky, sums.packed)
    if parameters.width < _PARALLEL_WIDTH or parameters.precision_cholesky.shape[1] == 1:
        return conjugate.update_components(*arrays, *_arguments(prior), drawing, streams)

    coarseness = 0.0
    for stream, means, cholesky, packed in zip(streams, *arrays, strict=True):
        # Given the scales b, each component is a mixture of its own whose b is fixed.
        wishart = (prior.degrees, prior.scale_shape, prior.scale_rate, prior.floor)
        scales = conjugate.variance_scales(cholesky, *wishart, drawing, stream)
        given_scales = dataclasses.replace(prior, scale_shape=np.zeros_like(scales), scale_rate=scales)
        each_alone = (array.reshape(len(array), 1, *array.shape[1:]) for array in (means, cholesky, packed))
        results = np.zeros(len(means))
        arguments = (*each_alone, _arguments(given_scales), drawing, branches(stream, len(means)), results)
        share_out(conjugate.update_some_chains, arguments, len(means), threads)
        coarseness = max(coarseness, results.max())
    return coarseness


class Gaussian(ComponentType):
    def draw(
        self, prior: ComponentPrior, parameters: Parameters, sums: Sums, streams: Array, threads: int | None
    ) -> float:
        return _update(prior, parameters, sums, True, streams, threads)

    def estimate(
        self, prior: ComponentPrior, parameters: Parameters, sums: Sums, threads: int | None
    ) -> float:
        unused_streams = np.zeros((parameters.batch, STREAM_WORDS), np.uint64)
        return _update(prior, parameters, sums, False, unused_streams, threads)

    def propose_empty(
        self, prior: ComponentPrior, mixture: Parameters, empty: Array, randomness: Randomness
    ) -> bool:
        if self.family.tied:
            return True
        cholesky = mixture.precision_cholesky[0]
        born = cholesky[empty]
        (stream,) = randomness.streams(FOR_BIRTHS)
        above_floor = conjugate.propose_precisions(
            cholesky[~empty], prior.degrees, prior.scale_shape, prior.scale_rate, prior.floor, stream, born
        )
        cholesky[empty] = born
        return above_floor

    def log_prior(self, prior: ComponentPrior, parameters: Parameters) -> Array:
        width = parameters.width
        half_log_precision = np.log(diagonals(parameters.precision_cholesky)).sum(-1)
        blocks = (prior.degrees + width + 1) * half_log_precision - log_multigamma(prior.degrees / 2, width)
        scale_term, _ = prior.scale_terms(parameters.precision_cholesky)
        return prior.means.log_prob(parameters.means).sum(1) + blocks.sum((1, 2)) + scale_term

    def occam_factor(self, prior: ComponentPrior, estimate: Parameters, counts: Array) -> Array:
        width = estimate.width
        # The means: their prior, less the peak of a Normal with the information of the rows and the prior.
        precisions = diagonals(estimate.each_cholesky()).reshape(estimate.means.shape) ** 2
        information = counts[..., None] * precisions + prior.means.precision_at(estimate.means)
        for_means = prior.means.log_prob(estimate.means) - 0.5 * np.log(information / (2 * np.pi)).sum(-1)

        # The covariances: their prior, less the peak of a Wishart with the rows' degrees of freedom added.
        half_degrees = (prior.degrees + self.family.pool_counts(counts, estimate.n_features)) / 2
        peak = width * half_degrees * (np.log(half_degrees) - 1) - log_multigamma(half_degrees, width)
        half_log_precision = np.log(diagonals(estimate.precision_cholesky)).sum(-1)
        log_prior = prior.degrees * half_log_precision - log_multigamma(prior.degrees / 2, width)
        scale_term, _ = prior.scale_terms(estimate.precision_cholesky)
        return for_means.sum(1) + (log_prior - peak).sum((1, 2)) + scale_term

    def patch(self, prior: ComponentPrior, mode: Parameters, counts: Array, moving: Array) -> Patch:
        return GaussianPatch(self.family, prior, mode, counts, moving)

    def simulate(self, means: Array, blocks: Array, labels: Array, rng: np.random.Generator) -> Array:
        rows = rng.standard_normal((len(labels), means.shape[1]))
        blocks = each_block(blocks, len(means))
        order = np.argsort(labels, kind="stable")
        present, starts = np.unique(labels[order], return_index=True)
        for k, members in zip(present, np.split(order, starts[1:]), strict=False):
            if blocks.shape[-1] == 1:
                offsets = rows[members] * np.sqrt(blocks[k]).ravel()
            else:
                offsets = rows[members] @ np.linalg.inv(precision_cholesky_of(blocks[k, 0])).T
            rows[members] = means[k] + offsets
        return rows

    def standard_cdf(self, z: Array) -> Array:
        return ndtr(z)
