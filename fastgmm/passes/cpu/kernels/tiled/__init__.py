"""Complete rows, in tiles. Each tile goes through four stages:

1. Score (`scoring`, `spreads`): each component's log weight plus its Gaussian log density, for each row.
2. Reshape (`radial`): the same for a component that is not Gaussian. Gaussians skip it.
3. Assign (`levels`, `assignment`, `background`): from scores to drawn labels, or to shares.
4. Sum (`moments`): each component's count and moments.

`passes` strings them together for sums, and `prediction` for results by row.
"""
