"""The options for reading a file, which Python and the command line share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any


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

    def after(self, fitted: "Extraction") -> "Extraction":
        """With a fit's choices wherever this has none."""
        own = {each.name: getattr(self, each.name) for each in fields(self)}
        chosen: dict[str, Any] = {name: value for name, value in own.items() if value is not None}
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

    @classmethod
    def joined(cls, parts: Sequence["Provenance"]) -> "Provenance":
        first = parts[0]
        for part in parts:
            part.extraction.check_widths(first.extraction)
        return cls(
            extraction=first.extraction,
            transform=first.transform if all(part.transform == first.transform for part in parts) else None,
            notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        )
