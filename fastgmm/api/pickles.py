"""Keeps the paths by which stored pickles name classes, wherever those classes now are."""

import sys
import types

from fastgmm.api.posterior import Posterior
from fastgmm.posterior.migration import Version1Draws

# Today's public classes pickle under `fastgmm` itself, and so need no entry here.
_STORED_PATHS = {
    "fastgmm.posterior.posterior.Posterior": Posterior,
    "fastgmm.posterior.trace.Draws": Version1Draws,
}


def keep_stored_paths() -> None:
    for path, kind in _STORED_PATHS.items():
        module, _, name = path.rpartition(".")
        setattr(sys.modules.setdefault(module, types.ModuleType(module)), name, kind)
