"""Writes FCS files."""

import numpy as np

from tests.support import blobs

BLOBS = blobs(150)[0]
# A clock, scatter and two dyes.
TRUE = np.c_[np.arange(150) ** 1.1, 5e4 + 1e3 * blobs(150, 1)[0][:, 0], 150 * np.sinh(BLOBS / 2)]
SPILL = np.array([[1, 0.3], [0.05, 1]])
RECORDED = np.c_[TRUE[:, :2], TRUE[:, 2:] @ SPILL].astype(np.float32)
CHANNELS = ["Time", "FSC-A", "FL1-A", "FL2-A"]
FLOW = {"P1S": "Time (102.40 sec.)", "P3S": "CD4", "SPILLOVER": "2,FL1-A,FL2-A,1,0.3,0.05,1"}


def fcs(events=RECORDED, channels=CHANNELS, keywords=FLOW, end_error=0, start_error=0, types="f4"):
    """The bytes of one data set. The errors go into its end's offsets, and into the header's start."""
    types = np.broadcast_to(types, len(channels))
    data = np.rec.fromarrays(np.transpose(events), [(f"c{n}", f"<{kind}") for n, kind in enumerate(types)])
    start, stop = 2048, 2048 + data.nbytes - 1 + end_error
    own = {"BYTEORD": "1,2,3,4", "DATATYPE": "F", "MODE": "L", "PAR": len(channels), "TOT": len(events)}
    own |= {"BEGINDATA": start, "ENDDATA": stop, "NEXTDATA": 0}
    for number, (name, kind) in enumerate(zip(channels, types, strict=True), 1):
        bits = 8 * np.dtype(kind).itemsize
        own |= {f"P{number}N": name, f"P{number}B": bits, f"P{number}E": "0,0", f"P{number}R": 262144}
    text = "|" + "".join(f"${key}|{value}|" for key, value in (own | keywords).items() if value is not None)
    offsets = (58, 57 + len(text), start + start_error, stop, 0, 0)
    return ("FCS3.1    " + "".join(f"{offset:8}" for offset in offsets) + text).encode().ljust(
        start
    ) + data.tobytes()
