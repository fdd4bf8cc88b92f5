"""The entry points that join the layers below: `sample`, `cluster`, `Gibbs`, `load` and `Posterior`."""
