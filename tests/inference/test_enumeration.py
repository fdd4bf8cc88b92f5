"""Whole runs against a sum over every assignment of four rows."""

import pytest

from fastgmm.inference.moves.gibbs import GibbsSweep
from tests.support import Z_LIMIT, likelihood_of
from tests.support.enumeration import IRREGULAR, worst_z
from tests.support.joint import draw_from, with_prior

pytestmark = pytest.mark.filterwarnings("ignore::fastgmm.DataWarning")


@pytest.mark.parametrize(("method", "draws"), [("gibbs", 3000), ("auto", 1000), ("collapsed", 400)])
def test_runs_match_enumeration(covariance, method, draws, rng):
    assert worst_z(covariance, method, draws, rng) < Z_LIMIT


@pytest.mark.parametrize(("method", "draws"), [("gibbs", 2000), ("collapsed", 300)])
def test_with_counts_and_missing_cells(covariance, method, draws, rng):
    assert worst_z(covariance, method, draws, rng, IRREGULAR, counts=[1, 3]) < Z_LIMIT


def test_with_unknown_k(covariance, rng):
    assert worst_z(covariance, "gibbs", 600, rng, sizes=range(1, 5)) < Z_LIMIT


def test_with_unknown_k_and_a_hundred_sweeps_for_each_draw(rng):
    assert worst_z("full", "auto", 60, rng, sizes=range(1, 5)) < Z_LIMIT


def test_enumeration_catches_a_planted_bug(covariance, rng, monkeypatch):
    step = GibbsSweep.step

    def with_wrong_shape(move, chains):
        model = chains.model
        chains.model = with_prior(model, degrees=model.prior.degrees + 1)
        step(move, chains)
        chains.model = model

    monkeypatch.setattr(GibbsSweep, "step", with_wrong_shape)
    assert worst_z(covariance, "gibbs", 3000, rng) > Z_LIMIT


def test_enumeration_catches_one_label_for_all_repeats_of_a_row(covariance, rng, monkeypatch):
    def step(_, chains):
        arguments = chains.parameters, chains.randomness
        first, repeated = (likelihood_of(IRREGULAR[[n]], units=chains.likelihood.units) for n in (0, 1))
        draw_from(chains, first.draw(*arguments) + repeated.draw(*arguments) * 3)

    monkeypatch.setattr(GibbsSweep, "step", step)
    assert worst_z(covariance, "gibbs", 2000, rng, IRREGULAR, counts=[1, 3]) > Z_LIMIT
