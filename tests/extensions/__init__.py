"""A component type, a move and a back end from outside fastgmm. docs/architecture.md explains them."""
