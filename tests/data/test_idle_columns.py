"""Heavy tails, clutter and conditionals, beside columns that are constant or that others determine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastgmm

pytestmark = pytest.mark.filterwarnings("ignore::fastgmm.DataWarning")
RNG = np.random.default_rng(0)
CLEAN = np.r_[RNG.normal(size=(400, 2)), RNG.normal(6, size=(400, 2))]
CLUTTERED = np.r_[CLEAN, RNG.uniform(-15, 15, (200, 2))]


def with_idle(X):
    return np.c_[X, X.sum(axis=1), np.full(len(X), 5.0)]


def test_idle_columns_do_not_change_the_tails(tmp_path):
    plain = fastgmm.sample(CLEAN, 2, tails=3, rng=0)
    fastgmm.sample(with_idle(CLEAN), 2, tails=3, rng=0).save(tmp_path / "wide")
    wide = fastgmm.load(tmp_path / "wide")
    rows = CLUTTERED[-200:]
    assert_allclose(wide.predict_proba(with_idle(rows)), plain.predict_proba(rows), atol=0.02)
    assert_allclose(wide.impute([[1, np.nan, 3, np.nan]]), [[1, 2, 3, 5]], atol=0.01)
    assert_allclose(wide.impute([[1, 2, np.nan, 5]]), [[1, 2, 3, 5]], atol=0.01)


@pytest.mark.parametrize(
    ("X", "options"),
    [(np.r_[CLEAN, [[60, -50]]], {}), (CLUTTERED, {"outliers": True}), (np.maximum(CLEAN, 0), {})],
    ids=["stray", "clutter", "piles"],
)
def test_a_determined_cell_is_predicted_exactly(X, options):
    posterior = fastgmm.sample(with_idle(X), 2, rng=0, **options)
    rows = with_idle(np.array([[6.0, 6], [0, 0], [0, 1], [12, 1]]))
    for column in range(4):
        conditional = posterior.conditional(rows, column)
        assert_allclose(conditional.mean(), rows[:, column], atol=0.01)
        assert_allclose(conditional.quantile([0.05, 0.95]), [rows[:, column]] * 2, atol=0.05)


def test_simulated_clutter_keeps_its_totals():
    posterior = fastgmm.sample(with_idle(CLUTTERED), 2, outliers=True, rng=0)
    rows, _ = posterior.sample(2000, rng=0)
    assert_allclose(rows[:, 2], rows[:, :2].sum(axis=1), atol=0.01)
