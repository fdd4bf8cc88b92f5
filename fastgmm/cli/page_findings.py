"""The report's opening, where two groups of samples are compared."""

import functools

import numpy as np

from fastgmm.advice import several
from fastgmm.cli.findings import DISCOVERY_RATE, Findings, in_digits
from fastgmm.cli.markup import Html, paragraphs, picture, section, table, tag
from fastgmm.clustering.differences import Columns
from fastgmm.plots import studies

_MOST_CHANGES = 20


def _columns_that_change(findings: Findings, found: Columns) -> Html:
    changes = [place for place in found["p"].argsort() if found["q"][place] < DISCOVERY_RATE]
    tests = several(int(np.isfinite(found["p"]).sum()), "test")
    if not changes:
        return section("Columns within clusters", "", paragraphs([f"No change stood out, in {tests}."]))
    reference, other = findings.design.groups
    caption = (
        f"A cluster's median in {other}, less that in {reference}. {len(changes):,} of {tests} stood out"
    )
    caption += f"; these are the clearest {_MOST_CHANGES}." if len(changes) > _MOST_CHANGES else "."
    lines = [["cluster", "column", "difference", "95% interval", "p", "q"]]
    for place in changes[:_MOST_CHANGES]:
        cluster, column, effect, low, high, p, q = (each[place] for each in found.values())
        lines.append(
            [str(cluster), column, f"{effect:+.3g}", f"{low:.3g} to {high:.3g}", in_digits(p), in_digits(q)]
        )
    return section("Columns within clusters", caption, table(lines))


def opening(findings: Findings, of_columns: Columns | None) -> list[Html]:
    answer, *cautions = findings.sentences()
    caption = (
        "Each sample counts once. The ratio is of the groups' typical shares. q is the rate of false "
        f"discoveries among this and the clearer differences; those under {DISCOVERY_RATE} are named."
    )
    points = "A point is a sample, and a bar is its group's mean."
    points += " Lines join pairs." if findings.design.is_paired else ""
    draw = functools.partial(
        studies.draw_groups, findings.clustering, findings.design, findings.proportions["q"]
    )
    return [
        section(
            f"What differs: {findings.title}",
            "",
            tag("p", tag("strong", answer)),
            *(tag("p", caution, kind="loose") for caution in cautions),
            table(findings.table()),
            tag("p", caption, kind="aside"),
        ),
        picture("Each sample", points, *studies.groups_layout(findings.clustering.n_clusters), draw),
        *([] if of_columns is None else [_columns_that_change(findings, of_columns)]),
    ]
