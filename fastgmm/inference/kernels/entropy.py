"""The entropy of assignment that merging two components would remove."""

from typing import Any

from fastgmm.core.arrays import Array
from fastgmm.kernels.elementary import LN2, log2
from fastgmm.kernels.jit import inlined, kernel
from fastgmm.kernels.scratch import zeros
from fastgmm.kernels.tiles import TILE
from fastgmm.kernels.vector import fill, fma, fnma, lanes, load, maximum, total

_LEAST_SHARE = 1e-20  # Keeps logarithms finite.


@inlined
def _share(tiles: Array, tile: int, k: int, row: int) -> Any:
    return maximum(load(tiles, (tile, k, row)), _LEAST_SHARE)


@kernel
def merged_entropies(tiles: Array, pairs: Array) -> Array:
    """In nats, for each pair. The tiles hold memberships, with a line for each component."""
    entropies = zeros((len(pairs),), 0.0)
    for tile in range(len(tiles)):
        for pair in range(len(pairs)):
            bits = fill(tiles, 0.0)
            for row in range(0, TILE, lanes(tiles)):
                first = _share(tiles, tile, pairs[pair, 0], row)
                second = _share(tiles, tile, pairs[pair, 1], row)
                bits = fma(first + second, log2(first + second), bits)
                bits = fnma(first, log2(first), fnma(second, log2(second), bits))
            entropies[pair] += LN2 * total(bits)
    return entropies
