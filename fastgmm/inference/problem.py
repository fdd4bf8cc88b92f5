"""A checked job: rows in an engine, and a model in the same units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.data.observations import Observations, check_counts
from fastgmm.data.survey import Survey, survey
from fastgmm.data.table import Table
from fastgmm.engines.choice import open_engine
from fastgmm.engines.engine import PRECISIONS, Engine
from fastgmm.errors import check_choice, check_count
from fastgmm.kernels.layout import Parameters
from fastgmm.model.family import Family, coarseness_of
from fastgmm.model.mixture import Mixture
from fastgmm.model.model import Model
from fastgmm.model.prior import Prior
from fastgmm.model.sizes import Sizes
from fastgmm.posterior.run import Run
from fastgmm.posterior.trace import check_fits_in_memory, draw_bytes


@dataclass(frozen=True)
class Problem:
    survey: Survey
    engine: Engine
    prior: Prior
    model: Model
    sizes: Sizes
    init: Parameters | None

    def describe(self, method: str, warmup: int, **details: Any) -> Run:
        found, engine, observations = self.survey, self.engine, self.engine.observations
        floor = self.model.floor.ravel() * engine.units.scale**2 * ~(found.constant | found.dependent)
        return Run(
            n_rows=observations.table.n_rows,
            n_observations=observations.total,
            n_incomplete=observations.n_incomplete,
            missing=observations.missing.tolist(),
            columns=observations.table.columns,
            n_components=self.sizes.name,
            limit=None if self.sizes.fixed else self.sizes.most,
            prior=self.prior.given(),
            method=method,
            precision=engine.dtype,
            warmup=warmup,
            passes=engine.passes,
            floor=floor.tolist(),
            notes=list(found.notes),
            preparation=observations.table.preparation,
            **details,
        )


def _check_init(init: Any, family: Family, sizes: Sizes, features: int) -> None:
    if not isinstance(init, Mixture):
        raise TypeError(f"init must be a Mixture, not {type(init).__name__}")
    if (init.family, init.n_features) != (family, features) or init.n_components not in sizes.values:
        raise ValueError(
            f"init must have {sizes.name} {family.name} components in {features} features; it is {init}"
        )


def set_up(
    table: Table,
    counts: Any,
    sizes: Sizes,
    family: Family,
    prior: Prior | None,
    init: Mixture | None,
    threads: int | None,
    precision: str,
) -> Problem:
    check_choice("precision", precision, PRECISIONS)
    if threads is not None:
        threads = check_count("threads", threads)
    if prior is not None and not isinstance(prior, Prior):
        raise TypeError(f"prior must be a Prior, not {type(prior).__name__}")
    if init is not None:
        _check_init(init, family, sizes, table.n_features)
    observations, prior = Observations(table, check_counts(counts, table.n_rows)), prior or Prior()
    found = survey(observations)
    units = found.units(family.tied_across_features)
    model = prior.model(family, units, found)
    engine, start = open_engine(observations, units, precision, threads), None
    if init is not None:
        start = init.parameters(units)
        # Only padding has a log weight of minus infinity.
        np.maximum(start.log_weights, -1e3, out=start.log_weights)
        engine.resolve(coarseness_of(start).max())
    return Problem(found, engine, prior, model, sizes, start)


def chain_keys(rng: np.random.Generator, chains: int) -> Any:
    return rng.integers(2**64, size=chains, dtype=np.uint64)


def check_trace_fits(family: Family, components: int, features: int, chains: int, draws: int) -> None:
    simpler = ', or use covariance="diag"' if family.triangular else ""
    check_fits_in_memory(
        chains * draws * draw_bytes(family, components, features),
        f"a trace of {chains} x {draws:,} draws",
        f"lower draws, chains or n_components{simpler}",
    )
