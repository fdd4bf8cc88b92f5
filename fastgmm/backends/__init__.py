"""Back ends say which code does a pass's arithmetic. Engines, which call them, say where the rows live."""

from typing import Any

from fastgmm.backends.base import Backend
from fastgmm.backends.cpu import CpuBackend
from fastgmm.errors import check_choice, check_count

# The values of the `device` option.
BACKENDS: dict[str, type[Backend]] = {
    "cpu": CpuBackend,
}


def backend_named(device: Any = "cpu", threads: Any = None) -> Backend:
    """Check the options `device` and `threads`."""
    kind = BACKENDS[check_choice("device", device, BACKENDS)]
    return kind(None if threads is None else check_count("threads", threads))
