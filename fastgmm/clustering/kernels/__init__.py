"""The jitted loops of the neighbour graph."""
