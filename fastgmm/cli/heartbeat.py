"""Shows that a command is alive where a bar cannot, as in a log file."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

from fastgmm.inference.progress import Progress

SECONDS_BETWEEN_LINES = 10.0


def _report(progress: Progress, done: threading.Event) -> None:
    began = time.monotonic()
    while not done.wait(SECONDS_BETWEEN_LINES):
        draws = "" if progress.total is None else f", {progress.draws:,} of {progress.total:,} draws"
        # One write, so that no other line can cut into it. A log that has closed must not end the command.
        with contextlib.suppress(OSError):
            sys.stderr.write(f"fastgmm: {time.monotonic() - began:.0f} s: {progress.name}{draws}\n")
            sys.stderr.flush()


@contextlib.contextmanager
def heartbeat() -> Iterator[Progress]:
    """Unless standard error is a terminal, write the stage there now and then.

    A thread does that, so lines come during a long pass or a compilation too.
    """
    progress = Progress()
    progress.stage("reading")
    done = threading.Event()
    reporter = threading.Thread(target=_report, args=(progress, done), daemon=True)
    if not sys.stderr.isatty():
        reporter.start()
    try:
        yield progress
    finally:
        done.set()
        if reporter.is_alive():
            reporter.join()
