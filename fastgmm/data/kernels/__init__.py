"""The compiled parts of encoding rows."""
