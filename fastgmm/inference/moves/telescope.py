"""The Gibbs sweep where K is unknown: the telescoping sampler (Fruehwirth-Schnatter et al. 2021).

Between the labels and the parameters, it redraws K given the partition of the rows, and adds or drops empty
components to match.
"""

import numpy as np

from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums
from fastgmm.inference.chains import Chains
from fastgmm.model.k_prior import KPrior


def _resize(
    chains: Chains, k_prior: KPrior, chain: int, drawn: Sums, rng: np.random.Generator
) -> tuple[Parameters, Sums]:
    """Redraw one chain's K and its empty components given the partition, as a Metropolis step.

    The proposal is their conditional without the floor, so it is accepted if it respects the floor.
    """
    model = chains.model
    mixture = chains.parameters.member(chain)
    own = drawn[chain : chain + 1]
    sums = own[:, : mixture.n_components]
    filled = np.flatnonzero(sums.counts[0])
    rows_in_components = chains.likelihood.n_rows - round(float(own.outliers[0]))
    size = k_prior.draw(len(filled), rows_in_components, model.weights.concentration, rng)
    if size == len(filled) == mixture.n_components:
        return mixture, sums

    # Empty components go to random places: moves that tell components by their place need that.
    empty = rng.permutation(size) >= len(filled)
    sources = np.zeros(size, int)
    sources[~empty] = filled
    proposal = mixture.select(sources)
    resized = sums[:, sources]
    resized.packed[:, empty] = 0
    randomness = chains.randomness.of_chain(chain)
    if empty.any() and not model.component_type.propose_empty(model.prior, proposal, empty, randomness):
        return mixture, sums
    return proposal, resized


def telescoping_sweep(chains: Chains, k_prior: KPrior) -> None:
    drawn = chains.likelihood.draw(chains.parameters, chains.randomness)
    rng = chains.generator()
    resized = [_resize(chains, k_prior, chain, drawn, rng) for chain in range(len(chains.keys))]
    for chain, (mixture, sums) in enumerate(resized):
        coarseness = chains.model.draw_in_place(mixture, sums, chains.randomness.of_chain(chain))
        chains.likelihood.ensure_precision(coarseness)

    parameters = Parameters.stack([mixture for mixture, _ in resized])
    kept = Sums.zeros(parameters)
    kept.set_totals(drawn.log_likelihood, drawn.outliers)
    for chain, (mixture, sums) in enumerate(resized):
        kept.counts[chain, : mixture.n_components] = sums.counts[0]
    chains.move_to(parameters, counted=kept)
