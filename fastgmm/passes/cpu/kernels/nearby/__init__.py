"""Tiles, under many mixtures that lie near one centre. See `passes.neighbourhood`."""
