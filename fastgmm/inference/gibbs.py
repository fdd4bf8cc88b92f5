"""The Gibbs sampler, a step at a time."""

from typing import Any

import numpy as np

from fastgmm.data.inputs import as_table
from fastgmm.data.transform import Transform
from fastgmm.errors import check_count
from fastgmm.inference.problem import chain_keys, check_trace_fits, set_up
from fastgmm.inference.start.modes import choose_background, find_modes, with_empty_components
from fastgmm.inference.telescope import chains_for
from fastgmm.model.family import family_named
from fastgmm.model.mixture import Mixture, as_generator
from fastgmm.model.prior import Prior
from fastgmm.model.sizes import Sizes
from fastgmm.posterior.posterior import Posterior


class Step(dict[str, Any]):
    """What `Gibbs.update` returns. Read it as `step["t"]` or as `step.t`."""

    @property
    def t(self) -> int:
        """How many sweeps have been made."""
        return int(self["t"])

    @property
    def log_likelihood(self) -> float:
        """The log likelihood of all rows, at the parameters from which this sweep began."""
        return float(self["log_likelihood"])


class Gibbs:
    """One chain. It starts at `init`, or at the best mode that a search finds."""

    def __init__(
        self,
        X: Any,
        n_components: int | range | str,
        *,
        covariance: str = "full",
        prior: Prior | None = None,
        init: Mixture | None = None,
        counts: Any = None,
        transform: str | Transform | None = None,
        ties: str | bool = "auto",
        outliers: str | bool = "auto",
        rng: Any = None,
        threads: int | None = None,
        precision: str = "auto",
    ) -> None:
        table = as_table(X)
        family = family_named(covariance)
        rng = as_generator(rng)
        sizes = Sizes.of(n_components)
        check_trace_fits(family, sizes.least_for(1), table.n_features, 1, 16)
        self._problem = problem = set_up(
            table, counts, sizes, family, prior, init, threads, precision, transform, ties, outliers
        )
        problem.statement.warn()
        keys = chain_keys(rng, 1)
        if problem.init is None:
            found = find_modes(problem, rng)
            start = with_empty_components(problem, found.modes[0])
            self._report = found.report
        else:
            start = problem.init
            self._report = choose_background(problem, problem.init)
        self._chains = chains_for(problem.engine, problem.model, start, keys, sizes)
        self._trace = problem.new_trace(1, start.means.shape[1], 16)

    def update(self) -> Step:
        """Draw assignments, then weights, then covariances given means, then means."""
        sums = self._chains.sweep()
        log_likelihood = self._trace.add(self._chains.parameters, sums)
        return Step(t=self._trace.length, log_likelihood=log_likelihood)

    @property
    def state(self) -> Mixture:
        """The current parameters, with the chain's own labels."""
        parameters = self._chains.parameters
        family = self._problem.model.family
        single = self._problem.new_trace(1, parameters.means.shape[1], 1)
        single.add(parameters, np.zeros(parameters.sums_shape))
        return Mixture.of_draw(
            *single.draws.at(0, 0)[:3], family, self._problem.describe("gibbs", 0).encoding
        )

    def posterior(self, warmup: int = 0) -> Posterior:
        """The draws so far, without the first `warmup`."""
        if check_count("warmup", warmup, 0) >= self._trace.length:
            raise ValueError(
                f"warmup={warmup} leaves none of the {self._trace.length} draws so far; call update() first"
            )
        draws = self._trace.draws.at(slice(None), slice(warmup, None)).copy()
        problem = self._problem
        return Posterior.of_draws(
            draws,
            problem.model.family,
            problem.describe("gibbs", warmup, start=self._report),
            problem.engine.threads,
        )
