"""Runs a fit. `sample.sample` is the way in, and takes these steps:

1. `problem.set_up` checks the options, and puts the rows in an engine.
2. `start.modes.find_modes` searches for the best mode.
3. `warmup.warm_up` places the chains there, and chooses and tunes their `moves`.
4. `sampler.Sampler` makes the moves and keeps the draws, until `stopping` says that they are enough.
"""
