"""Engines run one pass over all tiles. They never see a prior."""
