"""An FCS file as a source: its events as a cytometrist would cluster them."""

import io
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastgmm.advice import Advice, Message, several
from fastgmm.core.arrays import Array
from fastgmm.data.reading import Extraction
from fastgmm.errors import check_fits_in_memory
from fastgmm.io.formats.arrays import open_array
from fastgmm.io.formats.compensation import compensate, own_matrix
from fastgmm.io.formats.fcs_keywords import DataSet, channel_keys, was_processed
from fastgmm.io.source import Source

MASS_COFACTOR = 5.0
# arcsinh(x / c) cuts noise about 0 in two if c is below its sd. So many times its median size is two sds.
_MEDIANS_OF_NOISE = 3
_FEWEST_NEGATIVES = 10
_DIM_SHARE = 0.01  # Where nothing is negative, only so many of the events are left on the linear part.
_EVENTS_FOR_COFACTORS = 50_000
# These go by $PnN, which the instrument sets, and by FCS 3.2's $PnTYPE.
_OF_THE_EVENT = re.compile(
    r"time([^a-z].*|stamp)?|hdr-.*|t[lm]sw"  # Clocks, and Miltenyi's flow rates.
    r"|(event|cell)[ _]?length|center|offset|width|residual|amplitude"  # The shape of the pulse.
    r"|(event|file|sample|tube)[ _]?(#|id|no|num|number|count|index)?\d*|index|classification"
    r"|saturated.*|sorted.*|row|column|deltatime\d*|drop ?id|(tray|platelocation) ?[xy]"  # From sorters.
    r"|file_scattered|original_id"  # What FlowSOM adds as it pools files.
    r"|beaddist|bc_separation_dist|mahalanobis_dist",  # What normalising and debarcoding add.
    re.IGNORECASE,
)
_SCATTER = re.compile(r"([a-z]?[fsb]sc|[fs]s)([^a-z]|$)|.*scatter|light ?loss", re.IGNORECASE)
_ISOTOPE = re.compile(r"\(?[A-Z][a-z]?\d{2,3}\)?D[id]$")
_MASS_CYTOMETER = re.compile(r"cytof|helios", re.IGNORECASE)
_OF_THE_STORAGE = re.compile(r"(p\d+)?datatype|p\d+e")
_BYTES_PER_CELL = 20  # As it is read, in float64, and while it is compensated.


def _data_set(content: Any, number: int) -> DataSet:
    def read(offset: int, only_text: bool) -> DataSet:
        with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
            if file.read(3) != b"FCS":
                raise ValueError("it does not begin as an FCS file does")
            try:
                return DataSet(file, offset, only_text)
            except KeyError as error:
                raise ValueError(f"it lacks the FCS keyword ${error.args[0].upper()}") from None
            except EOFError:
                raise ValueError("it is cut short before its events begin") from None

    offset = 0
    for earlier in range(1, number):
        step = int(read(offset, only_text=True).text.get("nextdata", 0))
        if step <= 0:
            raise ValueError(f"it has no data set {number}, but only {earlier}")
        offset += step
    described = read(offset, only_text=True)
    check_fits_in_memory(_BYTES_PER_CELL * described.event_count * described.channel_count, "an FCS file")
    return read(offset, only_text=False)


def _events(flow: DataSet) -> Array:
    """On a linear scale, and without the amplifiers' gains."""
    keys = channel_keys(flow.text)
    integers = [place for place, key in enumerate(keys) if flow.text[f"{key}datatype"] == "I"]
    if integers and flow.data_type != "I":
        floats = np.frombuffer(flow.events, np.float32).reshape(-1, len(keys))
        with np.errstate(invalid="ignore"):  # An integer's bits may be those of a NaN.
            events = floats.astype(np.float64)
        for place in integers:
            used_bits = (int(flow.text[f"{keys[place]}r"]) - 1).bit_length()
            events[:, place] = floats[:, place].view(np.uint32) & (2**used_bits - 1)
        flow.events = events.ravel()
    return flow.as_array()


def _channels_like(pattern: Any, flow: DataSet) -> list[int]:
    keys = channel_keys(flow.text)
    descriptions = [(flow.text[f"{key}n"], flow.text.get(f"{key}type", "")) for key in keys]
    return [place for place, words in enumerate(descriptions) if any(map(pattern, words))]


def _cautions(flow: DataSet, chose_data_set: bool) -> dict[str, Message]:
    cautions = {}
    if int(flow.text.get("nextdata", 0)) and not chose_data_set:
        cautions["data sets"] = Message("it holds several data sets, and the first was read", Advice.DATA_SET)
    if flow.undeclared_events:
        room = several(flow.undeclared_events, "event")
        cautions["events"] = Message(f"it has room for {room} more than it declares, and that was not read")
    return cautions


def _cofactor(values: Array) -> float:
    """One that keeps a channel's negative cells in one peak, and is logarithmic above them."""
    negatives = -values[values < 0]
    positives = values[values > 0]
    noise = _MEDIANS_OF_NOISE * np.median(negatives) if len(negatives) >= _FEWEST_NEGATIVES else 0
    dim = np.quantile(positives, _DIM_SHARE) if len(positives) else 0
    return float(f"{max(noise, dim):.2g}") or 1.0


def _cofactors(flow: DataSet, events: Array) -> float | tuple[float, ...] | None:
    """One for each channel, or one for all. None if the events are transformed already."""
    if was_processed(flow.text):
        return None
    if _MASS_CYTOMETER.search(flow.text.get("cyt", "")) or _channels_like(_ISOTOPE.match, flow):
        return MASS_COFACTOR
    some = events[:: 1 + len(events) // _EVENTS_FOR_COFACTORS]
    return tuple(_cofactor(values[np.isfinite(values)]) for values in some.T)


def open_fcs(content: Any, extraction: Extraction) -> Source:
    """From a path or a buffer."""
    flow = _data_set(content, extraction.data_set or 1)
    channels = flow.pnn_labels
    events = _events(flow)
    if was_processed(flow.text) and extraction.spillover is None:
        is_compensated = False
        note = "flowCore has transformed its events, so they are not compensated or transformed again"
    else:
        is_compensated, note = compensate(events, channels, own_matrix(flow.text), extraction.spillover)
    of_the_event = _channels_like(_OF_THE_EVENT.fullmatch, flow)
    # A channel's stain, where it has one, is the name that people know.
    names = [stain or channel for channel, stain in zip(channels, flow.pns_labels, strict=True)]
    return replace(
        open_array(events, names),
        not_features=dict.fromkeys(of_the_event, "of the event, not the cell"),
        aliases={channel: place for place, channel in enumerate(channels)},
        cofactor=_cofactors(flow, events),
        linear=frozenset(of_the_event + _channels_like(_SCATTER.match, flow)),
        is_compensated=is_compensated,
        notes=(note,) if note else (),
        cautions=_cautions(flow, extraction.data_set is not None),
    )


class Floats(NamedTuple):
    """A data set as FlowIO's writer takes it."""

    events: Array  # In float32.
    channels: list[str]
    stains: list[str]
    keywords: dict[str, str]


def as_floats(path: Path, extraction: Extraction) -> Floats:
    """With its events as they are stored. Floats cannot be logarithmic, so such channels become linear."""
    flow = _data_set(path, extraction.data_set or 1)
    scaled = _events(flow)
    stored = flow.as_array(preprocess=False)
    with np.errstate(over="ignore"):
        events = stored.astype(np.float32)
    if (is_changed := ((events != stored) & ~np.isnan(stored)).any(axis=0)).any():
        channel = flow.pnn_labels[is_changed.argmax()]
        raise ValueError(
            f"a copy in 32-bit floats would change its channel {channel!r}; write CSV or Parquet"
        )
    keywords = {key: value for key, value in flow.text.items() if not _OF_THE_STORAGE.fullmatch(key)}
    for number, channel in flow.channels.items():
        decades, least = channel["pne"]
        if decades > 0:
            events[:, number - 1] = scaled[:, number - 1]
            keywords[f"p{number}r"] = str(math.ceil(least * 10**decades))
    return Floats(events, list(flow.pnn_labels), list(flow.pns_labels), keywords)
