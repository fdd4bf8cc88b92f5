"""A checked job: rows in an engine, and a model in the same units."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastgmm.data.survey import Survey
from fastgmm.data.table import Table
from fastgmm.engines.choice import open_engine
from fastgmm.engines.engine import PRECISIONS, Engine
from fastgmm.errors import check_choice, check_count
from fastgmm.kernels.layout import Parameters
from fastgmm.model.family import Family, coarseness_of, variances_of
from fastgmm.model.mixture import Mixture
from fastgmm.model.model import Model
from fastgmm.model.prior import Prior
from fastgmm.model.sizes import Sizes
from fastgmm.model.statement import Statement, state
from fastgmm.posterior.run import Run
from fastgmm.posterior.trace import Trace, check_fits_in_memory, draw_bytes


@dataclass(frozen=True)
class Problem:
    statement: Statement
    engine: Engine
    sizes: Sizes
    init: Parameters | None
    given_init: Mixture | None

    @property
    def survey(self) -> Survey:
        return self.statement.survey

    @property
    def model(self) -> Model:
        return self.statement.model

    def new_trace(self, chains: int, components: int, room: int) -> Trace:
        return Trace(self.model.family, self.engine.units, chains, components, room, self.statement.idle)

    def _init_outline(self) -> dict[str, list[list[float]]] | None:
        if (init := self.given_init) is None:
            return None
        return {
            "means": init.means.tolist(),
            "variances": variances_of(init.blocks, *init.means.shape).tolist(),
        }

    def describe(self, method: str, warmup: int, **details: Any) -> Run:
        found = self.survey
        engine = self.engine
        given = self.statement.given
        idle = self.statement.idle
        floor = np.zeros(given.table.n_features)
        floor[slice(None) if idle is None else idle.active] = (
            self.model.floor.ravel() * engine.units.scale**2 * ~(found.constant | found.dependent)
        )
        encoding = engine.encoding if idle is None else idle.widen(engine.encoding)
        return Run(
            n_rows=given.table.n_rows,
            n_observations=engine.n_rows,
            n_incomplete=given.n_incomplete,
            missing=given.missing.tolist(),
            columns=given.table.columns,
            n_components=self.sizes.name,
            limit=None if self.sizes.fixed else self.sizes.most,
            prior=self.statement.prior.given(),
            method=method,
            precision=engine.dtype,
            warmup=warmup,
            passes=engine.passes,
            floor=floor.tolist(),
            notes=self.statement.notes,
            preparation=given.table.preparation,
            transform=self.statement.transform,
            ties=encoding.ties,
            background=encoding.background,
            relations=encoding.relations,
            init=self._init_outline(),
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
    transform: Any = None,
    ties: Any = "auto",
    outliers: Any = "auto",
) -> Problem:
    check_choice("precision", precision, PRECISIONS)
    if threads is not None:
        threads = check_count("threads", threads)
    if init is not None:
        _check_init(init, family, sizes, table.n_features)
        theirs = init.encoding.columns or ()
        ours = table.columns or ()
        if theirs != ours and set(theirs) == set(ours):
            raise ValueError(f"init has the columns {list(theirs)}; put those of X in that order")
    statement = state(table, counts, family, prior, transform, ties, outliers)
    engine = open_engine(statement.observations, statement.encoding, statement.units, precision, threads)
    start = None
    if init is not None:
        start = (statement.idle.reduce(init) if statement.idle else init).parameters(statement.units)
        # Only padding has a log weight of minus infinity.
        np.maximum(start.log_weights, -1e3, out=start.log_weights)
        engine.resolve(coarseness_of(start).max())
    return Problem(statement, engine, sizes, start, init)


def chain_keys(rng: np.random.Generator, chains: int) -> Any:
    return rng.integers(2**64, size=chains, dtype=np.uint64)


def check_trace_fits(family: Family, components: int, features: int, chains: int, draws: int) -> None:
    simpler = ', or use covariance="diag"' if family.triangular else ""
    check_fits_in_memory(
        chains * draws * draw_bytes(family, components, features),
        f"a trace of {chains} x {draws:,} draws",
        f"lower draws, chains or n_components{simpler}",
    )
