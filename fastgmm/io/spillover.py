"""Reads a spillover matrix from a file of its own, into the form that `formats.compensation` takes."""

from pathlib import Path

import numpy as np

from fastgmm.data.reading import NO_CHOICES, Reading
from fastgmm.errors import blaming
from fastgmm.io.columns import choose_columns
from fastgmm.io.features import FileTable, Reader, read_labels
from fastgmm.io.formats.opening import open_path, piped_bytes


def _channel(label: object) -> str:
    """FlowJo adds the stain, as in "FL1-A :: CD4"."""
    return str(label).partition("::")[0].strip()


def keyword_of_file(path: Path) -> str:
    """From a table that has a column for each detector, and perhaps one that names each row by its own."""
    with blaming(path):
        source = open_path(path, piped_bytes(path), Reading(), NO_CHOICES)
        choice = choose_columns(source, None, [], check_totals=False)
        matrix = FileTable(source, Reader.of(source, choice)).per_row(np.transpose)
        if not source.named or matrix.shape[0] != matrix.shape[1]:
            raise ValueError("a spillover matrix needs the detectors' names, and as many rows as detectors")
        labels = list(choice.left_out) and read_labels(source, next(iter(choice.left_out))).tolist()
    detectors = list(map(_channel, choice.names))
    dyes = list(map(_channel, labels))
    if sorted(dyes) == sorted(detectors):
        matrix = matrix[list(map(dyes.index, detectors))]
    return ",".join([str(len(matrix)), *detectors, *map(repr, matrix.ravel().tolist())])
