"""Matplotlib pictures of a posterior or a clustering. Each takes axes, or makes them, and returns them."""

from fastgmm.plots.densities import marginals
from fastgmm.plots.draws import ppc, running_means, traces
from fastgmm.plots.profiles import heatmap
from fastgmm.plots.scatter import clusters, overview
from fastgmm.plots.studies import groups, proportions

__all__ = [
    "clusters",
    "groups",
    "heatmap",
    "marginals",
    "overview",
    "ppc",
    "proportions",
    "running_means",
    "traces",
]
