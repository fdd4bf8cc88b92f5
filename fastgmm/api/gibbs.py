"""`Gibbs`: the tutorial's sampler, a sweep at a time."""

from typing import Any

from fastgmm.api.posterior import Posterior
from fastgmm.core.sums import Sums
from fastgmm.data.transform import Transform, missing_codes
from fastgmm.errors import as_generator, check_count
from fastgmm.inference.budget import SEARCH, Budget
from fastgmm.inference.chains import Chains
from fastgmm.inference.moves.gibbs import GibbsSweep
from fastgmm.inference.problem import chain_keys, check_trace_fits, set_up
from fastgmm.inference.search.modes import choose_background, find_modes, with_empty_components
from fastgmm.inference.search.whole_model import start_in_full, untilted, weigh_background
from fastgmm.io.input import Input
from fastgmm.model.components import component_type_named
from fastgmm.model.k_prior import KPrior
from fastgmm.model.mixture import Mixture, unchecked_mixture
from fastgmm.model.prior import Prior
from fastgmm.posterior.assessment import Assessment
from fastgmm.posterior.fit import fit_of
from fastgmm.posterior.predictor import weighed

_FIRST_ROOM = 16  # Draws. The trace doubles whenever it is full.


class Step(dict[str, Any]):
    """What `Gibbs.update` returns. Read it as ``step["t"]`` or as ``step.t``."""

    @property
    def t(self) -> int:
        """How many sweeps have been made."""
        return int(self["t"])

    @property
    def log_likelihood(self) -> float:
        """The log likelihood of all rows, at the parameters from which this sweep began."""
        return float(self["log_likelihood"])


class Gibbs:
    """One Gibbs chain that you advance yourself. For real work call `sample`, which also judges its chains.

    Parameters
    ----------
    X : array-like, table or path, shape (n_rows, n_features)
        An array or a list; a pandas, Polars or Arrow table, or a record array; a Dask array or frame; or the
        path of a .npy, Parquet, FCS or delimited text file. One dimension is one feature. NaN, masked and
        null cells are missing at random. X is never changed. A folder, a list of files or a dict of tables is
        a study, with one sample in each.
    n_components : int, range or "auto"
        The number of components, K. A range or "auto" (1 to 100) makes K unknown, and learns it.
    covariance : {"full", "diag", "spherical", "tied"}, default "full"
        Each component has its own matrix, its own variances, its own single variance, or one matrix that all
        share.
    prior : Prior, optional
        By default the prior is vague, and follows the range of the data.
    init : Mixture, optional
        Where to begin, in place of the search for the best mode. `Posterior.init_order` maps its components.
    counts : array-like of shape (n_rows,), optional
        How often each row occurs, as whole numbers.
    by : array-like of shape (n_rows,) or str, optional
        Each row's sample (a patient, a site, a day), or the name of the column that holds it. Each sample
        then has its own weights, over components that all share. An unknown K is then chosen by the search.
    tails : float, optional
        The degrees of freedom of Student-t components, from 1 to 1000. Covariances are then scale matrices.
    errors : array-like or list of str, optional
        Each row's measurement error: standard deviations shaped like X, covariance matrices shaped (n_rows,
        n_features, n_features), or the names of the columns that hold the standard deviations, in the order
        of the features. The components then describe the values without it.
    transform : {"log1p", "arcsinh"}, Transform or False, optional
        Applied to every cell first. The posterior keeps it, and applies it to every later X.
    ties : "auto" or False, default "auto"
        Repeated values, as rounding or a detector's limit leaves, stand for a spread of values. False fits
        them as exact numbers.
    outliers : "auto", True or False, default "auto"
        Rows that lie far from every component go to a uniform background of tiny weight. True learns its
        weight, for many of them; the search then chooses an unknown K. False gives every row to a component.
    rng : int, numpy.random.Generator or None, default None
        On one kind of CPU a seed fixes the draws, whatever the threads and wherever the rows are.
    threads : int, optional
        By default Numba's setting, which is all cores.
    device : {"cpu"}, default "cpu"
        Where the passes over the rows run.
    precision : {"auto", "float32", "float64"}, default "auto"
        Of the stored rows. "auto" is float32, unless a cluster is too fine for it. Totals are always float64.

    Examples
    --------
    >>> import fastgmm
    >>> X, _ = fastgmm.datasets.toy(500, rng=0)
    >>> gibbs = fastgmm.Gibbs(X, 2, rng=0)
    >>> for _ in range(100):
    ...     step = gibbs.update()
    >>> gibbs.posterior(warmup=20).means.draws.shape
    (1, 80, 2, 2)
    """

    def __init__(
        self,
        X: Any,
        n_components: int | range | str,
        *,
        covariance: str = "full",
        prior: Prior | None = None,
        init: Mixture | None = None,
        counts: Any = None,
        by: Any = None,
        tails: float | None = None,
        errors: Any = None,
        transform: str | Transform | bool | None = None,
        ties: str | bool = "auto",
        outliers: str | bool = "auto",
        rng: Any = None,
        threads: int | None = None,
        device: str = "cpu",
        precision: str = "auto",
    ) -> None:
        table = Input(X).table(by, errors, missing=missing_codes(transform))
        component_type = component_type_named(covariance, tails)
        k_prior = KPrior.of(n_components)
        rng = as_generator(rng)
        check_trace_fits(
            component_type.family, k_prior.least_for(1), table.n_features, table.n_levels, 1, _FIRST_ROOM
        )
        problem = set_up(
            table,
            k_prior,
            component_type,
            prior=prior,
            init=init,
            counts=counts,
            transform=transform,
            ties=ties,
            outliers=outliers,
            threads=threads,
            device=device,
            precision=precision,
        )
        problem.data.warn(stacklevel=2)
        keys = chain_keys(rng, 1)
        if problem.likelihood.learns_background:
            weigh_background(problem, rng, Budget())
        if problem.init is None:
            Budget().begin(SEARCH, problem)
            problem, start = start_in_full(problem, find_modes(problem, rng))
            parameters = with_empty_components(problem, start.modes[0])
            self._report = start.report
        else:
            parameters = untilted(problem, problem.init)
            self._report = choose_background(problem, problem.init)
            problem = problem.in_full(parameters.n_components)
        self._problem = problem
        self._covariance = covariance
        self._sweep = GibbsSweep()
        self._chains = Chains(problem.likelihood, problem.model, parameters, keys, problem.k_prior)
        self._trace = problem.new_trace(1, parameters.n_components, _FIRST_ROOM)

    def update(self) -> Step:
        """Make one sweep: draw the labels, then the weights, the covariances and the means.

        Returns
        -------
        Step
            With `t`, the number of sweeps so far, and the `log_likelihood` at which this one began.
        """
        self._sweep.step(self._chains)
        log_likelihood = self._trace.add(self._chains.parameters, self._chains.latest_sums())
        return Step(t=self._trace.length, log_likelihood=log_likelihood)

    @property
    def state(self) -> Mixture:
        """The current parameters as a `Mixture`, with the chain's own labels."""
        parameters = self._chains.parameters
        # A trace is what converts from standardised units.
        trace = self._problem.new_trace(1, parameters.n_components, 1)
        trace.add(parameters, Sums.zeros(parameters))
        return unchecked_mixture(
            trace.draws.at(0, 0).values,
            self._problem.model.component_type,
            weighed(self._problem.encoding, trace.draws),
        )

    def posterior(self, warmup: int = 0) -> Posterior:
        """The draws so far.

        Parameters
        ----------
        warmup : int, default 0
            How many of the first to leave out.

        Returns
        -------
        Posterior
            Its components are aligned and ordered as those of `sample` are.
        """
        if check_count("warmup", warmup, 0) >= self._trace.length:
            raise ValueError(
                f"warmup={warmup} leaves none of the {self._trace.length} draws so far; call update() first"
            )
        draws = self._trace.draws.at(slice(None), slice(warmup, None)).copy()
        run = self._problem.describe(self._sweep.name, warmup, self._report)
        return fit_of(
            Posterior, Assessment(draws, run), self._covariance, run, self._problem.likelihood.backend
        )
