"""Warnings, and checks on options, shared by every layer."""

import importlib
import numbers
from collections.abc import Collection
from types import ModuleType
from typing import Any


class ConvergenceWarning(UserWarning):
    """The draws do not yet represent the posterior."""


class DataWarning(UserWarning):
    """A column carries no information of its own."""


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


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
