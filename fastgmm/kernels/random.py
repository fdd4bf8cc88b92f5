"""Counter-based random numbers: Philox4x32-10 (Salmon, Moraes, Dror and Shaw 2011).

A number depends only on its chain's key, the chain's clock, its purpose and its index, so neither the
thread that asks nor the order of asking can change it.
"""

import math
from typing import Any

import numpy as np
from numpy import uint64

from fastgmm.core.arrays import Array
from fastgmm.core.randomness import FOR_TILES
from fastgmm.kernels.jit import helper, inlined, kernel
from fastgmm.kernels.tiles import TILE

_LOW = uint64(0xFFFFFFFF)
_HALF = uint64(32)
_ONE = np.float64(1).view(uint64)
_QUARTER = TILE // 4


@inlined
def philox(key: Any, index: Any, clock: Any, purpose: Any) -> tuple[Any, Any, Any, Any]:
    """Four 32-bit words from a 64-bit key and the counter (index, clock, purpose)."""
    a = uint64(index) & _LOW
    b = uint64(index) >> _HALF
    c = uint64(clock) & _LOW
    d = uint64(purpose) & _LOW
    low_key = key & _LOW
    high_key = key >> _HALF
    for _ in range(10):
        first = a * uint64(0xD2511F53)
        second = c * uint64(0xCD9E8D57)
        a = (second >> _HALF) ^ b ^ low_key
        b = second & _LOW
        c = (first >> _HALF) ^ d ^ high_key
        d = first & _LOW
        low_key = (low_key + uint64(0x9E3779B9)) & _LOW
        high_key = (high_key + uint64(0xBB67AE85)) & _LOW
    return a, b, c, d


@inlined
def _midpoint(word: Any) -> Any:
    """(word + 0.5) / 2 ** 32. AVX2 cannot convert 64-bit integers, so the word is written into a mantissa."""
    return uint64(word << uint64(20) | _ONE).view(np.float64) - (1 - 2.0**-33)


@inlined
def _fill_tile(key: Any, first: Any, clock: Any, purpose: Any, out: Array) -> None:
    for lane in range(_QUARTER):
        a, b, c, d = philox(key, first + lane, clock, purpose)
        out[lane] = _midpoint(a)
        out[lane + _QUARTER] = _midpoint(b)
        out[lane + 2 * _QUARTER] = _midpoint(c)
        out[lane + 3 * _QUARTER] = _midpoint(d)


@helper
def tile_uniforms(key: Any, clock: int, tile: int, out: Array) -> None:
    """One uniform per row: the midpoint of one of 2 ** 32 cells, so never 0. float32 may round it up to 1."""
    _fill_tile(key, tile * _QUARTER, clock, FOR_TILES, out)


@helper
def fill_uniforms(stream: Array, out: Array) -> None:
    """The same, from a stream."""
    _fill_tile(stream[0], np.int64(stream[1]), stream[2], stream[3], out)
    stream[1] += uint64(_QUARTER)


@kernel
def fill_row_uniforms(key: Any, clock: int, first_tile: int, out: Array) -> None:
    """The uniforms that a draw pass uses, shaped (tiles, TILE), for checking it."""
    for tile in range(len(out)):
        tile_uniforms(key, clock, first_tile + tile, out[tile])


@helper
def open_stream(stream: Array, key: Any, index: int, clock: int, purpose: int) -> None:
    """Point four uint64 words at the numbers from `index` on."""
    stream[0] = key
    stream[1] = index
    stream[2] = clock
    stream[3] = purpose


def branches(stream: Array, count: int) -> Array:
    """Streams that begin far enough along this one never to meet it, or each other."""
    streams = np.tile(stream, (count, 1))
    streams[:, 1] += np.arange(1, count + 1, dtype=np.uint64) << _HALF
    return streams


@helper
def uniform_pair(stream: Array) -> tuple[float, float]:
    a, b, c, d = philox(stream[0], stream[1], stream[2], stream[3])
    stream[1] += uint64(1)
    first = (a << uint64(20)) ^ (b >> uint64(12))
    second = (c << uint64(20)) ^ (d >> uint64(12))
    return (np.int64(first) + 0.5) * 2.0**-52, (np.int64(second) + 0.5) * 2.0**-52


@helper
def normal(stream: Array) -> float:
    """Marsaglia's polar method."""
    while True:
        u, v = uniform_pair(stream)
        u = 2 * u - 1
        v = 2 * v - 1
        radius = u * u + v * v
        if radius < 1:
            return u * math.sqrt(-2 * math.log(radius) / radius)


@helper
def log_gamma(stream: Array, shape: float) -> float:
    """The log of a Gamma(shape, 1) draw (Marsaglia and Tsang 2000); the draw itself may underflow."""
    centre = shape + 2 / 3 if shape < 1 else shape - 1 / 3
    while True:
        z = normal(stream)
        step = z / math.sqrt(9 * centre)
        if step <= -1:
            continue
        u, boost = uniform_pair(stream)
        log_cube = 3 * math.log1p(step)
        squeezed = u < 1 - 0.0331 * z * z * z * z
        if squeezed or math.log(u) < z * z / 2 + centre * (log_cube - math.expm1(log_cube)):
            return math.log(centre) + log_cube + (math.log(boost) / shape if shape < 1 else 0.0)


@helper
def bounded_gamma(stream: Array, shape: float, bound: float) -> float:
    """A Gamma(shape, 1) draw, given that it is at most `bound`."""
    if bound >= shape - 0.5 * (math.sqrt(shape) if shape > 1 else shape):
        while True:
            value = math.exp(log_gamma(stream, shape))
            if not value > bound:
                return value
    # The log of the draw has a concave log density, so its tangent at the bound is an envelope.
    while True:
        u, v = uniform_pair(stream)
        drop = math.log(u) / (shape - bound)
        if not math.log(v) > -bound * (math.expm1(drop) - drop):
            return bound * math.exp(drop)


@helper
def chi_squared(stream: Array, degrees: float) -> float:
    return 2 * math.exp(log_gamma(stream, degrees / 2)) if degrees > 0 else 0.0


@helper
def binomial(stream: Array, trials: float, chance: float) -> float:
    """How many of `trials` uniforms fall below `chance`, in time that barely grows with them."""
    below = 0.0
    # Draw the order statistic expected to lie nearest `chance`; only one side of it stays in doubt.
    while trials * chance > 20 and trials * (1 - chance) > 20:
        rank = np.floor((trials + 1) * chance)
        cut = 1 / (1 + math.exp(log_gamma(stream, trials + 1 - rank) - log_gamma(stream, rank)))
        if cut <= chance:
            below = below + rank
            trials = trials - rank
            chance = (chance - cut) / (1 - cut)
        else:
            trials = rank - 1
            chance = chance / cut
    rare = chance if chance < 0.5 else 1 - chance
    hits = 0.0
    left = uniform_pair(stream)[0]
    if left > 1 - trials * rare:
        mass = math.exp(trials * math.log1p(-rare))
        while left > mass > 0 and hits < trials:
            left = left - mass
            hits = hits + 1
            mass *= (trials - hits + 1) / hits * rare / (1 - rare)
    return below + (hits if chance < 0.5 else trials - hits)
