"""The `fastgmm` command. It lies outside the package, so that it runs before the package is imported."""

import gc
import os
import signal
from typing import NoReturn


def _leave(*_: object) -> NoReturn:
    os.write(2, b"fastgmm: error: interrupted\n")
    os._exit(130)


def main() -> int:
    # The imports take a second, and an extension module can turn a KeyboardInterrupt into another error.
    usual = signal.getsignal(signal.SIGINT)
    if usual is signal.default_int_handler:  # A background job ignores the signal.
        signal.signal(signal.SIGINT, _leave)
    gc.set_threshold(20_000)  # Imports and pictures make many objects, and next to no garbage.
    import fastgmm.cli.main

    signal.signal(signal.SIGINT, usual)
    status = fastgmm.cli.main.main()
    gc.freeze()  # Or Python would spend half a second, as it exits, on freeing its modules.
    return status
