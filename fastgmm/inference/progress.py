"""Tells the user how far a run has got."""

import sys
from typing import Any, Self

from fastgmm.kernels.threads import leaving_start_method_open


class Progress:
    """This base class keeps count, and shows nothing."""

    def __init__(self) -> None:
        self.name = "finding the mode"
        self.draws = 0
        self.total: int | None = None

    def stage(self, name: str, total: int | None = None) -> None:
        self.name = name
        self.total = total

    def advance(self, draws: int = 0) -> None:
        self.draws += draws

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass


class Bar(Progress):
    def __init__(self, delay: float) -> None:
        from tqdm import tqdm

        super().__init__()
        with leaving_start_method_open():
            self._bar = tqdm(desc=self.name, unit=" draws", delay=delay, leave=False, miniters=0)

    def stage(self, name: str, total: int | None = None) -> None:
        super().stage(name, total)
        self._bar.set_description(name, refresh=False)
        self._bar.total = total

    def advance(self, draws: int = 0) -> None:
        super().advance(draws)
        self._bar.update(draws)

    def __exit__(self, *_: object) -> None:
        self._bar.close()


def progress_for(wanted: Any) -> Progress:
    """From the option `progress`. By default a bar shows on long runs, where someone is watching."""
    if isinstance(wanted, Progress):
        return wanted
    if wanted is not None and wanted not in (True, False):
        raise ValueError(f"progress must be True, False or None, not {wanted!r}")
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if wanted or (wanted is None and watched):
        return Bar(delay=0 if wanted else 1)
    return Progress()
