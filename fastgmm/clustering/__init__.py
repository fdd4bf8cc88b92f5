"""Clusters that are groups of components.

1. Choosing: `reduction` picks the covariances and any principal components, `description` the components.
2. Sampling: `goal` tells the run to go on until the clusters have converged.
3. Grouping: `hierarchy` joins components by the valleys that `landscape` finds; `annotation` by labels.
4. The result: `clustering`, with its `tables` and `labelled_rows`.
"""
