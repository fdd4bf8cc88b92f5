"""Gives a job that has batches its corrected rows, and what its fit must keep of that."""

from dataclasses import replace

import numpy as np

from fastgmm.clustering.labels import crossed
from fastgmm.clustering.offsets import find_offsets
from fastgmm.clustering.sample import take_sample
from fastgmm.core.arrays import Array
from fastgmm.data.batches import Correction, Grid, corrected
from fastgmm.data.levels import Level
from fastgmm.data.observations import Observations, check_row_counts
from fastgmm.data.piles import find_ties
from fastgmm.data.survey import survey
from fastgmm.data.table import LARGEST_VALUE, Table
from fastgmm.data.transform import Transform, as_transform, transformed
from fastgmm.inference.run.job import Job
from fastgmm.passes.devices import backend_named
from fastgmm.posterior.template import BatchRows, check_batches, check_few_batches

# A column's least or greatest value is a limit if this share of its cells, and so many, hold it.
_LIMIT_SHARE = 0.01
_LIMIT_CELLS = 5


def _limits(observations: Observations) -> Array:
    """The floors and the ceilings, where the columns have them."""
    ends = observations.ends
    least = max(_LIMIT_SHARE * observations.total, _LIMIT_CELLS)
    return np.array(
        [
            np.where(ends.at_low >= least, ends.low, -LARGEST_VALUE),
            np.where(ends.at_high >= least, ends.high, LARGEST_VALUE),
        ]
    )


def _batches_of_samples(table: Table) -> list[list[Level]]:
    """Empty unless every sample lies in one batch."""
    if table.levels is None or table.batches is None:
        return []
    is_met = crossed(table.levels.codes.astype(int), table.batches.codes) > 0
    if (is_met.sum(axis=1) > 1).any():
        return []
    return [
        [sample, table.batches.values[batch]]
        for sample, batch in zip(table.levels.values, is_met.argmax(axis=1), strict=True)
    ]


def with_correction(job: Job, may_transform: bool, n_components: int | None) -> Job:
    """With its batches' offsets found, and taken out of its rows. They do not depend on its seed.

    If it `may_transform`, they are in the units of the transform that suits the rows. `n_components` is the
    user's, if that is fixed.
    """
    table = job.table
    if table.batches is None:
        return job
    check_few_batches(len(table.batches.values))
    options = job.for_set_up
    threads = backend_named(options["device"], options["threads"]).threads
    counts = check_row_counts(options["counts"], table.n_rows)
    given = as_transform(options["transform"], table)
    observations = Observations(transformed(table, given), counts)
    sample = take_sample(observations, given, None if may_transform else given, 1, np.random.default_rng(0))

    cells = Observations(transformed(table, Transform(missing=given.missing)), counts)
    limits = _limits(cells)
    ties = find_ties(cells, survey(cells, plain_ranges=True))
    rows = BatchRows.of(table, table.batches.codes, counts, sample.transform, limits)
    check_batches(table.batches.values, rows)
    template, offsets = find_offsets(rows, sample.principal, n_components, threads)

    # The rows as a whole stay where they were, but in a column with a floor, which is anchored already.
    has_cells = rows.totals(rows.has_say) > 0
    masses = np.bincount(table.batches.codes, counts) * has_cells * np.isinf(rows.limits[0, :, None])
    common = (masses * offsets).sum(axis=1) / (masses.sum(axis=1) + 1e-300)
    offsets = (offsets - common[:, None]) * has_cells
    correction = Correction(
        transform=sample.transform,
        limits=limits.tolist(),
        grids=[Grid.of(column) for column in ties.columns] if ties else [],
        batches=list(table.batches.values),
        offsets=offsets.tolist(),
        of_samples=_batches_of_samples(table),
        template=template._replace(
            origin=template.origin + common, centres=template.centres + common
        ).to_fields(),
    )
    return replace(
        job, table=corrected(table, correction.shift(offsets, table.batches)), correction=correction
    )
