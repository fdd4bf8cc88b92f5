"""Two things in a text file's lines for which Arrow's reader has no option: comments, and aligning spaces."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

# A spreadsheet's errors, such as #N/A and #DIV/0!, are cells.
MARK = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")
_COMMENT = re.compile(r"[ \t]*" + MARK.pattern)
_COMMENT_AFTER_NUMBER = re.compile(r"(?<=\d)[ \t]+#")
_ENDS_IN_NUMBER = re.compile(r"(^|[,;|\s])[-+]?[\d.]*\d([eE][-+]?\d+)?\s*$")
_DELIMITER = re.compile(r"[,;|\t]")
_OPENING_QUOTE = re.compile(r'(^|[,;|\t ])"')
_SPACED_CELL = re.compile(r'"(?:[^"]|"")*"|\S+')
_NEARLY_ALL = 0.9


def split_comments(lines: Iterable[str], width: int | None = None) -> Iterator[tuple[str, str]]:
    """What each line holds before its comment, and that comment. A quoted cell holds none.

    One may follow a whole row of this `width` that ends in a number.
    """
    in_quotes = False
    for line in lines:
        comment = ""
        if "#" in line and not in_quotes:
            if _COMMENT.match(line):
                line, comment = "", line
            elif after := _COMMENT_AFTER_NUMBER.search(line):
                row = line[: after.start()]
                if rough_width(row) == width and _ENDS_IN_NUMBER.search(row) and not row.count('"') % 2:
                    line, comment = row + "\n", line[after.start() :]
        if '"' in line and line.count('"') % 2:
            in_quotes = not in_quotes and _OPENING_QUOTE.search(line) is not None
        yield line, comment


def rough_width(line: str) -> int:
    """How many cells a line seems to have, whatever its delimiter."""
    return len(_DELIMITER.split(line) if _DELIMITER.search(line) else line.split())


def width_of_rows_ending_in_numbers(lines: list[str]) -> int | None:
    """None if the last column is text, in which `7 # Main St` would be a cell."""
    plain = [line for line in lines if line.strip() and "#" not in line][1:]
    widths = Counter(rough_width(line) for line in plain if _ENDS_IN_NUMBER.search(line))
    return widths.most_common(1)[0][0] if widths.total() > _NEARLY_ALL * len(plain) else None


def _squeezed(line: str) -> str:
    return " ".join(_SPACED_CELL.findall(line) if '"' in line else line.split()) + "\n"


def unpadder(lines: list[str]) -> Callable[[str], str] | None:
    """What leaves one space between the cells of lines like these. None if that would change nothing.

    Where rows have one space between cells, and as many as each other, two together are an empty cell.
    """
    filled = [line.rstrip("\r\n") + "\n" for line in lines if line.strip()]
    later = filled[len(filled) // 2 :]
    spaces = {line.count(" ") for line in later}
    is_plain = len(spaces) == 1 and any(line == _squeezed(line) for line in later)

    def unpadded(line: str) -> str:
        return line if is_plain and line.count(" ") in spaces else _squeezed(line)

    return unpadded if filled != list(map(unpadded, filled)) else None
