"""Checking, standardising and tiling rows."""
