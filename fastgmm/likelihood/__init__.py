"""The rows' likelihood: as sums over all of them for inference, and row by row for prediction."""
