"""Settles what `cluster` is to fit, wherever the user has not: the transform, the axes and the model."""

import copy
from typing import Any, NamedTuple

import numpy as np

from fastgmm.clustering import description
from fastgmm.clustering.draft import Draft, make_draft
from fastgmm.clustering.goal import ClusterGoal, DraftedGoal
from fastgmm.clustering.sample import take_sample
from fastgmm.core.arrays import Array
from fastgmm.data.observations import Observations, check_row_counts
from fastgmm.data.projection import Projection
from fastgmm.data.transform import Transform, as_transform, transformed
from fastgmm.inference.run.checkpoint import saved_so_far
from fastgmm.inference.run.job import Job
from fastgmm.model.prior import Prior
from fastgmm.passes.devices import backend_named
from fastgmm.posterior.run import Choices
from fastgmm.posterior.storage import Stored


class Model(NamedTuple):
    transform: Transform
    projection: Projection | None
    covariance: str
    prior: Prior | None

    @property
    def options(self) -> dict[str, Any]:
        """Those of `sample` that it replaces. Blends of columns have no ties of their own."""
        is_blended = self.projection is not None and self.projection.blends is not None
        return {"transform": self.transform, "prior": self.prior} | ({"ties": False} if is_blended else {})


class Plan(NamedTuple):
    model: Model
    goal: ClusterGoal
    given: Observations  # In the units that the user gave, which are those of any transform that they named.


def _as_begun(model: Model, saved: Stored, choices: Choices, chooses_prior: bool) -> Model:
    """A checkpoint goes on under the choices that it began with."""
    encoding = saved.run.encoding
    began = saved.run.choices or Choices()
    return Model(
        transform=encoding.transform if choices.transform or began.transform else model.transform,
        projection=encoding.projection if choices.covariance else None,
        covariance=saved.covariance if choices.covariance and began.covariance else model.covariance,
        prior=Prior(**saved.run.prior) if chooses_prior and began.covariance else model.prior,
    )


def _described(draft: Draft, n_rows: int, covariance: str | None, may_reduce: bool) -> tuple[Model, Array]:
    """The model for the draft's clusters, and each of its rows' component."""
    sample = draft.sample
    values = sample.values / np.array(sample.principal.scale)[:, None]
    projection = None
    if not description.keeps_columns(len(values), n_rows, draft.n_clusters):
        blends = description.separating_axes(sample.scores, draft.clusters, draft.pieces)
        if len(blends) < len(values):
            projection = sample.principal.blended(blends)
            values = projection.scores(sample.values.copy())
    if projection is not None and not may_reduce:
        covariance = covariance or "tied"
        projection = None
    if covariance not in (None, "full"):  # Simpler Gaussians take more of them to describe a cluster.
        return Model(sample.transform, None, covariance, None), draft.pieces
    components = description.choose_components(values, draft.pieces, draft.clusters)
    prior = None if covariance else description.choose_prior(values, components, projection is not None)
    return Model(sample.transform, projection, "full", prior), components


def _is_bound(job: Job) -> bool:
    """Whether an option speaks of the user's own columns, in the user's own units."""
    options = job.for_set_up
    return options["prior"] is not None or options["init"] is not None or job.table.errors is not None


def may_transform(job: Job) -> bool:
    """Whether the choice of a transform is left open."""
    option = job.for_set_up["transform"]
    return not _is_bound(job) and option is not False and as_transform(option, job.table).function is None


def make_plan(job: Job, n_clusters: int | None, covariance: str | None, chooses_components: bool) -> Plan:
    """`covariance` is the user's, if they gave one."""
    options = job.for_set_up
    table = job.table
    threads = backend_named(options["device"], options["threads"]).threads
    transform = as_transform(options["transform"], table)
    given = Observations(transformed(table, transform), check_row_counts(options["counts"], table.n_rows))

    # A copy leaves the chains the keys that `sample` would give them, by which a checkpoint knows its seed.
    rng = np.random.default_rng(copy.deepcopy(job.rng).integers(2**63))
    chosen = None if may_transform(job) else transform
    if job.correction is not None:  # Its offsets are in the units of the one that it chose.
        chosen = job.correction.transform
    sample = take_sample(given, transform, chosen, n_clusters or 1, rng)
    if options["outliers"] is True:
        sample = sample.without_clutter(n_clusters or 1)
    draft = make_draft(sample, n_clusters, rng, threads)
    model, components = _described(
        draft, given.total, covariance, may_reduce=not (_is_bound(job) or covariance)
    )
    if options["prior"] is not None:
        model = model._replace(prior=options["prior"])

    choices = Choices(covariance is None, chooses_components, transform=model.transform != transform)
    if saved := saved_so_far(job.checkpoint):
        model = _as_begun(model, saved, choices, options["prior"] is None and covariance is None)
    if chooses_components:
        return Plan(model, DraftedGoal(n_clusters, choices, draft, components), given)
    return Plan(model, ClusterGoal(n_clusters, choices), given)
