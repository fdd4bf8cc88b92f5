"""The options for reading a file, which Python and the command line share."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from fastgmm.advice import Advice, Message, listed
from fastgmm.data.codings import Coding, codings_of_fields
from fastgmm.errors import DataWarning

_MOST_NAMED = 100  # Samples, in a warning.


@dataclass(frozen=True)
class Reading:
    """`fastgmm.File` explains each option. What is None is worked out, or taken from a fit."""

    delimiter: str | None = None
    decimal: str | None = None
    header: int | None = None
    encoding: str | None = None
    comments: bool | None = None
    drop_rows: Sequence[int] = ()
    keep_last_row: bool = False
    sheet: str | None = None


@dataclass(frozen=True)
class Extraction:
    """Which numbers are taken from a file. A fit keeps this, so that later files give the same kind."""

    layer: str | None = None
    obsm: str | None = None
    data_set: int | None = None
    spillover: bool | str | None = None  # Whether to use a file's own, or one as $SPILLOVER would give it.
    # Of each column of lists. Its features are only numbered, so another width would mean other features.
    widths: dict[str, int] = field(default_factory=dict, hash=False)
    codings: dict[str, Coding] = field(
        default_factory=dict, hash=False
    )  # Of columns of categories and dates.

    @classmethod
    def of_fields(cls, saved: Mapping[str, Any]) -> "Extraction":
        return cls(**{**saved, "codings": codings_of_fields(saved.get("codings", {}))})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"codings": {}} | state)  # Pickles of format version 2 lack them.

    def after(self, fitted: "Extraction") -> "Extraction":
        """With a fit's choices wherever this has none."""
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        chosen: dict[str, Any] = {name: value for name, value in own.items() if value is not None}
        chosen["codings"] = fitted.codings
        if self.layer or self.obsm:
            chosen |= {"layer": self.layer, "obsm": self.obsm}
        return replace(fitted, **chosen)

    def check_widths(self, fitted: "Extraction") -> None:
        for name, width in self.widths.items():
            if fitted.widths.get(name, width) != width:
                raise ValueError(
                    f"column {name!r} has lists of {width}, but the fit had {fitted.widths[name]}"
                )


NO_CHOICES = Extraction()


@dataclass(frozen=True)
class Provenance:
    """What a table knows of the file that it came from."""

    extraction: Extraction = NO_CHOICES
    # The fields of the `Transform` that suits its format. None if a study's files disagree on them.
    transform: dict[str, Any] | None = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # For the summary.
    is_compensated: bool | None = None  # Whether a spillover matrix was applied; None unless it is FCS.

    @classmethod
    def joined(cls, samples: Mapping[Any, "Provenance"]) -> "Provenance":
        """That of a study. It warns if only some of its files were compensated."""
        first, *_ = parts = list(samples.values())
        for part in parts:
            part.extraction.check_widths(first.extraction)
        holders = defaultdict(list)
        for name, part in samples.items():
            for note in part.notes:
                holders[note].append(str(name))
        notes = [
            note if len(of) == len(parts) else f"in {listed(of)}, {note}" for note, of in holders.items()
        ]
        if mismatch := _mismatch_in_compensation(samples):
            warnings.warn(DataWarning(mismatch), stacklevel=2)
        return cls(first.extraction, _shared_transform([part.transform for part in parts]), tuple(notes))


def _mismatch_in_compensation(samples: Mapping[Any, Provenance]) -> Message | None:
    done = [str(name) for name, part in samples.items() if part.is_compensated is True]
    undone = [str(name) for name, part in samples.items() if part.is_compensated is False]
    if not (done and undone):
        return None
    cause = (
        f"Only some samples were compensated, so their values may not compare: {listed(done, _MOST_NAMED)}, "
        f"but not {listed(undone, _MOST_NAMED)}"
    )
    return Message(cause, Advice.OTHER_SPILLOVER)


def _shared_transform(transforms: Sequence[dict[str, Any] | None]) -> dict[str, Any] | None:
    """Where the files differ only in the cofactors that suit their channels, it has the median of each."""
    first = transforms[0]
    if first and all(each and isinstance(each["cofactor"], list) for each in transforms):
        cofactors = np.median([each["cofactor"] for each in transforms if each], axis=0).tolist()
        transforms = [each and each | {"cofactor": cofactors} for each in transforms]
    return transforms[0] if all(each == transforms[0] for each in transforms) else None
