"""The command line and its file formats. Nothing imports it."""
