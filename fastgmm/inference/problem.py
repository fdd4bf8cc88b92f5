"""A checked job: rows in an engine, and a model in the same units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.data.survey import Survey, survey
from fastgmm.data.table import Table
from fastgmm.engines.memory import PRECISIONS, Engine
from fastgmm.errors import check_choice, check_count
from fastgmm.kernels.layout import Parameters
from fastgmm.model.family import Family
from fastgmm.model.mixture import Mixture
from fastgmm.model.model import Model
from fastgmm.model.prior import Prior
from fastgmm.posterior.run import Run
from fastgmm.posterior.trace import check_fits_in_memory, draw_bytes


@dataclass(frozen=True)
class Problem:
    survey: Survey
    engine: Engine
    model: Model
    components: int
    init: Parameters | None

    def describe(self, method: str, warmup: int, **details: Any) -> Run:
        found, engine = self.survey, self.engine
        floor = self.model.floor.ravel() * engine.units.scale**2 * ~(found.constant | found.dependent)
        return Run(
            n_rows=found.n_rows,
            columns=found.columns,
            method=method,
            precision=engine.dtype,
            warmup=warmup,
            passes=engine.passes,
            floor=floor.tolist(),
            notes=list(found.notes),
            **details,
        )


def _check_init(init: Any, family: Family, components: int, features: int) -> None:
    if not isinstance(init, Mixture):
        raise TypeError(f"init must be a Mixture, not {type(init).__name__}")
    if (init.family, init.n_components, init.n_features) != (family, components, features):
        raise ValueError(
            f"init must have {components} {family.name} components in {features} features; it is {init}"
        )


def set_up(
    table: Table,
    components: int,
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
        _check_init(init, family, components, table.n_features)
    found = survey(table)
    units = found.units(family.tied_across_features)
    model = (prior or Prior()).model(family, units, found)
    start = None if init is None else init.parameters(units)
    return Problem(found, Engine(table, units, precision, threads), model, components, start)


def chain_keys(rng: np.random.Generator, chains: int) -> Any:
    return rng.integers(2**64, size=chains, dtype=np.uint64)


def check_trace_fits(family: Family, components: int, features: int, chains: int, draws: int) -> None:
    simpler = ', or use covariance="diag"' if family.triangular else ""
    check_fits_in_memory(
        chains * draws * draw_bytes(family, components, features),
        f"a trace of {chains} x {draws:,} draws",
        f"lower draws, chains or n_components{simpler}",
    )
