"""Models of the weights: one set for all rows, one for each sample, or with a learnt background."""
