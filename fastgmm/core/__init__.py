"""What every layer shares: the parameters that a pass takes, and the sums that it returns."""
