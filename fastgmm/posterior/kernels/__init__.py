"""The compiled parts of keeping and aligning draws."""
