"""How a cell of text writes a number, or says that it has none."""

PLAIN_NUMBER = r"[-+]?((\d+{0}?\d*|{0}\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"
MISSING_WORDS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>")
