"""The back end that runs Numba's kernels."""
