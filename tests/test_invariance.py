"""Every move leaves the posterior invariant, and the test that says so catches planted bugs."""

import numpy as np
import pytest

from fastgmm.inference.chains import Chains
from fastgmm.inference.chart import Chart
from fastgmm.inference.collapsed import Collapsed
from fastgmm.inference.curvature import Gaussian
from fastgmm.inference.plan import Plan
from fastgmm.kernels.conjugate import DEGREES
from fastgmm.kernels.layout import moments
from tests.joint import FIXED, LEARNT, D, geweke, whole_roots
from tests.support import Z_LIMIT, plain_units, random_mixture

# The second has the form of the default: a learnt scale, and a floor that often binds.
priors = pytest.mark.parametrize(("prior", "floor"), [(FIXED, 0.0), (LEARNT, 0.2)], ids=["fixed", "learnt"])


def collapsed_move(chains, counts=(2.0, 1.5, 2.5), chart_type=Chart):
    """Tuned on nothing: exactness must not rest on the approximation."""
    rng = np.random.default_rng(1)
    mode = random_mixture(rng, 3, D, chains.model.family.name).parameters(plain_units(D))
    chart = chart_type(chains.model, mode, np.array(counts))
    directions = np.linalg.qr(rng.normal(size=(chart.size, 2)))[0].T
    return Collapsed(chart, Gaussian(directions, np.array([0.4, 1.5])), steps=3, angle=0.9)


@priors
def test_gibbs(covariance, prior, floor):
    assert geweke(Chains.sweep, covariance, prior, floor, count=10_000) < Z_LIMIT


@priors
def test_collapsed(covariance, prior, floor):
    assert geweke(lambda chains: collapsed_move(chains).move(chains), covariance, prior, floor) < Z_LIMIT


def test_a_blend_whose_collapsed_move_leaves_a_component_out(covariance):
    def blend(chains):
        Plan(True, collapsed_move(chains, counts=(3.0, 0.0, 3.0))).iterate(chains)

    assert geweke(blend, covariance, LEARNT, 0.2, moves=2) < Z_LIMIT


def sweep_without_log_determinant(chains):
    parameters = chains.parameters
    log_determinant = np.log(np.einsum("nkii->nki", whole_roots(parameters))).sum(2)
    tilted = parameters._replace(log_weights=parameters.log_weights - log_determinant)
    chains.model.draw(
        parameters, chains.engine.draw(tilted, chains.keys, chains.clock), chains.keys, chains.clock
    )
    chains.clock += 1


def sweep_with_wrong_shape(chains):
    chains.model.spread[DEGREES] += 1
    chains.sweep()
    chains.model.spread[DEGREES] -= 1


def sweep_from_the_old_state(chains):
    old = chains.parameters.copy()
    counts, first, _ = moments(chains.sweep(), D)
    precision = whole_roots(old).swapaxes(2, 3) @ whole_roots(old)
    centre, strength = chains.model.location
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


class WithoutJacobian(Chart):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._powers = self._powers - 1


def test_a_planted_jacobian_bug_is_caught(covariance):
    assert (
        geweke(lambda chains: collapsed_move(chains, chart_type=WithoutJacobian).move(chains), covariance)
        > Z_LIMIT
    )
