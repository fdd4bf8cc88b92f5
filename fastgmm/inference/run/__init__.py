"""The course of a run: `job` sets it up, `warm` readies the chains, and `sampler` keeps their draws."""
