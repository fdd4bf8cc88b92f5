"""`errors`: rows that were each measured with their own noise."""

import io
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import fastgmm
from fastgmm.data.observations import Observations
from fastgmm.data.units import Units
from fastgmm.io.input import Input
from fastgmm.likelihood.likelihood import Likelihood
from fastgmm.passes.devices import backend_named
from tests.support import Z_LIMIT, as_parameters, matrices, random_mixture, short_run
from tests.support.faults import assert_same

RNG = np.random.default_rng(0)
LABELS = (RNG.random(4000) < 0.4).astype(int)
SDS = np.exp(RNG.uniform(np.log(0.05), np.log(0.8), (4000, 2)))
X = np.array([[0, 0], [4, 1]])[LABELS] + RNG.normal(size=(4000, 2)) * np.hypot(0.2, SDS)
FRAME = pd.DataFrame(np.c_[X, SDS], columns=["a", "b", "e_a", "e_b"])


@pytest.fixture(scope="module")
def posterior():
    return fastgmm.sample(FRAME, 2, errors=["e_a", "e_b"], rng=0)


@given(
    seed=st.integers(0, 10_000),
    rows=st.integers(1, 20),
    features=st.integers(1, 6),
    covariance=st.sampled_from(["full", "diag", "spherical", "tied"]),
)
def test_an_expect_pass_matches_extreme_deconvolution_written_out(seed, rows, features, covariance):
    rng = np.random.default_rng(seed)
    mixture = random_mixture(rng, 3, features, covariance)
    values = mixture.sample(rows, rng)[0]
    values[:, 1:][rng.random((rows, features - 1)) < 0.2] = np.nan
    roots = rng.normal(size=(rows, features, 2)) * rng.integers(2, size=(rows, 1, 1))
    errors = roots @ roots.swapaxes(1, 2)
    scores, first, second = (
        np.empty((rows, 3)),
        np.empty((rows, 3, features)),
        np.empty((rows, 3, features, features)),
    )
    for row, k in np.ndindex(rows, 3):
        seen, own = ~np.isnan(values[row]), matrices(mixture.covariances, covariance, 3, features)[k]
        total, offset = (own + errors[row])[np.ix_(seen, seen)], (values[row] - mixture.means[k])[seen]
        scores[row, k] = np.log(mixture.weights[k]) + multivariate_normal.logpdf(offset, cov=total)
        gain = own[:, seen] @ np.linalg.inv(total)
        first[row, k] = gain @ offset
        second[row, k] = np.outer(first[row, k], first[row, k]) + own - gain @ own[seen]
    shares = np.exp(scores - logsumexp(scores, axis=1, keepdims=True))

    likelihood = Likelihood(
        Observations(Input(values).table(errors=errors)), Units.plain(features), "auto", backend_named()
    )
    sums = likelihood.expect(as_parameters(mixture))
    assert_allclose(sums.log_likelihood, logsumexp(scores, axis=1).sum())
    assert_allclose(sums.counts[0], shares.sum(axis=0), atol=1e-9)
    assert_allclose(sums.first[0], np.einsum("nk,nkd->kd", shares, first), atol=1e-8)
    expected = np.einsum("nk,nkij->kij", shares, second)
    assert_allclose(
        sums.second[0].squeeze(),
        (expected if covariance in ("full", "tied") else np.einsum("kii->ki", expected)).squeeze(),
        atol=1e-8,
    )


def test_a_cluster_far_narrower_than_its_errors_is_recovered(posterior):
    sds = fastgmm.Empirical(np.sqrt(np.einsum("cdkii->cdki", posterior.covariances.draws)))
    assert posterior.converged
    assert_allclose(sds.mean(), 0.2, rtol=0.1)
    assert (np.abs(sds.mean() - 0.2) < Z_LIMIT * sds.std()).all()
    assert "describe the values without them" in posterior.summary()


def test_the_search_knows_the_errors_so_an_unknown_k_is_right():
    assert short_run(X[:1500], "auto", errors=SDS[:1500]).means.mean().shape == (2, 2)
    assert fastgmm.cluster(X[:1500], errors=SDS[:1500], rng=0).hierarchy.n_components == 2


def test_every_form_gives_the_same_draws(tmp_path):
    frame = FRAME[:300]
    frame.to_csv(tmp_path / "in.csv", index=False)
    expected = short_run(X[:300], 2, errors=SDS[:300])
    for rows, errors in [
        (frame, ["e_a", "e_b"]),
        (tmp_path / "in.csv", ["e_a", "e_b"]),
        (da.from_array(X[:300], 70), SDS[:300]),
    ]:
        assert_same(short_run(rows, 2, errors=errors), expected)
    by_matrices = expected.log_prob(X[:9], errors=np.square(SDS[:9, :, None]) * np.eye(2))
    assert_allclose(by_matrices, expected.log_prob(X[:9], errors=SDS[:9]))


def test_predictions_take_errors_and_without_them_rows_are_exact(posterior):
    rows, sds = X[:50], SDS[:50]
    some = posterior.aligned.spread_evenly(48)
    totals = some.blocks[:, None, :, 0] + (np.square(sds[:, :, None]) * np.eye(2))[:, None]
    offsets = (rows[:, None] - some.means[:, None])[..., None]
    distances = (offsets * np.linalg.solve(totals, offsets)).sum((3, 4))
    masses = some.weights[:, None] * np.exp(-distances / 2) / np.sqrt(np.linalg.det(2 * np.pi * totals))
    loaded = pickle.loads(pickle.dumps(posterior))
    assert_allclose(loaded.log_prob(rows, errors=sds), np.log(masses.sum(axis=2).mean(axis=0)))
    assert_allclose(
        loaded.predict_proba(rows, errors=sds), (masses / masses.sum(2, keepdims=True)).mean(0), atol=1e-9
    )
    assert_allclose(
        loaded.log_prob(FRAME[["b", "a"]][:50], errors=sds[:, ::-1]), loaded.log_prob(rows, errors=sds)
    )
    assert_allclose(loaded.log_prob(rows, errors=0), loaded.log_prob(rows), rtol=1e-4, atol=1e-4)
    assert (loaded.merge().predict(X, errors=SDS) == LABELS).mean() > 0.99
    assert_allclose(
        loaded.proportions_in(X[LABELS == 1][:200], errors=SDS[LABELS == 1][:200], rng=0).mean(),
        [0, 1],
        atol=0.02,
    )


def test_criticism_and_imputation_take_errors(posterior):
    def tail(rows):
        return np.quantile(np.abs(rows[:, 0] - 4 * (rows[:, 0] > 2)), 0.95)

    assert fastgmm.ppc(posterior, X, tail, rng=0).p_value == 0
    assert 0.02 < fastgmm.ppc(posterior, X, tail, rng=0, errors=SDS).p_value < 0.98
    assert fastgmm.evaluate(posterior, X, errors=SDS) > fastgmm.evaluate(posterior, X) + 1
    rows, sds = [[3.0, np.nan]] * 2, [[0.1, np.nan], [50, np.nan]]
    assert_allclose(posterior.impute(rows, errors=sds)[:, 1], [1, 0.4], atol=0.15)
    copies = posterior.impute(rows, 400, rng=0, errors=sds)[:, 1, 1]
    assert_allclose([copies.mean(), copies.std()], [0.4, np.hypot(0.2, 0.49)], atol=Z_LIMIT * 0.53 / 20)


@pytest.mark.parametrize(
    ("errors", "options", "message"),
    [
        ([[1, 1], [1, -2], [1, 1]], {}, "row 1, column 'b' is -2, which is negative"),
        ([[1, 1], [1, 1], [np.nan, 1]], {}, "row 2, column 'a' is missing"),
        ([[1, np.inf], [1, 1], [1, 1]], {}, "row 0, column 'b' is inf"),
        ([np.eye(2), [[1, 2], [2, 1]], np.eye(2)], {}, "row 1 are not a covariance matrix"),
        (np.ones((2, 2)), {}, r"shape \(3, 2\)"),
        (["e_a", "e_b"], {}, "no column of that name"),
        (1.0, {"tails": 4}, "cannot be combined with tails"),
        (1.0, {"counts": [1, 2, 1]}, "cannot be combined with counts"),
        (1.0, {"transform": "arcsinh"}, "cannot be combined with the transform"),
    ],
    ids=range(9),
)
def test_a_bad_error_is_named(errors, options, message):
    with pytest.raises(ValueError, match=message):
        fastgmm.sample(FRAME[["a", "b"]][:3], 1, errors=errors, **options)


def test_the_command_line_takes_the_columns_of_errors(run):
    frame = FRAME[:600].copy()
    frame.loc[3, ["a", "e_a"]] = np.nan
    frame.to_csv("in.csv", index=False)
    out = run("fit", "in.csv", "--errors", "e_a,e_b", "--seed", 0, "--out", "out")
    assert "Using: a, b\nLeft out (errors): e_a, e_b" in out
    expected = fastgmm.load("out").predict_proba(frame, errors=["e_a", "e_b"]).max(axis=1)
    assert_allclose(
        pd.read_csv(io.StringIO(run("predict", "out", "in.csv")))["probability"], expected, atol=1e-6
    )
    frame.loc[6, "e_b"] = -1
    frame.to_csv("in.csv", index=False)
    assert "in.csv: the error of row 7, column 'b' is -1" in run(
        "fit", "in.csv", "--errors", "e_a,e_b", fails=True
    )
