"""All jitted code. Kernels take plain arrays, and know nothing of the rest of the package.

A pass takes each tile of rows through four stages:

1. Score (`scoring`, `spreads`): each component's log weight plus its Gaussian log density, for each row.
2. Reshape (`radial`): the same for a component that is not Gaussian. Gaussians skip it.
3. Assign (`assignment`, `background`): from scores to drawn labels, or to shares.
4. Sum (`moments`): each component's count and moments.

`passes` strings them together for complete rows, `irregular` for the others, and `prediction` and
`imputation` for results by row. `weights` and `conjugate` then update the parameters from the sums.
"""
