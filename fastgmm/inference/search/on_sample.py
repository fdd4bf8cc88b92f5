"""The repairs that are tried on a sample, where passes are cheap enough to try many."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from fastgmm.core.parameters import Parameters
from fastgmm.inference.search.births import best_birth
from fastgmm.inference.search.em import Mode, lacking, run_em
from fastgmm.inference.search.repairs import Repair, apply_repairs, disjoint
from fastgmm.inference.search.search import Search

# Steps of EM: for the neighbours of a new component to make room; to rank rival merges.
_ADJUSTING_STEPS = 8
_SCREENING_STEPS = 5
_MERGES_SCREENED = 3  # The bound that ranks them ignores the other components, and often errs among these.
# Splits are tried though their estimates say no, since those ignore how the other components would adjust.
_FEWEST_LONG_SHOTS = 2
_MOST_LONG_SHOTS = 8
# A merge's loss is an upper bound, so one that seems this many times too dear may still pay.
_MERGE_LEEWAY = 1.2


def improve(search: Search, mode: Mode, long_shots: bool = True) -> Mode:
    """Take merges, splits and births for as long as one helps."""
    kinds = (_merging, functools.partial(_splitting, long_shots=long_shots), _birth)

    def trials(search: Search, mode: Mode) -> Iterator[Mode]:
        for kind in () if search.is_dead_end(mode) else kinds:
            yield from kind(search, mode)

    end = search.climb(mode, trials)
    search.note_dead_end(end)
    return end


def borrow(search: Search, mode: Mode, rivals: Sequence[Mode]) -> Mode:
    """Take components from `rivals` for as long as one helps."""
    return search.climb(mode, functools.partial(_transplants, rivals=rivals))


def _merged_down(search: Search, mode: Mode, barred: tuple[int, ...], rival: Mode | None) -> Mode:
    """Merge until the number of components is allowed. The first merge is not of the pair `barred`."""
    while mode.size > search.most:
        merges = [merge for merge in search.merges(mode) if merge.removes != barred]
        barred = ()
        if mode.size > search.most + 1:
            # Several at once, but the last with care.
            mode = search.repaired(mode, disjoint(merges, mode.size - search.most - 1), _ADJUSTING_STEPS)
            continue
        trials = [apply_repairs(mode.parameters, [merge]) for merge in merges[:_MERGES_SCREENED]]
        best = run_em(search.target, Parameters.stack(trials), _SCREENING_STEPS)
        mode = search.settle(best.parameters, rival=rival)
    return mode


def _exchange(search: Search, mode: Mode, repairs: list[Repair]) -> Mode:
    """Add components, let the others adjust, and then merge back down if there are too many."""
    if mode.size + len(repairs) <= search.most:
        return search.repaired(mode, repairs)
    grown = search.repaired(mode, repairs, _ADJUSTING_STEPS)
    one_split = len(repairs) == 1 and repairs[0].removes and grown.size > 2
    barred = (grown.size - 2, grown.size - 1) if one_split else ()
    return _merged_down(search, grown, barred, rival=mode if mode.size == search.most else None)


def _merging(search: Search, mode: Mode) -> Iterator[Mode]:
    """Modes with fewer components: all the cheap merges at once, then half of them, and so on."""
    rows = search.rows
    # With fewer rows than that, evidence reflects the prior more than the rows.
    if mode.size == 1 or len(rows) < 2 * len(rows.values) * mode.size:
        return
    saving = mode.component_cost + search.evidence.price * len(rows)
    cheap = [merge for merge in search.merges(mode) if -merge.gain < _MERGE_LEEWAY * saving]
    merges = disjoint(cheap, mode.size)
    while merges:
        yield search.repaired(mode, merges)
        merges = merges[: len(merges) // 2]


def _splitting(search: Search, mode: Mode, long_shots: bool) -> Iterator[Mode]:
    """Modes with splits: all that promise to pay, then half of them, and so on; then single ones."""
    size = min(mode.size + 1, search.most)
    for_size = search.evidence.of_size(size) - search.evidence.of_size(size - 1)
    splits = search.splits(mode, _ADJUSTING_STEPS if long_shots else search.effort.steps)
    # A split's estimate is low, since its neighbours have not adjusted, so it bears half of any cost.
    promising = [split for split in splits if split.gain + max(for_size, for_size / 2) > 0]
    count = min(len(promising), search.most - mode.size)
    if mode.size == search.most and promising:
        losses = [-merge.gain for merge in disjoint(search.merges(mode), len(promising))]
        count = sum(split.gain > loss for split, loss in zip(promising, losses, strict=False))
    fewest = 2 if long_shots else 1  # The long shots try every single split that matters.
    while count >= fewest:
        yield _exchange(search, mode, promising[:count])
        count //= 2
    if not long_shots:
        return
    # Neighbours can trim a component that spans two clusters until it looks Gaussian, so the heaviest
    # take turns with the most promising.
    heaviest = sorted(splits, key=lambda split: -mode.counts[split.removes])
    in_turn = {split.removes: split for pair in zip(heaviest, splits, strict=True) for split in pair}
    for split in list(in_turn.values())[: min(_MOST_LONG_SHOTS, _FEWEST_LONG_SHOTS + len(promising))]:
        yield _exchange(search, mode, [split])


def _birth(search: Search, mode: Mode) -> Iterator[Mode]:
    birth = best_birth(search.target.likelihood, search.target.model, mode, search.rng)
    # EM will widen it to the rest of its cluster, so half the usual cost is enough.
    if birth.gain > mode.component_cost / 2:
        yield _exchange(search, mode, [birth])


def _transplants(search: Search, mode: Mode, rivals: Sequence[Mode]) -> Iterator[Mode]:
    """Modes with a component that a rival has and this one lacks."""
    foreign = ((rival, k) for rival in rivals for k in lacking(rival, mode))
    for rival, k in itertools.islice(foreign, _MOST_LONG_SHOTS):
        yield _exchange(search, mode, [Repair(0.0, (), rival.parameters.select([k]))])
