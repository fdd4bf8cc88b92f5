"""A module for each format of file. `opening.open_path` turns any of them into a `Source`."""
