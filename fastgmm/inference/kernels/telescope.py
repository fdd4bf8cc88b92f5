"""Many telescoping sweeps in a row, on rows so few that Python would take most of each sweep's time.

`inference.moves.telescope` makes the same sweep one at a time, and explains it.
"""

import math
from typing import NamedTuple

from numpy import bool_, int64, uint64

from fastgmm.core.arrays import Array
from fastgmm.core.randomness import FOR_BIRTHS, FOR_PARAMETERS, STREAM_WORDS
from fastgmm.core.sums import COUNT, LOG_LIKELIHOOD, OUTLIERS
from fastgmm.kernels import random, rounding
from fastgmm.kernels.jit import helper, kernel
from fastgmm.kernels.scratch import zeros
from fastgmm.model.kernels import conjugate
from fastgmm.model.kernels.weights import update_weights
from fastgmm.passes.cpu.kernels.tiled import passes


class States(NamedTuple):
    """Every chain's mixture and latest sums, with room for the most components that there may be."""

    sizes: Array
    log_weights: Array
    means: Array
    precision_cholesky: Array
    sums: Array
    coarseness: Array  # The greatest that each chain has met.


class Target(NamedTuple):
    """The posterior."""

    tiles: Array  # (chain, tile, line, row), where one chain's may serve all.
    n_rows: int
    piled: Array
    steps: Array
    background: Array
    tied: bool
    sizes: Array  # The values that K may take, in order.
    log_size_prior: Array
    concentration: float
    # As in `ComponentPrior`.
    means: tuple[Array, Array, Array]
    degrees: Array
    scale_shape: Array
    scale_rate: Array
    floor: Array


@helper
def tabulate_sizes(target: Target, filled: int, rows: float, running: Array) -> None:
    """The running sum of the masses of each K given the partition, as `KPrior.given_partition` has them."""
    top = -math.inf
    for place in range(len(running)):
        size = target.sizes[place]
        running[place] = -math.inf
        if size >= filled:
            shape = size * target.concentration
            labellings = math.lgamma(size + 1.0) - math.lgamma(size - filled + 1.0)
            dirichlet = math.lgamma(shape) - math.lgamma(shape + rows)
            running[place] = target.log_size_prior[place] + labellings + dirichlet
            top = max(top, running[place])
    mass = 0.0
    for place in range(len(running)):
        mass += math.exp(running[place] - top)
        running[place] = mass


@helper
def _copy(source: Array, target: Array) -> None:
    for place in range(len(source)):
        target[place] = source[place]


@kernel
def _resize(target: Target, states: States, chain: int, filled: int, size: int, stream: Array) -> None:
    """Go to `size` components, with new empty ones in random places, unless one is below the floor."""
    old_size = states.sizes[chain]
    means = states.means[chain]
    sums = states.sums[chain]
    cholesky = states.precision_cholesky[chain]
    # The filled components come first here, and the empty ones after them.
    new_means = zeros((size, means.shape[1]), means)
    new_sums = zeros((size, sums.shape[1]), means)
    new_cholesky = zeros((size, cholesky.shape[1], cholesky.shape[2], cholesky.shape[3]), means)
    flat = cholesky.reshape(len(cholesky), -1)
    new_flat = new_cholesky.reshape(size, -1)
    kept = 0
    for k in range(old_size):
        if sums[k, COUNT] > 0:
            _copy(means[k], new_means[kept])
            _copy(sums[k], new_sums[kept])
            _copy(flat[k % len(flat)], new_flat[kept])
            kept += 1
    if size > filled and not target.tied:
        wishart = (target.degrees, target.scale_shape, target.scale_rate, target.floor)
        if not conjugate.propose_precisions(new_cholesky[:filled], *wishart, stream, new_cholesky[filled:]):
            return

    empty_left = size - filled
    next_filled = 0
    for k in range(size):
        if random.uniform_pair(stream)[0] * (size - k) < empty_left:
            empty_left -= 1
            source = filled + empty_left
        else:
            source = next_filled
            next_filled += 1
        _copy(new_means[source], means[k])
        _copy(new_sums[source], sums[k])
        if not target.tied:
            _copy(new_flat[source], flat[k])
    states.sizes[chain] = size


@kernel
def _view(states: States, chain: int, tied: bool) -> tuple[Array, Array, Array, Array]:
    """One chain's log weights, means, W and sums, as a batch of one."""
    size = states.sizes[chain]
    means = states.means[chain, :size]
    cholesky = states.precision_cholesky[chain, : 1 if tied else size]
    sums = states.sums[chain, :size]
    return (
        states.log_weights[chain, :size].reshape(1, size),
        means.reshape((1, *means.shape)),
        cholesky.reshape((1, *cholesky.shape)),
        sums.reshape((1, *sums.shape)),
    )


@kernel
def sweep_chains(
    target: Target, states: States, keys: Array, first_clock: int, sweeps: int, start: int, stop: int
) -> None:
    """Sweep the chains from `start` to `stop` in place. Each sweep takes one tick of the clock."""
    most = states.means.shape[1]
    drawing = bool_(True)  # Numba would compile the callees anew for a literal.
    streams = zeros((1, STREAM_WORDS), uint64(0))
    stream = streams[0]
    part_log_weights, part_centres, part_precisions = target.means
    # A table for each number of filled components, and how many rows they held when it was made, plus 1.
    tables = zeros((most + 1, len(target.sizes)), states.means)
    table_rows = zeros((most + 1,), int64(0))
    # A study never has an unknown K.
    no_tilts = zeros((0, 0, 0), states.means)
    no_spans = zeros((0, 3), int64(0))
    no_firsts = zeros((0,), int64(0))
    for chain in range(start, stop):
        tiles = target.tiles[chain % len(target.tiles)]
        key = keys[chain : chain + 1]
        for clock in range(first_clock, first_clock + sweeps):
            # The labels.
            log_weights, means, cholesky, sums = _view(states, chain, target.tied)
            flat_sums = sums.reshape(-1)
            for place in range(len(flat_sums)):
                flat_sums[place] = 0.0
            if len(target.steps):
                rounding.divide_by_grid_masses(log_weights, cholesky, target.steps)
            passes.sum_stripes(
                tiles, target.n_rows, int64(0), len(tiles), log_weights, means, cholesky,
                target.piled, target.steps, target.background, None, drawing, key, clock,
                no_tilts, no_spans, no_firsts, no_tilts, sums.reshape((1, *sums.shape)), int64(0), int64(1),
            )  # fmt: skip
            filled = 0
            log_likelihood = 0.0
            outliers = sums[0, 0, OUTLIERS]
            for k in range(sums.shape[1]):
                filled += 1 if sums[0, k, COUNT] > 0 else 0
                log_likelihood += sums[0, k, LOG_LIKELIHOOD]
                sums[0, k, LOG_LIKELIHOOD] = 0.0
            sums[0, 0, OUTLIERS] = 0.0

            # K, given the partition.
            rows = target.n_rows - int64(outliers)
            running = tables[filled]
            if table_rows[filled] != rows + 1:
                tabulate_sizes(target, filled, float(rows), running)
                table_rows[filled] = rows + 1
            random.open_stream(stream, key[0], int64(0), clock, FOR_BIRTHS)
            threshold = random.uniform_pair(stream)[0] * running[-1]
            place = 0
            while running[place] < threshold:
                place += 1
            size = target.sizes[place]
            if size != filled or size != states.sizes[chain]:
                _resize(target, states, chain, filled, size, stream)
                log_weights, means, cholesky, sums = _view(states, chain, target.tied)

            # The parameters, given both.
            random.open_stream(stream, key[0], int64(0), clock, FOR_PARAMETERS)
            update_weights(log_weights, sums, target.concentration, drawing, streams)
            coarseness = conjugate.update_components(
                means, cholesky, sums, part_log_weights, part_centres, part_precisions, target.degrees,
                target.scale_shape, target.scale_rate, target.floor, target.steps, drawing, streams,
            )  # fmt: skip
            states.coarseness[chain] = max(states.coarseness[chain], coarseness)
            sums[0, 0, LOG_LIKELIHOOD] = log_likelihood
            sums[0, 0, OUTLIERS] = outliers
