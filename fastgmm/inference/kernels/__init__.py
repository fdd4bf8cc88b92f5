"""The compiled parts of the search and the moves."""
