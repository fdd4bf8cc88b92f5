"""Matplotlib pictures of a posterior. Each takes axes, or makes them, and returns them."""

from fastgmm.plots.densities import marginals
from fastgmm.plots.draws import ppc, running_means, traces
from fastgmm.plots.scatter import clusters

__all__ = ["clusters", "marginals", "ppc", "running_means", "traces"]
