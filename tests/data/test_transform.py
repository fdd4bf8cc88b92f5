"""A posterior carries its transform, and applies it to every later X."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from tests.support import agreement, blobs, short_run

FITTED, LABELS = blobs(600)
FITTED = FITTED / 2 + 2
RAW = np.expm1(FITTED)


@pytest.fixture(scope="module")
def posterior():
    return fastgmm.sample(RAW, 3, transform="log1p", rng=0)


@pytest.mark.parametrize(
    ("transform", "function"),
    [("log1p", np.log1p), (fastgmm.Transform("arcsinh", cofactor=2), lambda x: np.arcsinh(x / 2))],
)
def test_a_transform_is_the_same_as_transforming_by_hand(transform, function, tmp_path):
    short_run(RAW, 3, transform=transform).save(tmp_path / "fit")
    carried, by_hand = fastgmm.load(tmp_path / "fit"), short_run(function(RAW), 3)
    assert_array_equal(carried.means.draws, by_hand.means.draws)
    assert agreement(carried, RAW, LABELS) > 0.99
    for measure in (
        lambda fit, X: fit.log_prob(X),
        lambda fit, X: fit.mean().predict_proba(X),
        lambda fit, X: fit.merge(2).predict_proba(X),
        lambda fit, X: fit.assignments(X[:20], rng=0).draws,
        lambda fit, X: fit.log_prob(da.from_array(X, 200)).compute(),
        fastgmm.evaluate,
        fastgmm.log_likelihoods,
    ):
        assert_allclose(measure(carried, RAW), measure(by_hand, function(RAW)), rtol=1e-6, atol=1e-9)


def test_new_rows_come_in_the_users_units(posterior):
    for model in (posterior, posterior.mean()):
        rows, labels = model.sample(2000, rng=0)
        assert agreement(posterior, rows, labels) > 0.99
    check = fastgmm.ppc(posterior, RAW, lambda rows: np.median(rows[:, 1]), rng=0)
    assert check.observed == np.median(RAW[:, 1])
    assert 0.001 < check.p_value < 0.999


def test_imputing_fills_codes_for_missing_and_leaves_other_cells_as_they_were():
    X = RAW.copy()
    X[::9, 0] = -9
    fit = short_run(X, 3, transform=fastgmm.Transform("log1p", missing=-9))
    assert fit.run.missing == [67, 0]
    for completed in (fit.impute(X), *fit.impute(X, 2, rng=0)):
        assert_array_equal(completed[X != -9], X[X != -9])
        top = (X[:, 0] == -9) & (LABELS == 2)
        assert abs(np.log1p(completed[top, 0]).mean() - 4) < 0.6


def test_what_cannot_be_transformed_or_compared_is_named(posterior):
    with pytest.raises(ValueError, match="row 1, column 0 is -3, which has no log1p"):
        posterior.predict([[1, 1], [-3, 1]])
    with pytest.raises(ValueError, match="same transform"):
        fastgmm.compare([posterior, short_run(RAW, 1)], RAW)
    with pytest.raises(ValueError, match="transform must be one of"):
        fastgmm.sample(RAW, 3, transform="sqrt")
    with pytest.raises(ValueError, match="cofactor"):
        fastgmm.Transform("arcsinh", cofactor=0)


@pytest.mark.parametrize("function", ["log1p", "arcsinh"])
def test_a_linear_column_is_left_alone_there_and_back(function, toy, tmp_path):
    forward, back = (np.log1p, np.expm1) if function == "log1p" else (np.arcsinh, np.sinh)
    raw = pd.DataFrame({"size": np.maximum(1000 * toy[:, 0], -1200), "stain": back(toy[:, 1])})
    by_hand = raw.assign(stain=forward(raw["stain"]))
    transform = fastgmm.Transform(function, cofactor=1, linear="size")
    short_run(raw, 2, transform=transform).save(tmp_path / "fit")
    posterior, plain = fastgmm.load(tmp_path / "fit"), short_run(by_hand, 2)
    assert "except in size" in posterior.summary()
    assert_allclose(posterior.log_prob(raw.to_numpy()), plain.log_prob(by_hand))
    assert_allclose(posterior.conditional(raw, "size").mean(), plain.conditional(by_hand, "size").mean())
    size, stain = plain.sample(100, rng=0)[0].T
    assert_allclose(posterior.sample(100, rng=0)[0], np.c_[size, back(stain)])
    with pytest.raises(ValueError, match="linear names 'size', which is not among"):
        short_run(raw.to_numpy(), 2, transform=transform)
