"""Finds where a component's rows are denser than it says, as they are about a tight cluster inside it.

Under the component, its whitened rows map to uniform points in a cube. A Z-order curve through the cube
keeps neighbours together and keeps volumes, so along the curve the rows are uniform on a line. A crowd is
then a short stretch of the line with many rows on it, which one sort finds.
"""

import functools
import itertools

import numpy as np
from scipy.special import ndtr

from fastgmm.core.arrays import Array

_CODE_BITS = 48  # float64 holds them exactly.
_MOST_AXES = 24  # So that each has two bits or more.
_MOST_AXIS_BITS = 16  # Keeps the table of `_interleaved` small.
_CROWD_SIZES = (8, 32, 128, 512)  # Any crowd is within a factor of 2 of one of these, or larger.
# The curve's jumps can cut a crowd to pieces. They fall elsewhere under another shift.
_CURVES = 2
# A crowd may be tight in only some features, as a star cluster is in its motions. So planes get curves too.
_PLANES = 6
# In log likelihood. A false crowd can be so fine that the kernels must be compiled for float64.
_BEYOND_CHANCE = 6


@functools.cache
def _interleaved(axes: int, bits: int) -> Array:
    """Each number of so many bits, with room for the other axes' bits between its own."""
    numbers = np.arange(1 << bits)
    return sum((numbers >> bit & 1) << bit * axes for bit in range(bits))  # type: ignore[return-value]


def _along_curve(uniforms: Array) -> Array:
    """Where feature-major points of the unit cube lie along the curve, from 0 to 1."""
    axes = len(uniforms)
    if axes == 1:  # The cells below would be too few to tell many rows apart.
        return uniforms[0] % 1
    bits = min(_MOST_AXIS_BITS, _CODE_BITS // axes)
    cells = (uniforms * (1 << bits)).astype(np.int64) % (1 << bits)
    codes = np.zeros(uniforms.shape[1], np.int64)
    for axis, line in enumerate(cells):
        codes |= _interleaved(axes, bits)[line] << axis
    return codes / 2.0 ** (axes * bits)


def densest_crowd(white: Array, rng: np.random.Generator) -> Array:
    """The places of the rows that a standard normal explains worst by their closeness. They may be none."""
    features, rows = white.shape
    uniforms = ndtr(white[rng.permutation(features)[:_MOST_AXES]])
    crowd = np.empty(0, int)
    most_surprise = 0.0
    planes = [list(pair) for pair in itertools.combinations(range(len(uniforms)), 2)] if features > 2 else []
    for cube in [uniforms] * _CURVES + [uniforms[plane] for plane in (planes * _CURVES)[:_PLANES]]:
        line = _along_curve(cube + rng.random((len(cube), 1)))
        order = line.argsort()
        line = line[order]
        for size in (size for size in _CROWD_SIZES if 4 * size <= rows):
            stretches = line[size:] - line[:-size]
            start = stretches.argmin()
            expected = rows * max(stretches[start], 2.0**-_CODE_BITS)
            surprise = size * np.log(size / expected) - size + expected  # A Poisson log likelihood ratio.
            if surprise > most_surprise:
                crowd = order[start : start + size + 1]
                most_surprise = surprise
    # Among so many stretches, chance alone reaches about the log of their number.
    return crowd if most_surprise > np.log(rows) + _BEYOND_CHANCE else crowd[:0]
