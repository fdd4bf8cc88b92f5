"""The draws and estimates of parameters from sums, and the Student-t density."""
