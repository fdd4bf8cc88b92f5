"""The start, the moves, and the running and stopping of chains."""
