"""`Posterior.conditional`: one column given the others."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from tests.support import Z_LIMIT, random_mixture, short_run

TRUTH = random_mixture(np.random.default_rng(3), 3, 3, "full")
X, _ = TRUTH.sample(1500, rng=0)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
SOME = np.array([X[0], [X[1, 0], 0, np.nan], [np.nan, 0, np.nan]])
GRID = np.linspace(-60, 60, 24_001)


@pytest.fixture(scope="module")
def posterior():
    return fastgmm.sample(FRAME, 3, rng=0)


@pytest.mark.parametrize(
    ("options", "details"),
    [
        ({}, {}),
        ({"covariance": "spherical"}, {}),
        ({"covariance": "tied", "outliers": True}, {}),
        ({"by": np.arange(1500) % 2}, {"by": [0, 1, 1]}),
        ({"tails": 5}, {}),
        ({"errors": 0.3}, {"errors": [[0.5, 0, 1]] * 3}),
    ],
    ids=["full", "spherical", "clutter", "study", "tails", "errors"],
)
def test_it_is_the_joint_density_over_that_of_the_other_cells(options, details):
    posterior = short_run(X, 3, **options)
    conditional = posterior.conditional(SOME, 1, **details)
    blank = SOME * [1, np.nan, 1]
    expected = posterior.log_prob(SOME, **details) - posterior.log_prob(blank, **details)
    assert_allclose(conditional.log_prob(SOME[:, 1]), expected, atol=1e-4)

    # Its other methods agree with that density.
    for row in range(3):
        own = {name: np.repeat(value[row : row + 1], len(GRID), axis=0) for name, value in details.items()}
        rows = np.where([False, True, False], GRID[:, None], SOME[row])
        masses = np.exp(posterior.log_prob(rows, **own))
        masses /= masses.sum()
        assert conditional.mean()[row] == pytest.approx(masses @ GRID, abs=0.003)
        quantiles = np.interp([0.05, 0.5, 0.95], masses.cumsum() - masses / 2, GRID)
        assert_allclose(conditional.quantile([0.05, 0.5, 0.95])[:, row], quantiles, atol=0.003)
    below = (conditional.sample(4000, rng=0) < conditional.quantile(0.3)).mean(axis=0)
    assert_allclose(below, 0.3, atol=Z_LIMIT * np.sqrt(0.21 / 4000))


def test_intervals_cover_new_rows(posterior):
    new, _ = TRUTH.sample(3000, rng=1)
    low, high = posterior.conditional(new, 2).quantile([0.05, 0.95])
    assert abs(((low < new[:, 2]) & (new[:, 2] < high)).mean() - 0.9) < Z_LIMIT * np.sqrt(
        0.09 / 3000 + 0.09 / 1500
    )


def test_the_column_itself_is_ignored_and_may_be_left_out(posterior):
    expected = posterior.conditional(X[:9], 1).mean()
    for rows in (FRAME[:9].assign(b=99), FRAME[:9][["c", "a"]], X[:9, [0, 2]]):
        assert_array_equal(posterior.conditional(rows, "b").mean(), expected)
    with pytest.raises(ValueError, match="column must be one of the fit's"):
        posterior.conditional(X, "z")
    with pytest.raises(ValueError, match="X has 1 columns"):
        posterior.conditional(X[:, :1], 1)
    with pytest.raises(ValueError, match="q must lie above 0"):
        posterior.conditional(X, 1).quantile(95)


def test_values_are_in_the_user_s_units(posterior):
    raw = 5 * np.sinh(X)
    conditional, plain = (
        fastgmm.sample(raw, 3, transform="arcsinh", rng=0).conditional(raw[:9], 1),
        posterior.conditional(X[:9], 1),
    )
    assert_allclose(np.arcsinh(conditional.quantile(0.9) / 5), plain.quantile(0.9), atol=0.05)
    assert_allclose(conditional.log_prob(raw[:9, 1]), plain.log_prob(X[:9, 1]), atol=0.05)


def test_the_command_line_predicts_a_column_that_the_file_lacks(posterior, run):
    posterior.save("fit.npz")
    FRAME[["c", "a"]][:20].to_csv("new.csv", index=False)
    rows = pd.read_csv(io.StringIO(run("predict", "fit.npz", "new.csv", "--conditional", "b")))
    conditional = posterior.conditional(X[:20], 1)
    assert_allclose(
        rows[["b_mean", "b_low", "b_high"]].T, [conditional.mean(), *conditional.quantile([0.05, 0.95])]
    )


@pytest.mark.parametrize("fault", ["a wild row", "a wild cell", "clipped"])
def test_the_mean_is_what_impute_gives(fault, rng):
    x = rng.normal(0, 1.5, 2000)
    X = np.c_[x, 2 * x + rng.normal(0, 0.3, 2000)]
    if fault == "clipped":
        X[:, 1] = np.maximum(X[:, 1], 0)
    else:
        X[0, fault == "a wild cell" :] = -9999
    posterior = short_run(X, 1)
    gappy = np.c_[[-3.0, 0.5, 3.0, 5.0], np.full(4, np.nan)]
    mean = posterior.conditional(gappy, 1).mean()
    assert_allclose(mean, posterior.impute(gappy)[:, 1], atol=1e-4)
    if fault == "clipped":
        assert mean[0] == 0
    else:
        assert_allclose(mean, 2 * gappy[:, 0], atol=0.1)
