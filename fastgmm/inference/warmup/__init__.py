"""Approximates the posterior about a mode, so that moves can propose from it. `pilot` is the way in."""
