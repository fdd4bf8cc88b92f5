"""Pinned rows enter the posterior as labelled ones do, under every move."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax

from benchmarks import naive
from fastgmm.core.parameters import Parameters
from fastgmm.core.sums import Sums
from fastgmm.inference.problem import set_up
from fastgmm.inference.run import warm
from fastgmm.inference.search.modes import find_modes
from fastgmm.inference.search.whole_model import start_in_full
from fastgmm.model.components import component_type_named
from fastgmm.model.k_prior import KPrior
from tests.support import (
    Z_LIMIT,
    as_parameters,
    likelihood_of,
    naive_arguments,
    random_mixture,
    study,
    table_of,
    with_gaps,
)
from tests.support.enumeration import PLAIN, worst_z

pytestmark = pytest.mark.filterwarnings("ignore::fastgmm.DataWarning")

PINS = {0: 0, 3: 1}


@given(st.integers(0, 1000), st.integers(1, 4), st.sampled_from(["full", "diag", "spherical", "tied"]))
def test_passes_match_the_naive_reference(seed, features, covariance):
    rng = np.random.default_rng(seed)
    centre, other = (random_mixture(rng, 3, features, covariance) for _ in range(2))
    X = centre.sample(200, rng)[0]
    counts = rng.integers(1, 4, len(X)).astype(float)
    free = rng.binomial(counts.astype(int), 0.5)
    likelihood = likelihood_of(X, counts=counts)
    likelihood.pin_rows(as_parameters(centre), free)

    at_centre, at_other = (naive.log_joint(X, *naive_arguments(mixture)) for mixture in (centre, other))
    pinned = (counts - free)[:, None] * softmax(at_centre, axis=1)
    shares = pinned + free[:, None] * softmax(at_other, axis=1)
    of_pinned = (pinned * (at_other - at_centre)).sum() + (counts - free) @ logsumexp(at_centre, axis=1)
    sums = likelihood.expect(as_parameters(other))
    assert_allclose(sums.log_likelihood, of_pinned + free @ logsumexp(at_other, axis=1), rtol=1e-8)
    assert_allclose(sums.counts[0], shares.sum(axis=0), atol=1e-8)
    assert_allclose(sums.first[0], np.einsum("nk,nkd->kd", shares, X[:, None] - other.means), atol=1e-7)


@pytest.mark.parametrize("term", ["gaps", "rounding", "piles", "tails", "errors", "study", "background"])
def test_the_likelihood_touches_the_free_one_at_the_centre(term, rng):
    """It falls short by a Kullback-Leibler divergence, so a term that it lacked would show as a slope."""
    X, by, _, _ = study()
    X = {"gaps": with_gaps(X, 0.2, rng), "rounding": (X / 2).round(), "piles": X.clip(-1)}.get(term, X)
    table = table_of(
        X, by=by if term == "study" else None, errors=np.full(X.shape, 0.3) if term == "errors" else None
    )
    kind = component_type_named("full", 4 if term == "tails" else None)
    options = {"precision": "float64", "outliers": term == "background" or "auto"}
    free, pinned = (set_up(table, KPrior.of(2), kind, **options) for _ in range(2))
    centre = start_in_full(free, find_modes(free, rng))[1].modes[0].parameters
    pinned.likelihood.set_background(free.likelihood.encoding.background)
    pinned.likelihood.pin_rows(centre, rng.integers(2, size=len(X)))

    steps = [1e-4 * rng.normal(size=array.shape) * (array != 0) for array in centre.state]
    shortfalls = []
    for sign in (-1, 0, 1):
        moved = Parameters.of_state(
            (a + sign * step for a, step in zip(centre.state, steps, strict=True)), False
        )
        shortfalls.append(
            (free.likelihood.expect(moved).log_likelihood - pinned.likelihood.expect(moved).log_likelihood)[0]
        )
    below, _, above = np.subtract(shortfalls, shortfalls[1])
    assert min(below, above) > 0
    assert abs(above - below) < 0.05 * (above + below)


@pytest.fixture
def first_and_last_rows_pinned(monkeypatch):
    def pin_rows(problem, mode):
        centre = mode.parameters.select([0, mode.size - 1])
        centre.means[0] = problem.likelihood.units.standardise(PLAIN[list(PINS)].T.copy()).T
        centre.precision_cholesky[:] = 10 * np.eye(centre.width)
        problem.likelihood.pin_rows(centre, np.array([0, 1, 1, 0]))

    monkeypatch.setattr(warm, "find_modes", lambda *given: find_modes(*given)._replace(needs_pins=True))
    monkeypatch.setattr(warm, "pin_rows", pin_rows)
    monkeypatch.setattr(
        "fastgmm.posterior.assessment.order_as_labelled", lambda draws: np.indices(draws.weights.shape)[2]
    )


@pytest.mark.usefixtures("first_and_last_rows_pinned")
@pytest.mark.parametrize(("method", "draws"), [("gibbs", 1000), ("collapsed", 200), ("independent", 400)])
def test_runs_match_enumeration(covariance, method, draws, rng):
    assert worst_z(covariance, method, draws, rng, pins=PINS) < Z_LIMIT


@pytest.mark.usefixtures("first_and_last_rows_pinned")
def test_enumeration_catches_sums_that_do_not_follow_the_means(rng, monkeypatch):
    def unmoved(sums: Sums, shifts):
        return sums[[0] * len(shifts)]

    monkeypatch.setattr("fastgmm.likelihood.pinned.moved", unmoved)
    assert worst_z("full", "gibbs", 1000, rng, pins=PINS) > Z_LIMIT
