"""Two things in a text file's lines for which Arrow's reader has no option: comments, and aligning spaces."""

import re
from collections.abc import Iterable, Iterator

# A spreadsheet's errors also begin with the mark, and are cells.
_COMMENT = re.compile(r"[ \t]*#(?!(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!))")
_COMMENT_AFTER_NUMBER = re.compile(
    r"([,;|\t]\s*|^[-+.\deE\s]*)[-+]?[\d.]+([eE][-+]?\d+)?(?P<gap>[ \t]+)# [^\"]*$"
)
_OPENING_QUOTE = re.compile(r'(^|[,;|\t ])"')
_SPACED_CELL = re.compile(r'"(?:[^"]|"")*"|\S+')


def split_comments(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """What each line holds before its comment, and that comment. A quoted cell holds none."""
    in_quotes = False
    for line in lines:
        comment = ""
        if "#" in line and not in_quotes:
            if _COMMENT.match(line):
                line, comment = "", line
            elif after := _COMMENT_AFTER_NUMBER.search(line):
                line, comment = line[: after.start("gap")] + "\n", line[after.end("gap") :]
        if '"' in line and line.count('"') % 2:
            in_quotes = not in_quotes and _OPENING_QUOTE.search(line) is not None
        yield line, comment


def squeezed(line: str) -> str:
    """With one space between its cells, and none around them."""
    return " ".join(_SPACED_CELL.findall(line) if '"' in line else line.split()) + "\n"


def are_aligned(lines: list[str]) -> bool:
    """Whether spaces pad cells. Where each line has as many as the next, two in a row are an empty cell."""
    filled = [line.rstrip("\r\n") + "\n" for line in lines if line.strip()]
    later = filled[len(filled) // 2 :]
    keeps_gaps = len({line.count(" ") for line in later}) == 1
    keeps_gaps &= len({squeezed(line).count(" ") for line in later}) > 1
    return not keeps_gaps and filled != list(map(squeezed, filled))
