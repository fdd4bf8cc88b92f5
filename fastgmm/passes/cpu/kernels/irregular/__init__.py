"""Rows that are incomplete, counted or noisy, in float64."""
