"""Engines hold the rows, in memory, on disk or on a cluster, and run passes over them. They see no prior."""
