"""What the estimators share."""

import numbers
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data

from fastgmm.core.arrays import Array
from fastgmm.data.table import filled


class Estimator(BaseEstimator):
    """It takes missing cells, and has a `random_state`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _rows(self, X: Any, reset: bool = False, least: int = 1) -> Array:
        if not reset:
            check_is_fitted(self)
        X = filled(X) if isinstance(X, np.ndarray) else X
        return validate_data(
            self,
            X,
            reset=reset,
            dtype=[np.float64, np.float32],
            ensure_all_finite="allow-nan",
            ensure_min_samples=least,
        )

    def _seed(self) -> Any:
        if isinstance(self.random_state, numbers.Integral | np.random.Generator):
            return self.random_state
        return check_random_state(self.random_state).randint(2**31 - 1)
