"""Every move leaves the posterior invariant, and the test that says so catches planted bugs."""

import dataclasses

import numpy as np
import pytest

from fastgmm.core.sums import Sums
from fastgmm.inference.moves.base import Schedule
from fastgmm.inference.moves.gibbs import GibbsSweep
from fastgmm.inference.warmup.crest import Crest
from fastgmm.inference.warmup.ridge import Ridge
from fastgmm.model.coordinates import Coordinates
from fastgmm.model.k_prior import KPrior
from fastgmm.model.kernels.conjugate import propose_precisions
from tests.support import Z_LIMIT
from tests.support.joint import FIXED, LEARNT, OwnRows, draw_from, geweke, sweep, whole_choleskys, with_prior
from tests.support.moves import (
    REAL_DATA,
    MustMove,
    collapsed,
    collapsed_move,
    missing_at_random,
    without,
)

# The second has the form of the default: a learnt scale, and a floor that often binds.
priors = pytest.mark.parametrize(("prior", "floor"), [(FIXED, 0.0), (LEARNT, 0.2)], ids=["fixed", "learnt"])


@priors
def test_gibbs(covariance, prior, floor):
    assert geweke(sweep, covariance, prior, floor, count=10_000) < Z_LIMIT


@priors
def test_collapsed(covariance, prior, floor):
    assert geweke(collapsed, covariance, prior, floor) < Z_LIMIT


def test_a_collapsed_move_that_always_rejects_is_caught():
    def blend(chains):
        hopeless = dataclasses.replace(collapsed_move(chains), angle=np.nan)
        Schedule((MustMove(hopeless), GibbsSweep())).iterate(chains)

    with pytest.raises(AssertionError, match="seldom moves"):
        geweke(blend, "diag", count=200)


def test_a_blend_whose_collapsed_move_leaves_a_component_out(covariance):
    def blend(chains):
        move = MustMove(collapsed_move(chains, counts=(3.0, 0.0, 3.0)))
        Schedule((move, GibbsSweep())).iterate(chains)

    assert geweke(blend, covariance, LEARNT, 0.2, moves=2) < Z_LIMIT


def sweep_without_log_determinant(chains):
    parameters = chains.parameters
    log_determinant = np.log(np.einsum("nkii->nki", whole_choleskys(parameters))).sum(2)
    tilted = parameters.with_log_weights(parameters.log_weights - log_determinant)
    draw_from(chains, chains.likelihood.draw(tilted, chains.randomness))


def sweep_with_wrong_shape(chains):
    model = chains.model
    chains.model = with_prior(model, degrees=model.prior.degrees + 1)
    sweep(chains)
    chains.model = model


def sweep_from_the_old_state(chains):
    old = chains.parameters.copy()
    sweep(chains)
    counts, first = chains.latest_sums().counts, chains.latest_sums().first
    precision = whole_choleskys(old).swapaxes(2, 3) @ whole_choleskys(old)
    _, (centre,), (strength,) = chains.model.prior.means
    spread = np.linalg.inv(counts[..., None, None] * precision + np.diag(strength))
    pull = precision @ (first + counts[..., None] * old.means)[..., None] + (strength * centre)[:, None]
    noise = np.linalg.cholesky(spread) @ chains.generator().normal(size=pull.shape)
    chains.parameters.means[:] = (spread @ pull + noise)[..., 0]


@pytest.mark.parametrize(
    "bug", [sweep_without_log_determinant, sweep_with_wrong_shape, sweep_from_the_old_state]
)
def test_planted_gibbs_bugs_are_caught(covariance, bug):
    if covariance == "tied" and bug is sweep_without_log_determinant:
        pytest.skip("a shared determinant cancels")
    assert geweke(bug, covariance, count=10_000) > Z_LIMIT


class WithoutJacobian(Coordinates):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._components._powers = self._components._powers - 1


def test_a_planted_jacobian_bug_is_caught(covariance):
    assert (
        geweke(
            lambda chains: collapsed_move(chains, coordinates_type=WithoutJacobian).step(chains), covariance
        )
        > Z_LIMIT
    )


class Stretching(Ridge):
    def shift(self, points):
        return super().shift(points) + 0.2 * points


def test_a_bend_that_is_no_shear_is_caught():
    assert geweke(lambda chains: collapsed_move(chains, ridge_type=Stretching).step(chains), "diag") > Z_LIMIT


class Unstretched(Crest):
    def log_jacobian(self, positions):
        return np.zeros(len(positions))


def test_a_crest_without_its_jacobian_is_caught():
    assert (
        geweke(lambda chains: collapsed_move(chains, crest_type=Unstretched).step(chains), "diag") > Z_LIMIT
    )


@pytest.mark.parametrize("move", [sweep, collapsed])
def test_with_missing_cells(covariance, move):
    assert geweke(move, covariance, LEARNT, 0.2, hide=missing_at_random) < Z_LIMIT


def test_filling_gaps_without_their_noise_is_caught(covariance):
    def planted(chains):
        draw_from(chains, chains.likelihood.expect(chains.parameters))

    # With one component, an expect pass differs from a draw in nothing else.
    assert geweke(planted, covariance, count=10_000, hide=missing_at_random, sizes=1) > Z_LIMIT


@priors
def test_with_unknown_k(covariance, prior, floor):
    assert geweke(sweep, covariance, prior, floor, sizes=range(1, 6)) < Z_LIMIT


def test_a_blend_with_unknown_k(covariance):
    def blend(chains):
        def move(some):
            some.likelihood.keys = some.keys
            MustMove(collapsed_move(some, counts=(3.0, 0.0, 3.0))).step(some)
            some.likelihood.keys = chains.keys

        chains.move_those_of_size(3, move)
        sweep(chains)

    assert geweke(blend, covariance, LEARNT, 0.2, moves=3, sizes=range(2, 5)) < Z_LIMIT


def test_a_wrong_count_of_labellings_is_caught(covariance, monkeypatch):
    log_joint = KPrior.log_joint
    monkeypatch.setattr(
        KPrior, "log_joint", lambda sizes, *given: log_joint(sizes, *given) - np.log(sizes.values)
    )
    assert geweke(sweep, covariance, count=2000, sizes=range(1, 6)) > Z_LIMIT


def test_empty_components_born_below_the_floor_are_caught(monkeypatch):
    def without_floor(filled, degrees, shape, rate, floor, *rest):
        return propose_precisions(filled, degrees, shape, rate, 0 * floor, *rest)

    monkeypatch.setattr("fastgmm.model.kernels.conjugate.propose_precisions", without_floor)
    assert geweke(sweep, "diag", LEARNT, 0.2, sizes=range(1, 6)) > Z_LIMIT


@pytest.mark.parametrize("move", [sweep, collapsed])
@pytest.mark.parametrize("hide", [None, missing_at_random])
def test_with_piles_rounding_and_a_background(covariance, move, hide):
    assert geweke(move, covariance, hide=hide, **REAL_DATA) < Z_LIMIT


def test_with_piles_rounding_a_background_and_unknown_k(covariance):
    assert geweke(sweep, covariance, sizes=range(1, 5), **REAL_DATA) < Z_LIMIT


@pytest.mark.parametrize("move", [sweep, collapsed])
@pytest.mark.parametrize("term", ["piled", "steps", "background"])
def test_a_forgotten_term_is_caught(term, move, monkeypatch):
    if term == "piled":
        monkeypatch.setattr(OwnRows, "spreads", 0 * OwnRows.spreads)
    assert geweke(move if term == "piled" else without(term, move), "full", **REAL_DATA) > Z_LIMIT


def test_counting_the_background_among_the_rows_that_fix_k_is_caught(monkeypatch):
    monkeypatch.setattr(Sums, "outliers", property(lambda sums: 0 * sums.log_likelihood))
    assert geweke(sweep, "diag", sizes=range(1, 5), **REAL_DATA) > Z_LIMIT
