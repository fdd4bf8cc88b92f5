"""Checks an FCS data set's keywords before FlowIO reads its events, and mends harmless faults."""

import math
import re
from typing import Any

import flowio

_BYTE_ORDERS = ("1,2,3,4", "1,2", "4,3,2,1", "2,1")
_BITS = {"I": (8, 16, 32), "F": (32,), "D": (64,)}  # That can be read, by data type.
_EXPORT = "export it again from your cytometer's software, as FCS 3.1 or CSV"


def parse_keywords(segment: bytes) -> dict[str, str]:
    """The keywords of a TEXT segment that have a value, in lower case and without dollar signs.

    A doubled delimiter stands for itself inside a value. Straight after a keyword it is an empty value, which
    the standard forbids but instruments write.
    """
    try:
        text = segment.decode()
    except UnicodeDecodeError:
        text = segment.decode("latin-1")  # UTF-8 came only with FCS 3.1.
    mark = re.escape(text[:1])
    pairs = re.findall(rf"([^{mark}]+){mark}((?:[^{mark}](?:[^{mark}]|{mark}{mark})*)?)(?:{mark}|\Z)", text)
    keywords = {
        key.replace("$", "").strip().lower(): value.replace(2 * text[0], text[0]).replace("$", "").strip()
        for key, value in pairs
    }
    return {key: value for key, value in keywords.items() if value}


def was_processed(keywords: dict[str, str]) -> bool:
    """Whether flowCore has transformed the events. It leaves the keywords of the raw ones in place."""
    return keywords.get("transformation", "").lower() == "custom"


def channel_keys(keywords: dict[str, str]) -> list[str]:
    """The start of each channel's keywords."""
    return [f"p{number}" for number in range(1, int(keywords["par"]) + 1)]


def _settle_types(keywords: dict[str, str]) -> None:
    """Give every channel the type of its own that FCS 3.2 allows."""
    kinds = set()
    for key in channel_keys(keywords):
        kind = keywords[f"{key}datatype"] = keywords.get(f"{key}datatype", keywords["datatype"]).upper()
        if kind not in _BITS:
            raise ValueError(f"its events are stored as text, which cannot be read; {_EXPORT}")
        bits = int(keywords[f"{key}b"])
        if bits not in _BITS[kind]:
            numbers = "integers" if kind == "I" else "floats"
            raise ValueError(f"its events are {bits}-bit {numbers}, which cannot be read; {_EXPORT}")
        kinds.add((kind, bits))
    names = {kind for kind, _ in kinds}
    if len(names) > 1 and {bits for _, bits in kinds} != {32}:
        raise ValueError(
            f"its channels mix types of number of different sizes, which cannot be read; {_EXPORT}"
        )
    # FlowIO reads one type. Integers among floats keep their bits, and are put right afterwards.
    keywords["datatype"] = min(names)


def _settle_amplifier(keywords: dict[str, str], key: str) -> None:
    """Only integers can be on a logarithmic scale, and only a linear channel has a gain."""
    if was_processed(keywords) or keywords[f"{key}datatype"] != "I":
        keywords.pop(f"{key}e", None)
    if was_processed(keywords) or _is_logarithmic(keywords, key):
        keywords.pop(f"{key}g", None)


def _is_logarithmic(keywords: dict[str, str], key: str) -> bool:
    return float(keywords.get(f"{key}e", "0").split(",")[0]) > 0


def _mend_range(keywords: dict[str, str], key: str) -> None:
    """A range scales a logarithmic amplifier, and says how many bits of an integer count."""
    try:
        stated = float(keywords.get(f"{key}r", "nan"))
    except ValueError:
        stated = math.nan
    most = 2 ** int(keywords[f"{key}b"])
    if not stated >= 1 and _is_logarithmic(keywords, key):
        raise ValueError(f"the channel {keywords[f'{key}n']!r} has a logarithmic amplifier, but no range")
    keywords[f"{key}r"] = str(math.ceil(stated) if 1 <= stated <= most else most)


def _span(keywords: dict[str, str], header: dict[str, Any]) -> tuple[int, int]:
    """The first and the last byte of the events. The header has zeros if they are too large for it."""
    in_header = header["data_start"], header["data_stop"]
    if header["version"] == "2.0" or "begindata" not in keywords:
        return in_header
    start, stop = int(keywords["begindata"]), int(keywords["enddata"])
    if in_header[0] not in (0, start) or in_header[1] not in (0, stop - 1, stop, stop + 1):
        raise ValueError(
            f"it gives two places for its events, bytes {in_header[0]:,} to {in_header[1]:,} and "
            f"{start:,} to {stop:,}, so it may be damaged; {_EXPORT}"
        )
    return start, stop


def _settle_span(keywords: dict[str, str], header: dict[str, Any], size: int) -> int:
    """Make the offsets hold just the events that are declared. Returns how many more there is room for."""
    start, stop = _span(keywords, header)
    event_bytes = sum(int(keywords[f"{key}b"]) for key in channel_keys(keywords)) // 8
    # Many programs write the last byte's offset one too high or too low.
    room = max(0, min(stop + 2, size) - start) // event_bytes
    declared = int(keywords.get("tot", 0)) or room  # Some programs never fill in the count.
    if room < declared:
        raise ValueError(
            f"it holds only {room:,} of the {declared:,} events that it declares, so it is cut short"
        )
    if declared < 1:
        raise ValueError("it holds no events")
    stop = start + declared * event_bytes - 1
    header |= {"data_start": start, "data_stop": stop}
    keywords |= {"tot": str(declared), "begindata": str(start), "enddata": str(stop)}
    return room - declared


class DataSet(flowio.FlowData):
    """FlowIO sets `text` before it acts on any keyword. They are read again then, and checked."""

    def __init__(self, file: Any, offset: int, only_text: bool) -> None:
        self._file = file
        self._offset = offset
        super().__init__(file, only_text=only_text, nextdata_offset=offset)

    def _segment(self, first: int, last: int) -> bytes:
        self._file.seek(self._offset + first)
        return self._file.read(max(0, last - first + 1))

    def _all_keywords(self) -> dict[str, str]:
        primary = self._segment(self.header["text_start"], self.header["text_stop"])
        keywords = parse_keywords(primary)
        first, last = int(keywords.get("beginstext", 0)), int(keywords.get("endstext", 0))
        supplement = self._segment(first, last) if 0 < first < last <= self.file_size else b""
        # Some instruments keep other things there, such as XML or a zip file.
        return (parse_keywords(supplement) if supplement[:1] == primary[:1] else {}) | keywords

    @property
    def text(self) -> dict[str, str]:
        return self._keywords

    @text.setter
    def text(self, _: dict[str, str]) -> None:
        keywords = self._all_keywords()
        if keywords.setdefault("mode", "L").upper() != "L":
            raise ValueError("it holds histograms, not a list of events")
        keywords["byteord"] = keywords["byteord"].replace(" ", "")
        if keywords["byteord"] not in _BYTE_ORDERS:
            raise ValueError(f"its numbers have the byte order {keywords['byteord']}, which cannot be read")
        _settle_types(keywords)
        for key in channel_keys(keywords):
            keywords.setdefault(f"{key}n", key.upper())
            _settle_amplifier(keywords, key)
            _mend_range(keywords, key)
        self.undeclared_events = _settle_span(keywords, self.header, self.file_size - self._offset)
        self._keywords = keywords | {"beginanalysis": "0", "endanalysis": "0"}  # No result there is needed.
