"""Fields that earlier format versions stored under other names."""

from typing import Any, TypeVar

Value = TypeVar("Value")

_NEW_NAMES = {"far_weights": "outlier_weights", "n_far": "n_outliers", "far_rows": "outlier_rows"}


def renamed(fields: dict[str, Value]) -> dict[str, Value]:
    return {_NEW_NAMES.get(name, name): value for name, value in fields.items()}


class HasRenamedFields:
    """It unpickles from the fields' earlier names too."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(renamed(state))
