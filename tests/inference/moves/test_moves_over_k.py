"""The moves that "auto" adds where K is unknown are exact, and the tests that say so catch planted bugs."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm.core.parameters import Parameters
from fastgmm.inference.moves import thinned
from fastgmm.inference.moves.gibbs import GibbsSweep
from fastgmm.inference.moves.independent import Independent
from fastgmm.inference.moves.jump import Jump, Site
from fastgmm.inference.moves.thinned import ThinnedSweeps
from fastgmm.inference.top.laplace import LowRankLaplace
from fastgmm.inference.warmup.ridge import Ridge
from fastgmm.inference.warmup.whitening import Whitening
from fastgmm.model.coordinates import Coordinates
from fastgmm.posterior.diagnostics import diagnose
from tests.support import Z_LIMIT, as_parameters, short_run
from tests.support.joint import LEARNT, geweke
from tests.support.moves import REAL_DATA, independent_z


def test_thinned_sweeps(covariance):
    assert geweke(ThinnedSweeps(8).step, covariance, LEARNT, 0.2, moves=2, sizes=range(1, 6)) < Z_LIMIT


def test_thinned_sweeps_with_piles_rounding_and_a_background(covariance):
    assert geweke(ThinnedSweeps(8).step, covariance, moves=2, sizes=range(1, 5), **REAL_DATA) < Z_LIMIT


@pytest.mark.parametrize("field", ["log_size_prior", "floor"])
def test_thinned_sweeps_of_another_posterior_are_caught(field, monkeypatch):
    target_of = thinned._target_of

    def planted(chains):
        target = target_of(chains)
        wrong = {"log_size_prior": -np.log(target.sizes), "floor": 0 * target.floor}
        return target._replace(**{field: wrong[field]})

    monkeypatch.setattr(thinned, "_target_of", planted)
    assert geweke(ThinnedSweeps(8).step, "diag", LEARNT, 0.2, moves=2, sizes=range(1, 6)) > Z_LIMIT


LAPS = {"steps": 7, "sweeps": 1, "moves": 14, "sizes": range(1, 4), "prior": LEARNT, "floor": 0.2}


def test_laps_with_a_sweep_between_them():
    assert independent_z("diag", **LAPS) < Z_LIMIT


def test_sweeps_for_the_chains_that_sit_a_lap_out_are_caught(monkeypatch):
    """It would waste no draws, but chains would then leave other sizes sooner than they come to them."""
    step = Independent.step

    def planted(move, chains):
        step(move, chains)
        before = chains.parameters.copy()
        GibbsSweep().step(chains)
        chosen = [before if size == 2 else chains.parameters for size in before.sizes]
        chains.move_to(Parameters.stack([each.member(n) for n, each in enumerate(chosen)]))
        move.anchor = None

    monkeypatch.setattr(Independent, "step", planted)
    assert independent_z("diag", **LAPS | {"sweeps": 0, "moves": 3}) > Z_LIMIT


def test_an_unknown_k_that_many_rows_settle_takes_few_reads(rng):
    mixture = fastgmm.Mixture([0.5, 0.3, 0.2], [[0, 0], [4, 0], [0, 5]], [np.eye(2)] * 3)
    posterior = fastgmm.sample(mixture.sample(300_000, rng)[0], "auto", rng=0)
    assert posterior.converged
    assert posterior.run.method == "independent"
    assert posterior.run.reads < 150
    assert (np.abs(posterior.weights.mean() - mixture.weights) < Z_LIMIT * posterior.weights.std()).all()


def site_at(model, means, kind):
    """Near the prior, and so far from every posterior."""
    size, features = means.shape
    unit = np.eye(features) if model.family.correlated else 1.0
    covariances = np.broadcast_to(0.6 * unit, model.family.public_shape(size, features))
    mode = as_parameters(fastgmm.Mixture(np.full(size, 1 / size), means, covariances, model.family.name))
    coordinates = Coordinates(model, mode, np.full(size, 0.5))
    laplace = LowRankLaplace(np.eye(coordinates.size), np.full(coordinates.size, 0.8))
    return kind.at(Whitening(coordinates, laplace, Ridge.straight(coordinates.size)))


def jump_z(covariance, kind=Jump, site_kind=Site, features=2, moves=4):
    """Two sites have two components, and none has three."""

    def move(chains):
        all_means = ([[0.3, -0.2]], [[0.0, -1.0], [0.6, 0.6]], [[-0.6, -0.2], [1.2, -0.2]])
        kind(
            tuple(site_at(chains.model, np.array(means)[:, :features], site_kind) for means in all_means)
        ).step(chains)

    return geweke(
        move,
        covariance,
        LEARNT,
        0.2,
        count=3000,
        moves=moves,
        sizes=range(1, 4),
        features=features,
        least_moved=0.1,
    )


def test_jumps(covariance):
    assert jump_z(covariance) < Z_LIMIT


class WithoutJacobian(Site):
    @classmethod
    def at(cls, whitening):
        return Site.at(whitening)._replace(log_constant=0.0)


class WithoutOrders(Site):
    def log_ratios(self, mixtures):
        return super().log_ratios(mixtures) - math.lgamma(mixtures.n_components + 1)


class FromAnywhere(Jump):
    def _log_ratios(self, chains, mixtures, sources=None):
        return super()._log_ratios(chains, mixtures)


def test_a_forgotten_jacobian_is_caught():
    assert jump_z("full", site_kind=WithoutJacobian) > Z_LIMIT


def test_jumps_in_one_feature_where_most_are_accepted_and_subtler_bugs_are_caught():
    options = {"features": 1, "moves": 12}
    assert jump_z("spherical", **options) < Z_LIMIT
    assert jump_z("spherical", site_kind=WithoutOrders, **options) > Z_LIMIT
    assert jump_z("spherical", kind=FromAnywhere, **options) > Z_LIMIT


def two_or_three_clusters():
    rng = np.random.default_rng(0)
    return np.r_[rng.normal(0, 1, 60), rng.normal(2.6, 1, 60), rng.normal(12, 1, 60)]


def test_jumps_and_sweeps_give_k_the_same_probabilities(monkeypatch):
    X = two_or_three_clusters()
    jumping = fastgmm.sample(X, "auto", rng=0)
    monkeypatch.setattr(Jump, "between", lambda _: None)
    sweeping = fastgmm.sample(X, "auto", rng=0)
    assert (jumping.run.method, sweeping.run.method) == ("blend", "thinned")
    first, second = (1.0 * (run.n_clusters.draws == 2) for run in (jumping, sweeping))
    assert 0.02 < first.mean() < 0.98
    assert_allclose(
        first.mean(), second.mean(), atol=Z_LIMIT * np.hypot(diagnose(first).mcse, diagnose(second).mcse)
    )


def test_such_a_run_resumes_and_ignores_the_threads(tmp_path):
    X = two_or_three_clusters()
    short_run(X, "auto", draws=10, threads=1, checkpoint=tmp_path / "run")
    resumed = short_run(X, "auto", draws=30, threads=1, checkpoint=tmp_path / "run")
    assert_array_equal(resumed.whole.weights, short_run(X, "auto", draws=30).whole.weights)
