"""Says in words which clusters can be trusted."""

import itertools

from fastgmm.advice import listed
from fastgmm.clustering.clusters import Clusters
from fastgmm.core.arrays import Array

SOLID = "solid"
LOOSE = "loose"
DOUBTFUL = "doubtful"
_LEAST_STABILITY = {SOLID: 0.8, LOOSE: 0.6, DOUBTFUL: 0.0}
_MEANINGS = {
    SOLID: "New data, or another run, would give much the same.",
    LOOSE: "Another run would find similar clusters, with other borders.",
    DOUBTFUL: "Another run might group these rows quite differently.",
}
_NAMES_SHOWN = 12


def grades(stability: Array) -> list[str]:
    """Of the figures as tables show them, to two decimals."""
    stability = stability.round(2)
    return [next(word for word, least in _LEAST_STABILITY.items() if value >= least) for value in stability]


def following_verdict(clustering: Clusters) -> list[str]:
    """A sentence on the clusters that follow a study's samples, if that keeps any from being solid."""
    is_following = clustering.shares_of_own < _LEAST_STABILITY[SOLID]
    names = list(itertools.compress(clustering.names, is_following))
    if not names:
        return []
    which = (
        f"Cluster {names[0]} follows" if len(names) == 1 else f"Clusters {listed(names, _NAMES_SHOWN)} follow"
    )
    is_corrected = clustering.posterior.run.correction is not None
    cause = "more than their batches' offsets" if is_corrected else "batch; if so, name the batches"
    return [
        f"{which} the samples: those that lack one have another in its place. The samples may differ in "
        f"kind, or by {cause}."
    ]


def verdicts(clustering: Clusters) -> dict[str, str]:
    """A sentence for each grade that some cluster has, the best first."""
    graded = grades(clustering.stability)
    if graded == [SOLID]:
        return {SOLID: "Solid: the rows form one cluster."}
    if len(graded) == 1:
        return {
            graded[
                0
            ]: f"{graded[0].capitalize()}: new data, or another run, might show more than one cluster."
        }
    sentences = {}
    for grade, meaning in _MEANINGS.items():
        names = [name for name, own in zip(clustering.names, graded, strict=True) if own == grade]
        which = f"{'cluster' if len(names) == 1 else 'clusters'} {listed(names, _NAMES_SHOWN)}"
        if names:
            sentences[grade] = (
                f"{grade.capitalize()}: {'every cluster' if len(names) == len(graded) else which}. {meaning}"
            )
    return sentences
