"""What differs between two groups of samples, in words and in tables."""

from dataclasses import dataclass

import numpy as np

from fastgmm.advice import listed
from fastgmm.clustering.clustering import Clustering
from fastgmm.clustering.differences import Columns, Design, compare_proportions
from fastgmm.posterior.summary import format_percent, format_table

CONFIDENCE = 0.95
DISCOVERY_RATE = 0.05


def in_digits(p: float) -> str:
    """A p value, or a q value."""
    return "" if np.isnan(p) else "< 0.0001" if p < 1e-4 else f"{p:.2g}"


def _times(effect: float) -> str:
    return f"{2**effect:.3g}" if effect < 9 else f"{2 ** min(effect, 60):,.0f}"


@dataclass(frozen=True)
class Findings:
    clustering: Clustering
    design: Design
    proportions: Columns

    @classmethod
    def of(cls, clustering: Clustering, design: Design) -> "Findings":
        return cls(clustering, design, compare_proportions(clustering, design, CONFIDENCE))

    @property
    def title(self) -> str:
        reference, other = self.design.groups
        sizes = np.bincount(self.design.sides)
        units = f"{sizes[0]} pairs" if self.design.is_paired else f"{sizes[1]} samples against {sizes[0]}"
        return f"{other} against {reference} ({units})"

    def sentences(self) -> list[str]:
        """The answer, and any caution."""
        found = self.proportions
        other = self.design.groups[1]
        differing = [place for place in found["p"].argsort() if found["q"][place] < DISCOVERY_RATE]
        changes = (
            f"cluster {self.clustering.names[place]} is {_times(found['effect'][place])} times as common"
            for place in differing
        )
        answer = f"In {other}, {listed(changes)}."
        if not differing:
            answer = "No cluster's share differs by more than chance would give. One may still differ."
        caution = self.design.confounding(self.clustering.posterior.run.correction)
        return [answer, *[f"{caution}."] * bool(caution)]

    def table(self) -> list[list[str]]:
        """With each group's mean percent."""
        design = self.design
        clustering = self.clustering
        shares = clustering.grouping.add_up(clustering.predictor.typical_level_weights)[:, design.places]
        lines = [
            ["cluster", *(f"% in {group}" for group in design.groups), "ratio", "95% interval", "p", "q"]
        ]
        for place, name in enumerate(clustering.names):
            effect, low, high, p, q = (
                self.proportions[key][place] for key in ("effect", "low", "high", "p", "q")
            )
            means = (format_percent(shares[place, design.sides == side].mean()) for side in (0, 1))
            lines.append(
                [name, *means, _times(effect), f"{_times(low)} to {_times(high)}", in_digits(p), in_digits(q)]
            )
        return lines

    def __str__(self) -> str:
        table = format_table([[*line, ""] for line in self.table()])
        return "\n".join([f"What differs: {self.title}", *self.sentences(), "", table])
