"""A progress bar that shows on long runs, where someone is watching."""

import sys
from typing import Any


class Progress:
    def __init__(self, wanted: bool | None) -> None:
        if wanted is not None and wanted not in (True, False):
            raise ValueError(f"progress must be True, False or None, not {wanted!r}")
        self._bar: Any = None
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if wanted or (wanted is None and watched):
            from tqdm import tqdm

            self._bar = tqdm(
                desc="finding the mode", unit=" draws", delay=0 if wanted else 1, leave=False, miniters=0
            )

    def stage(self, name: str, total: int | None = None) -> None:
        if self._bar is not None:
            self._bar.set_description(name, refresh=False)
            self._bar.total = total

    def advance(self, draws: int = 0) -> None:
        if self._bar is not None:
            self._bar.update(draws)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
