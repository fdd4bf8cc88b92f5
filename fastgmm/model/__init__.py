"""Mixtures, priors and covariance families. They never see the training rows."""
