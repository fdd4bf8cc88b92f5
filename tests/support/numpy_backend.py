"""A back end: the draw and expect passes in plain NumPy. It leaves the rest to the CPU back end."""

import numpy as np
from scipy.special import logsumexp

from fastgmm.core.sums import Sums
from fastgmm.kernels.random import fill_row_uniforms
from fastgmm.passes.cpu.backend import CpuBackend


class NumpyBackend(CpuBackend):
    def sums(self, shard, parameters, terms, randomness):
        has_terms = len(terms.piled) or len(terms.steps) or terms.has_background or terms.radial is not None
        if has_terms or len(shard.irregular) or parameters.n_levels:
            return super().sums(shard, parameters, terms, randomness)
        rows = shard.tiles.swapaxes(1, 2).reshape(-1, parameters.n_features)[: shard.n_rows]
        offsets = rows - parameters.means[:, :, None]  # (chain, component, row, feature)
        in_blocks = offsets.reshape(*offsets.shape[:3], -1, parameters.width)

        cholesky = parameters.each_cholesky()
        distances = np.square(np.einsum("ckbij,cknbj->cknbi", cholesky, in_blocks)).sum(axis=(3, 4))
        constants = parameters.log_weights + np.log(np.einsum("ckbii->ckbi", cholesky)).sum(axis=(2, 3))
        scores = constants[..., None] - (distances + parameters.n_features * np.log(2 * np.pi)) / 2
        log_densities = logsumexp(scores, axis=1)
        shares = np.exp(scores - log_densities[:, None])
        if randomness is not None:
            shares = self._draw(shares, shard, randomness)

        sums = Sums.zeros(parameters)
        sums.set_totals(log_densities.sum(axis=1), outliers=0)
        sums.counts[:] = shares.sum(axis=2)
        sums.scales[:] = sums.counts
        sums.first[:] = np.einsum("ckn,cknd->ckd", shares, offsets)
        sums.lower_second[:] = np.tril(np.einsum("ckn,cknbi,cknbj->ckbij", shares, in_blocks, in_blocks))
        return sums

    def _draw(self, shares, shard, randomness):
        """A row's uniform depends on its place in the data alone, so every back end draws the same labels."""
        drawn = np.zeros_like(shares)
        uniforms = np.empty(shard.tiles[:, 0].shape, shard.tiles.dtype)
        for chain, key in enumerate(randomness.keys):
            fill_row_uniforms(key, randomness.clock, shard.first_tile, uniforms)
            labels = (shares[chain].cumsum(axis=0)[:-1] < uniforms.ravel()[: shard.n_rows]).sum(axis=0)
            drawn[chain, labels, np.arange(shard.n_rows)] = 1
        return drawn
