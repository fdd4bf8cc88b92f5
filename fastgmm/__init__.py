"""Bayesian Gaussian mixtures at large N."""

from fastgmm import datasets
from fastgmm.data.parquet import ParquetTable
from fastgmm.errors import ConvergenceWarning, DataWarning, Interrupted
from fastgmm.inference.gibbs import Gibbs
from fastgmm.inference.sample import sample
from fastgmm.kernels.logsumexp import logsumexp
from fastgmm.model.mixture import Mixture
from fastgmm.model.prior import Gamma, Prior
from fastgmm.posterior.empirical import Empirical
from fastgmm.posterior.posterior import Posterior, load

__version__ = "0.1.0"
__all__ = [
    "ConvergenceWarning",
    "DataWarning",
    "Empirical",
    "Gamma",
    "Gibbs",
    "Interrupted",
    "Mixture",
    "ParquetTable",
    "Posterior",
    "Prior",
    "datasets",
    "load",
    "logsumexp",
    "sample",
]
