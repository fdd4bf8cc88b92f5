"""Asks how well a posterior explains rows."""
