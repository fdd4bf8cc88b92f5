"""Warnings, and checks on options, shared by every layer."""

import functools
import importlib
import numbers
from collections.abc import Callable, Collection
from types import ModuleType
from typing import Any


class ConvergenceWarning(UserWarning):
    """The draws do not yet represent the posterior."""


class DataWarning(UserWarning):
    """The data do not suit the model: a column is idle, or the rows want more components than allowed."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run that had kept some draws."""

    def __init__(self, message: str, conclude: Callable[[], Any]) -> None:
        super().__init__(message)
        self._conclude = conclude

    @functools.cached_property
    def posterior(self) -> Any:
        """The draws so far, as a `Posterior` that is marked as incomplete."""
        return self._conclude()

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyboardInterrupt, self.args


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def check_switch(name: str, value: Any) -> bool:
    """Whether an option that is "auto" or False is on."""
    if value is not False and not (isinstance(value, str) and value == "auto"):
        raise ValueError(f"{name} must be 'auto' or False, not {value!r}")
    return value is not False


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}")
    return int(value)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name}: in your clone of fastgmm, run pip install '.[{extra}]'",
            name=error.name,
        ) from None
