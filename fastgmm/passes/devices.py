"""The back end for each value of the `device` option."""

from typing import Any

from fastgmm.errors import check_choice, check_count
from fastgmm.passes.backend import Backend
from fastgmm.passes.cpu.backend import CpuBackend

# The values of the `device` option.
BACKENDS: dict[str, type[Backend]] = {
    "cpu": CpuBackend,
}


def backend_named(device: Any = "cpu", threads: Any = None) -> Backend:
    """Check the options `device` and `threads`."""
    kind = BACKENDS[check_choice("device", device, BACKENDS)]
    return kind(None if threads is None else check_count("threads", threads))
