"""Engines place shards, in memory, on disk or on a Dask cluster, and run a job on each."""
