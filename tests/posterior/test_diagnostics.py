import arviz
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from fastgmm.posterior.diagnostics import diagnose, r_hat_limit


@given(st.integers(2, 5), st.integers(20, 400), st.floats(-0.7, 0.99), st.sampled_from([0, 1]), st.booleans())
def test_they_match_arviz(chains, length, correlation, disagreement, rejections):
    rng = np.random.default_rng(length)
    draws = lfilter([1], [1, -correlation], rng.standard_t(4, (chains, length)))
    draws[0] += disagreement
    if rejections:
        draws = np.take_along_axis(draws, np.sort(rng.integers(length, size=draws.shape)), axis=1)
    expected = (
        arviz.rhat(draws),
        arviz.ess(draws),
        arviz.ess(draws, method="tail", prob=(0.05, 0.95)),
        arviz.mcse(draws),
    )
    assert_allclose(diagnose(draws), np.ravel([np.ravel(value) for value in expected]), rtol=1e-6)


@pytest.mark.parametrize("parameters", [3, 300])
def test_the_r_hat_limit_allows_for_the_number_of_parameters(parameters, rng):
    worst = diagnose(rng.normal(size=(4, 100, 100, parameters))).r_hat.max(axis=1)
    limit = r_hat_limit(parameters, 4)
    assert (worst > limit).sum() <= 6  # At a rate of 1 in 100, more has a chance of 1 in 14,000.
    assert worst.max() > 1 + (limit - 1) / 2


def test_a_constant_is_converged_and_three_draws_are_too_few():
    assert diagnose(np.ones((4, 100)))[:2] == (1, 400)
    assert np.isnan(diagnose(np.ones((4, 3)))).all()
