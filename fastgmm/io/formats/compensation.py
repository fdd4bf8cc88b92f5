"""Compensation: takes from each detector the light that other dyes spill into it.

A matrix has a row for each dye and a column for each detector, so that recorded = true @ matrix. It is kept
as the keyword $SPILLOVER gives it: the number of channels, their names, and then the rows.
"""

import numpy as np

from fastgmm.advice import Advice, Message, listed
from fastgmm.core.arrays import Array

_WORST_CONDITION = 1e10


def _refusal(problem: str) -> ValueError:
    return ValueError(Message(f"the spillover matrix {problem}", Advice.OTHER_SPILLOVER))


def _cells(keyword: str) -> list[str]:
    return [cell.strip() for cell in keyword.rstrip(", ").split(",")]


def own_matrix(keywords: dict[str, str]) -> str | None:
    """A file's keyword for its matrix. One that names the channels but has no numbers does not count."""
    for keyword in filter(None, map(keywords.get, ("spillover", "spill"))):
        count, *cells = _cells(keyword)
        if not count.isdigit() or len(cells) > int(count):
            return keyword
    return None


def _parsed(keyword: str) -> tuple[list[str], Array]:
    count, *cells = _cells(keyword)
    try:
        size = int(count)
        matrix = np.array(cells[size:], np.float64).reshape(size, size)
    except ValueError:
        raise _refusal("is not a square of numbers") from None
    is_in_percent = (matrix.diagonal() == 100).all()
    return cells[:size], matrix / 100 if is_in_percent else matrix


def compensate(
    events: Array, channels: list[str], own: str | None, wanted: bool | str | None
) -> tuple[bool, str]:
    """In place, by the file's `own` matrix or the `wanted` one. Returns whether it did, and any note."""
    if wanted is False:
        return False, "did not apply the file's spillover matrix" if own else ""
    keyword = wanted if isinstance(wanted, str) else own
    if keyword is None:
        return False, "found no spillover matrix, so nothing was compensated"
    names, matrix = _parsed(keyword)
    if np.array_equal(matrix, np.eye(len(names))):
        return False, "the spillover matrix is the identity, so there was nothing to compensate"
    # Some instruments give the channels' numbers.
    places = {str(place + 1): place for place in range(len(channels))}
    places |= {channel: place for place, channel in enumerate(channels)}
    absent = [name for name in names if name not in places]
    if absent == names and keyword is own:
        return False, "did not apply the file's spillover matrix, which names none of its channels"
    if absent:
        raise _refusal(f"names channels that the file lacks: {listed(absent)}")
    if not np.isfinite(matrix).all() or np.linalg.cond(matrix) > _WORST_CONDITION:
        raise _refusal("has no inverse")
    columns = [places[name] for name in names]
    events[:, columns] = events[:, columns] @ np.linalg.inv(matrix)
    whose = "the file's" if keyword is own else "the given"
    return True, f"compensated {len(names)} channels by {whose} spillover matrix"
