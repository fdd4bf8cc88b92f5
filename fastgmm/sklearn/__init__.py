"""Estimators for scikit-learn."""

from fastgmm.errors import import_extra

import_extra("sklearn", "sklearn")

from fastgmm.sklearn.clusterer import MixtureClustering  # noqa: E402
from fastgmm.sklearn.mixture import GaussianMixture  # noqa: E402

__all__ = ["GaussianMixture", "MixtureClustering"]
