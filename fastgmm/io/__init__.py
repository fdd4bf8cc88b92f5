"""Reads what users pass or name as rows, and writes files safely."""
