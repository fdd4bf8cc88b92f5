"""The model: component types, the weights, their priors, and single mixtures. It sees sums, not rows."""
