"""Its kernels, by the rows that they take."""
