"""Rows that lie far from every cluster, in a fit and in what it is asked to label."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm.cli.main import main
from tests.support import CORNERS, agreement, corners, short_run

B, LABELS = corners()


def with_strays(kind, rows=30_000):
    X = B[:rows].copy()
    if kind == "row":
        X[-1] = 800
    elif kind == "cell":
        X[-1, 1] = 9999
    elif kind == "beside a gap":
        X[-1] = [np.nan, -1e7]
    else:
        X[-20:] = np.random.default_rng(0).normal(size=(20, 2)) * 1000
    return X, list(range(rows - (20 if kind == "many" else 1), rows))


@pytest.mark.parametrize(
    ("kind", "size", "rows"),
    [
        *((kind, 3, 30_000) for kind in ("row", "cell", "beside a gap", "many")),
        ("row", "auto", 30_000),
        ("cell", 3, 300),
    ],
)
def test_strays_take_no_component_and_are_named(kind, size, rows):
    X, strays = with_strays(kind, rows)
    posterior = fastgmm.sample(X, size, rng=0)
    assert agreement(posterior, B[:rows], LABELS[:rows]) > 0.999
    assert_allclose(posterior.covariances.mean(), [np.eye(2)] * 3, atol=8 / np.sqrt(rows))
    assert np.flatnonzero(posterior.outlier_proba(X) > 0.5).tolist() == strays
    assert (posterior.outlier_proba([[1e9, 1e9], [-50, -50]]) > 0.99).all()
    assert posterior.run.start.n_far == len(strays)
    assert f"(row {strays[0]}" in posterior.summary()
    assert fastgmm.evaluate(posterior, X, "waic") > -4.2


def test_every_family_and_every_way_to_start(covariance):
    X, _ = with_strays("row", 3000)
    found = short_run(X, 3, covariance=covariance)
    poor = fastgmm.Mixture([1 / 3] * 3, CORNERS / 4 + 1, found.covariances.mean(), covariance)
    gibbs = fastgmm.Gibbs(X, 3, covariance=covariance, init=found.mean(), rng=0)
    gibbs.update()
    for posterior in (found, short_run(X, 3, covariance=covariance, init=poor), gibbs.posterior()):
        assert posterior.run.start.far_rows == (2999,)
        assert posterior.covariances.mean().max() < 1.3


def test_clean_rows_get_the_plain_model():
    default, plain = (
        short_run(
            B, 3, init=fastgmm.Mixture([1 / 3] * 3, CORNERS, [np.eye(2)] * 3), method="gibbs", outliers=choice
        )
        for choice in ("auto", False)
    )
    assert_array_equal(default.covariances.draws, plain.covariances.draws)
    searched = short_run(B, 3)
    assert searched.run.encoding.background is None
    assert not searched.outlier_proba([[4, 4], [800, 0]]).any()


def test_without_the_background_a_stray_takes_a_component():
    assert short_run(with_strays("row")[0], 3, outliers=False).weights.mean()[2] < 1e-3


@pytest.mark.slow
def test_a_whole_cluster_in_the_background_is_a_warning():
    X = np.r_[B[:3000] + 20 * CORNERS[LABELS[:3000]], B[:100] / 8 + 1e4]
    with pytest.warns(fastgmm.DataWarning, match="100 of the 3,100 rows.*raise n_components"):
        short_run(X, 3)
    assert len(short_run(X, "auto").weights.mean()) > 3


def test_the_command_line_counts_far_rows_from_1(tmp_path, capsys):
    pd.DataFrame(with_strays("row", 300)[0], columns=["a", "b"]).to_csv(
        path := tmp_path / "in.csv", index=False
    )
    assert main(["fit", str(path), "-k", "3", "--seed", "0"]) == 0
    assert "1 row (row 300)" in capsys.readouterr().out
    assert main(["fit", str(path), "-k", "3", "--seed", "0", "--no-outliers", "--no-ties"]) == 0
    assert "background" not in capsys.readouterr().out


def test_rows_in_other_units_or_transformed_twice_get_a_warning(rng):
    raw = np.expm1(B[:3000] / 2 + 3)
    posterior = short_run(raw, 3, transform="log1p")
    for wrong in (raw * 1000, np.log1p(raw), raw[:30] * 1000, np.expm1(B[:300] / 1000 + 3)):
        for label in (posterior.predict, posterior.predict_proba, posterior.merge().predict):
            with pytest.warns(fastgmm.DataWarning, match="fit far worse"):
                label(wrong)
    # These give none: new rows, heavier tails, and a tenth of strays.
    heavy = CORNERS[LABELS] + rng.standard_t(3, B.shape)
    for fine in (B[3000:], B[:36:3], heavy.clip(-5, 20), np.r_[B[:900], B[:100] + 50]):
        posterior.predict(np.expm1(fine / 2 + 3))
