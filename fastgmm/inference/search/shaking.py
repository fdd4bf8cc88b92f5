"""Takes a mixture of many overlapping components from a sample to all rows.

More rows can leave a sample's mode shallow, beside a far better one. Chains would find that one by one, and
so disagree. Gibbs sweeps on a larger sample look for it first.
"""

from fastgmm.core.parameters import Parameters
from fastgmm.core.randomness import Randomness
from fastgmm.inference.problem import Target, chain_keys
from fastgmm.inference.search.em import Mode, run_em
from fastgmm.inference.search.search import FEWEST_STEPS, Search

_EM_STEPS = 40
# A mode is shaken by so many sweeps of so many chains, and again while that gains more than EM leaves undone.
_SWEEPS = 50
_CHAINS = 4
_MOST_SHAKES = 3
_NEW_MODE_GAIN = 30.0


def _swept(search: Search, target: Target, mode: Mode) -> Parameters:
    """Where a few chains get to from a mode."""
    parameters = mode.parameters.repeat(_CHAINS)
    keys = chain_keys(search.rng, _CHAINS)
    for clock in range(_SWEEPS):
        randomness = Randomness(keys, clock)
        sums = target.likelihood.draw(parameters, randomness)
        target.likelihood.ensure_precision(target.model.draw_in_place(parameters, sums, randomness))
    return parameters


def settle_from_afar(search: Search, candidates: list[Parameters]) -> Mode:
    """The best mode of the search's rows that the candidates lead to."""
    larger = search.target.over(search.larger_sample())

    def settle(parameters: Parameters) -> Mode:
        return run_em(larger, parameters, _EM_STEPS, search.effort.tolerance)

    mode = max(map(settle, candidates), key=search.evidence)
    for _ in range(_MOST_SHAKES):
        if larger.meter.out_of_time:
            break
        shaken = settle(run_em(larger, _swept(search, larger, mode), FEWEST_STEPS).parameters)
        gain = search.evidence(shaken) - search.evidence(mode)
        mode = shaken if gain > 0 else mode
        if gain < _NEW_MODE_GAIN:
            break
    return search.settle(mode.parameters)
