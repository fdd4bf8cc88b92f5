"""Bayesian Gaussian mixtures at large N."""

import importlib
from types import ModuleType

from fastgmm import datasets
from fastgmm.api import pickles
from fastgmm.api.cluster import cluster
from fastgmm.api.gibbs import Gibbs
from fastgmm.api.loading import load
from fastgmm.api.posterior import Posterior
from fastgmm.api.sample import sample
from fastgmm.clustering.clustering import Clustering
from fastgmm.criticism.evaluation import compare, evaluate
from fastgmm.criticism.prior_predictive import prior_predictive
from fastgmm.criticism.replicates import ppc
from fastgmm.criticism.tutorial import log_likelihoods, most_likely_components
from fastgmm.data.transform import Transform
from fastgmm.errors import ConvergenceWarning, DataWarning, Interrupted
from fastgmm.io.file import File
from fastgmm.kernels.logsumexp import logsumexp
from fastgmm.model.mixture import Mixture
from fastgmm.model.prior import Gamma, Prior
from fastgmm.posterior.conditional import Conditional
from fastgmm.posterior.empirical import Empirical

pickles.keep_stored_paths()

__version__ = "0.1.0"
__all__ = [
    "Clustering",
    "Conditional",
    "ConvergenceWarning",
    "DataWarning",
    "Empirical",
    "File",
    "Gamma",
    "Gibbs",
    "Interrupted",
    "Mixture",
    "Posterior",
    "Prior",
    "Transform",
    "cluster",
    "compare",
    "datasets",
    "evaluate",
    "load",
    "log_likelihoods",
    "logsumexp",
    "most_likely_components",
    "ppc",
    "prior_predictive",
    "sample",
]


def __getattr__(name: str) -> ModuleType:
    """These two need extras, so they load on first use."""
    if name in ("plots", "sklearn"):
        return importlib.import_module(f"fastgmm.{name}")
    raise AttributeError(f"module 'fastgmm' has no attribute {name!r}")
