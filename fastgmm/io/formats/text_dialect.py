"""Works out, from its first lines, how a delimited text file is laid out."""

import csv
import itertools
import re
from collections import Counter

from fastgmm.advice import Advice, Message
from fastgmm.io.formats.text_lines import unpadder
from fastgmm.io.source import Layout
from fastgmm.io.words import MISSING_WORDS, PLAIN_NUMBER

# In order of preference: a comma or a space also occurs inside the cells of the others' files.
_DELIMITERS = "\t;|, "
_EITHER_MARK = re.compile(PLAIN_NUMBER.format("[.,]"))
_LATEST_HEADER = 30


def _is_number(cell: str) -> bool:
    return _EITHER_MARK.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return cell.lower() not in MISSING_WORDS and not _is_number(cell)


def _records(lines: list[str], delimiter: str) -> dict[int, list[str]]:
    """The cells of each record that has any, keyed by the line on which it ends."""
    unpadded = unpadder(lines) if delimiter == " " else None
    reader = csv.reader(map(unpadded, lines) if unpadded else lines, delimiter=delimiter)
    records = [(reader.line_num, [cell.strip() for cell in record]) for record in reader]
    return {line: cells for line, cells in records if any(cells)}


def _body(records: dict[int, list[str]]) -> list[list[str]]:
    """Records of the commonest width from the later half, which is clear of titles."""
    later = list(records.values())[len(records) // 2 :]
    width = Counter(map(len, later)).most_common(1)[0][0]
    return [cells for cells in later if len(cells) == width]


def _choose_delimiter(lines: list[str]) -> str:
    def merit(delimiter: str) -> tuple[bool, float]:
        records = _records(lines, delimiter)
        body = _body(records) if records else [[""]]
        cells = [cell for record in body for cell in record]
        numbers = sum(map(_is_number, cells))
        splits = len(body[0]) > 1 and numbers > 0 and len(body) >= len(records) / 3
        if delimiter == " ":
            splits = splits and all(cells)
        share = numbers / (numbers + sum(map(_is_word, cells)) or 1)
        return splits, share - 1 if delimiter == " " else share  # A space is the last resort.

    best = max(_DELIMITERS, key=merit)
    return best if merit(best)[0] else ","


def _choose_decimal(records: list[list[str]], delimiter: str) -> str:
    numbers = [cell for cells in records for cell in cells if _is_number(cell)]
    marked = {mark: [cell for cell in numbers if mark in cell] for mark in ",."}
    sure = {
        mark: sum(not re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell) for cell in cells)
        for mark, cells in marked.items()
    }
    if any(sure.values()):
        return "," if sure[","] > sure["."] else "."
    if doubtful := marked[","] or (marked["."] if delimiter == ";" else []):
        raise ValueError(
            Message(f"{doubtful[0]!r} may be a decimal or a count of thousands", Advice.NAME_DECIMAL)
        )
    return "."


def _find_header(records: dict[int, list[str]], body: list[list[str]]) -> tuple[int, bool]:
    """The line of the header, or else of the first row, and whether it is a header."""
    width = len(body[0])
    numeric = [j for j in range(width) if any(_is_number(cells[j]) for cells in body)]
    first_row = None
    for (line, cells), following in itertools.islice(
        zip(records.items(), [*records.values(), []][1:], strict=True), _LATEST_HEADER
    ):
        # R leaves the column of row names out of the header.
        if len(cells) == width - 1 > 1 and len(following) == width and any(map(_is_number, following)):
            cells = ["", *cells]
        if len(cells) != width:
            continue
        # A saved row index has no name.
        named = [cells[j] for j in numeric if j or cells[0] or len(numeric) == 1]
        counting = len(named) > 1 and named == [str(j) for j in range(len(named))]
        fractions = any(_is_number(cell) and not cell.isdigit() for row in body for cell in row)
        if all(cell and not _is_number(cell) for cell in named) and any(map(_is_word, named or cells)):
            return line, True
        if counting and fractions and first_row is None:
            return line, True  # pandas numbers columns that have no names.
        if first_row is None and (not any(named) or any(cell and not _is_word(cell) for cell in named)):
            first_row = line
        if all(map(_is_number, named)):
            break
    return first_row or min(records), False


def _are_row_names(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and all(cell.isdigit() or not _is_number(cell) for cell in cells)


def _is_title(lines: list[str], records: dict[int, list[str]], line: int) -> bool:
    """Whether what passes for a header is set apart from a second one, by a gap or by the commas of prose."""
    below = min((place for place in records if place > line), default=None)
    if below is None or not all(map(_is_word, filter(None, records[below]))):
        return False
    return below > line + 1 or (", " in lines[line - 1] and ", " not in lines[below - 1])


def _looks_like_names(first: list[str], others: list[list[str]]) -> bool:
    """Whether a first row of numbers is unlike the rest, as years or wavelengths would be."""
    pairs = []
    for j, cell in enumerate(first):
        column = [
            float(row[j].replace(",", ".")) for row in others if len(row) == len(first) and _is_number(row[j])
        ]
        if _is_number(cell) and len(column) > 4:
            pairs.append((float(cell.replace(",", ".")), column))
    far = all(not 2 * min(rest) - max(rest) <= value <= 2 * max(rest) - min(rest) for value, rest in pairs)
    values = [value for value, _ in pairs]
    counting = len(values) > 1 and values == sorted(set(values)) and all(map(float.is_integer, values))
    fractional = all(sum(map(float.is_integer, rest)) < len(rest) / 20 for _, rest in pairs)
    return bool(pairs) and (far or (counting and fractional))


def detect_layout(lines: list[str], delimiter: str | None, decimal: str | None, header: int | None) -> Layout:
    """Settle what the user's options leave open. `header` is a line number, or 0 for none."""
    if lines and (declared := re.fullmatch(r"sep=(.)\s*", lines[0])):
        delimiter = delimiter or declared[1]
        lines = ["\n", *lines[1:]]
    guessed = delimiter is None
    delimiter = delimiter or _choose_delimiter(lines)
    records = _records(lines, delimiter)
    if not records:
        raise ValueError("the file has no rows")
    body = _body(records)
    if guessed and decimal == delimiter == "," and len(body[0]) == 2:
        return detect_layout(lines, ";", decimal, header)
    if header and header not in records:
        raise ValueError(f"the header's line, {header}, is empty, or lies past the first {len(lines)}")
    line, named = (header, True) if header else _find_header(records, body)
    if header is None and named and _is_title(lines, records, line):
        lower, is_header = _find_header(
            {place: cells for place, cells in records.items() if place > line}, body
        )
        line = lower if is_header else line
    if header == 0 and named:
        line = min(records)
        named = False
    first_row = line + 1 if named else line
    width = len(body[0])
    above = [cells for place, cells in records.items() if place < line]
    rows = [cells for place, cells in records.items() if place >= first_row]
    if guessed and decimal is None and delimiter == "," and width == 2 and not named:
        # A title of one cell, or a leading zero after the comma, hints at one column of decimals.
        pairs = [text for text in map(",".join, rows) if re.fullmatch(r"[-+]?\d+,\d+", text)]
        if len(pairs) > len(rows) / 2 and (above or any(re.search(r",0\d", text) for text in pairs)):
            raise ValueError(Message(f"{pairs[0]!r} may be one number or two", Advice.NAME_DECIMAL))
    if header is None and not named and _looks_like_names(rows[0], rows[1:]):
        raise ValueError(
            Message(f"line {line} may name the columns or be a row", Advice.NAME_HEADER, line=line)
        )
    names = None
    if named:
        names = records[line]
        if len(names) > width and not any(names[width:]):
            names = names[:width]
        elif len(names) == width - 1 and not any(cells[-1] for cells in body):
            names = [*names, ""]
        elif len(names) == width - 1 and _are_row_names([cells[0] for cells in body]):
            names = ["", *names]
        if len(names) != width:
            raise ValueError(f"the header on line {line} has {len(names)} cells, but rows have {width}")
    return Layout(delimiter, decimal or _choose_decimal(rows, delimiter), names, width, first_row - 1)
