"""Checks an FCS data set's keywords before FlowIO reads its events, and mends harmless faults."""

import math
from typing import Any

import flowio

_BYTE_ORDERS = ("1,2,3,4", "1,2", "4,3,2,1", "2,1")
_BITS = {"I": (8, 16, 32), "F": (32,), "D": (64,)}  # That can be read, by data type.
_EXPORT = "export it again from your cytometer's software, as FCS 3.1 or CSV"


def channel_keys(keywords: dict[str, str]) -> list[str]:
    """The start of each channel's keywords. FlowIO has them in lower case, without the dollar sign."""
    return [f"p{number}" for number in range(1, int(keywords["par"]) + 1)]


def _settle_types(keywords: dict[str, str]) -> None:
    """Give every channel the type of its own that FCS 3.2 allows."""
    kinds = set()
    for key in channel_keys(keywords):
        kind = keywords[f"{key}datatype"] = (
            keywords.get(f"{key}datatype", keywords["datatype"]).strip().upper()
        )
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


def _mend_range(keywords: dict[str, str], key: str) -> None:
    """A range scales a logarithmic amplifier, and says how many bits of an integer count."""
    try:
        stated = float(keywords.get(f"{key}r", "nan"))
    except ValueError:
        stated = math.nan
    most = 2 ** int(keywords[f"{key}b"])
    if not stated >= 1 and float(keywords.get(f"{key}e", "0").split(",")[0]):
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
    """FlowIO sets `text` once it has the keywords, and before it acts on any. They are checked then."""

    def __init__(self, file: Any, offset: int, only_text: bool) -> None:
        self._offset = offset
        super().__init__(file, only_text=only_text, nextdata_offset=offset)

    @property
    def text(self) -> dict[str, str]:
        return self._keywords

    @text.setter
    def text(self, keywords: dict[str, str]) -> None:
        keywords = {key: value.strip() for key, value in keywords.items()}
        if keywords.setdefault("mode", "L").upper() != "L":
            raise ValueError("it holds histograms, not a list of events")
        keywords["byteord"] = keywords["byteord"].replace(" ", "")
        if keywords["byteord"] not in _BYTE_ORDERS:
            raise ValueError(f"its numbers have the byte order {keywords['byteord']}, which cannot be read")
        _settle_types(keywords)
        for key in channel_keys(keywords):
            _mend_range(keywords, key)
        self.undeclared_events = _settle_span(keywords, self.header, self.file_size - self._offset)
        self._keywords = keywords | {"beginanalysis": "0", "endanalysis": "0"}  # No result there is needed.
