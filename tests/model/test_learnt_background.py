"""`outliers=True`: a uniform background whose weight is learnt."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from tests.support import Z_LIMIT, cluttered, short_run
from tests.support.faults import assert_same, interrupt_at

X, IS_CLUTTER = cluttered(0.2)


@pytest.fixture(scope="module")
def posterior():
    return fastgmm.sample(X, 3, outliers=True, rng=0)


def test_variances_and_the_weight_are_recovered(posterior):
    assert posterior.converged
    assert_allclose(np.einsum("kii->ki", posterior.covariances.mean()), 1, rtol=0.1)
    assert abs(posterior.outlier_weight.mean() - 0.2) < Z_LIMIT * posterior.outlier_weight.std()
    assert_allclose(posterior.weights.draws.sum(axis=2), 1)
    assert posterior.outlier_proba(X).mean() == pytest.approx(posterior.outlier_weight.mean(), abs=0.003)
    assert ((posterior.outlier_proba(X) > 0.5) == IS_CLUTTER).mean() > 0.95
    assert "A uniform background holds 0.2" in posterior.summary()


@pytest.mark.parametrize("share", [0, 0.6])
def test_an_unknown_k_spends_nothing_on_clutter_however_much_there_is(share):
    posterior = short_run(cluttered(share)[0], "auto", outliers=True, draws=100)
    assert len(posterior.weights.mean()) == 3
    assert posterior.outlier_weight.mean() == pytest.approx(share, abs=0.03)


def test_the_density_adds_up_to_1_and_is_the_one_that_was_sampled(posterior, tmp_path):
    posterior.save(tmp_path / "fit")
    loaded = fastgmm.load(tmp_path / "fit")
    assert_array_equal(loaded.outlier_weight.draws, posterior.outlier_weight.draws)
    grid = np.stack(np.meshgrid(*[np.arange(-9, 17, 0.1) + 0.05] * 2), axis=2).reshape(-1, 2)
    assert np.exp(loaded.log_prob(grid)).sum() * 0.01 == pytest.approx(1, abs=0.003)
    # A draw falls short of the mean by half the number of parameters, which is 18.
    assert loaded.mean().log_prob(X).sum() - loaded.whole.log_likelihood.mean() == pytest.approx(9, abs=2)


def test_simulated_rows_have_their_clutter(posterior):
    rows, labels = posterior.sample(20_000, rng=0)
    assert (labels == -1).mean() == pytest.approx(posterior.outlier_weight.mean(), abs=Z_LIMIT * 0.4 / 140)
    assert_allclose(rows[labels == -1].std(axis=0), 24 / np.sqrt(12), rtol=0.05)
    assert 0.02 < fastgmm.ppc(posterior, X, np.std, rng=0).p_value < 0.98


@pytest.mark.parametrize("method", ["gibbs", "independent"])
def test_it_resumes_exactly_in_a_study(method, tmp_path):
    options = {"outliers": True, "method": method, "by": np.arange(1500) % 2}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(fastgmm.Interrupted):  # noqa: PT012
        interrupt_at(7, patch)
        short_run(X[::4], 3, checkpoint=tmp_path / "run", **options)
    resumed = short_run(X[::4], 3, checkpoint=tmp_path / "run", **options)
    assert_same(resumed, short_run(X[::4], 3, **options))
    assert_allclose(resumed.proportions.draws.sum(axis=3), 1)


def test_the_command_line_gives_each_row_s_probability(run):
    pd.DataFrame(X[::3], columns=["a", "b"]).to_csv("in.csv", index=False)
    result = json.loads(run("fit", "in.csv", "--outliers", "--seed", 0, "--json", "--out", "out"))
    assert (result["n_clusters"], result["outlier_weight"]) == ({"3": 1}, pytest.approx(0.2, abs=0.03))
    expected = fastgmm.load("out").posterior.outlier_proba(X[::3])
    assert_allclose(pd.read_csv("out/rows.csv")["outlier_probability"], expected, atol=1e-6)
    assert "Using: a, b\n" in run("fit", "out/rows.csv", "-k", 1, "--outliers")
