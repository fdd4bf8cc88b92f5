"""Compiles on a second core. Numba takes one kernel at a time, but processes share its cache."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

import fastgmm
from fastgmm.kernels.compiling import watching_compilation
from fastgmm.kernels.threads import usable_cores

_MANY_ROWS = 50_000  # Enough to need the threads, and the passes about a centre.


@contextlib.contextmanager
def second_compiler(threads: int | None) -> Iterator[None]:
    """Once a kernel has to be compiled, a process compiles those that a fit is likely to need later."""
    is_wanted = threads != 1 and usable_cores() > 1
    helpers: list[subprocess.Popen[bytes]] = []

    def start_once(_: bool) -> None:
        nonlocal is_wanted
        if is_wanted:
            is_wanted = False
            # -P keeps the working folder's files from being imported.
            command = [sys.executable, "-P", "-m", __name__]
            nothing = subprocess.DEVNULL
            with contextlib.suppress(OSError):  # The fit then compiles them itself.
                helpers.append(subprocess.Popen(command, stdin=nothing, stdout=nothing, stderr=nothing))

    try:
        with watching_compilation(start_once):
            yield
    finally:
        for helper in helpers:
            helper.kill()
            helper.wait()


def compile_later_kernels() -> None:
    """A fit begins with the pass over complete rows, so that comes last here."""
    mixture = fastgmm.Mixture([0.5, 0.5], [[0, 0, 0], [3, 3, 0]], [np.eye(3)] * 2)
    X, _ = mixture.sample(_MANY_ROWS, rng=0)
    incomplete = np.where(np.eye(3).repeat(20, axis=0), np.nan, X[:60])
    fastgmm.Gibbs(incomplete, 2, init=mixture, rng=0, threads=1).update()
    mixture.predict_proba(np.r_[incomplete, X[:1]])
    fastgmm.sample(X, 2, init=mixture, method="independent", rng=0)


if __name__ == "__main__":
    compile_later_kernels()
