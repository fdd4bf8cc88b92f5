"""Values that pile up: a floor or a ceiling, rounding, exact zeros. All with default settings."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist

import fastgmm
from fastgmm.data.observations import Observations
from fastgmm.data.piles import find_ties
from fastgmm.data.survey import survey
from fastgmm.data.table import ArrayTable
from fastgmm.data.ties import LONE, ColumnTies, Pile
from fastgmm.inference.problem import set_up
from fastgmm.inference.search.em import run_em
from fastgmm.inference.search.evidence import Evidence
from fastgmm.model.components import COMPONENT_TYPES
from fastgmm.model.k_prior import KPrior
from fastgmm.model.mixture import parameters_of
from fastgmm.posterior.diagnostics import diagnose
from tests.support import CORNERS, Z_LIMIT, agreement, corners, short_run

B, LABELS = corners()


def ties_of(column):
    observations = Observations(ArrayTable(np.reshape(column, (-1, 1)) * 1.0))
    ties = find_ties(observations, survey(observations))
    return ties and ties.columns[0]


def off_centre(posterior, centres=CORNERS):
    return cdist(centres, posterior.means.mean()).min(axis=1).max()


@pytest.mark.parametrize("size", [3, "auto"])
@pytest.mark.parametrize(("ceiling", "tolerance"), [(8.5, 0.1), (7.5, 0.1), (7.0, 0.2)])
def test_clipped_blobs_are_the_blobs(ceiling, tolerance, size):
    X = np.minimum(B, ceiling)
    posterior = fastgmm.sample(X, size, rng=0)
    assert agreement(posterior, X, LABELS) > 0.999
    assert off_centre(posterior) < tolerance
    assert f"at its ceiling of {ceiling:g}" in posterior.summary()
    assert "tied values" not in posterior.summary()


def test_both_limits_with_gaps_counts_a_stray_and_a_users_prior(covariance, rng):
    X = np.clip(B, -0.5, 8.5)
    X[::7, 0] = np.nan
    X[5, 1] = 9999
    prior = fastgmm.Prior(mean=0, mean_scale=10, variance_scale=fastgmm.Gamma(0.2, 0.1))
    posterior = short_run(X, 3, covariance=covariance, prior=prior, counts=rng.integers(1, 3, len(X)))
    assert off_centre(posterior) < 0.15
    for completed in (posterior.impute(X)[:, 0], posterior.impute(X, 1, rng=0)[0, :, 0]):
        assert -0.5 <= completed.min() < completed.max() <= 8.5


def test_prediction_uses_the_likelihood_of_the_sampler(covariance, tmp_path):
    X = np.c_[np.minimum(B[:3000], 8.5), np.rint(0.5 * B[3000:6000, 0] - 0.5 * CORNERS[LABELS[3000:6000], 0])]
    X[::9, 1] = np.nan
    X[1, 0] = -500
    gibbs = fastgmm.Gibbs(X, 3, covariance=covariance, rng=0)
    assert gibbs.state.log_prob(X).sum() == pytest.approx(gibbs.update().log_likelihood, abs=0.01)
    posterior = gibbs.posterior()
    posterior.save(tmp_path / "fit")
    loaded = fastgmm.load(tmp_path / "fit")
    assert loaded.run == posterior.run
    assert loaded.log_prob(X).sum() == pytest.approx(gibbs.update().log_likelihood, abs=0.01)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("rows", [6000, 30_000])
def test_a_chance_bump_beside_a_limit_does_not_narrow_it(rows, seed):
    for column in corners(rows, seed)[0].T:
        (pile,) = ties_of(np.maximum(column, 1)).piles
        assert 0.5 < pile.sd < 1.3  # The tail's is 0.79.


@pytest.mark.parametrize(
    ("step", "low", "high"), [(0.5, None, 8.5), (1, None, 7), (1, None, 8), (0.2, None, 9), (0.5, 0, 8)]
)
def test_a_rounded_column_can_be_clipped_too(step, low, high):
    posterior = short_run(np.clip(np.rint(B / step) * step, low, high), "auto")
    assert len(posterior.weights.mean()) == 3
    assert off_centre(posterior) < 0.2


def test_codes_beyond_a_floor_leave_it_a_floor():
    X = np.maximum(B[:6000], 0)
    X[:60, 0] = -999
    posterior = short_run(X, 3)
    assert off_centre(posterior) < 0.15
    new = short_run(X, "auto").sample(20_000, rng=0)[0]
    assert set(new[new < 0]) == {-999}


@pytest.mark.parametrize("transform", [None, "log1p"])
def test_counts_and_binary_columns_come_back_on_their_grid(transform, rng):
    inflated = np.where(rng.random(5000) < 0.9, 0, rng.poisson(2, 5000))
    for column in (inflated, rng.poisson(1, 5000), rng.random(5000) < 0.3):
        new = short_run(column, 2, transform=transform).sample(20_000, rng=0)[0]
        assert new.min() == 0
        assert (new == 0).mean() == pytest.approx((column == 0).mean(), abs=0.07)
        assert transform or (new == np.rint(new)).all()


def test_new_rounded_rows_have_the_variance_of_the_old():
    X = np.rint(B[LABELS == 0])
    assert 0.001 < fastgmm.ppc(short_run(X, 1), X, np.var, rng=0).p_value < 0.999


def test_a_limit_survives_a_transform_and_float32():
    X = np.minimum(150 * np.sinh(B[:3000] / 3), 1023)
    posterior = short_run(X, 3, transform=fastgmm.Transform("arcsinh", 150))
    assert posterior.sample(1000, rng=0)[0].max() == 1023
    X = np.minimum(B[:3000], 7.3)
    posterior = short_run(X, 3)
    assert_allclose(posterior.log_prob(X.astype(np.float32)), posterior.log_prob(X), atol=1e-4)


def test_missing_cells_say_nothing_of_a_rounded_columns_variance(covariance, rng):
    X = np.c_[np.repeat([0.0, 1, -1, 2, np.nan], [14, 4, 2, 1, 200]), rng.normal(size=221)]
    blank = short_run(X, 1, covariance=covariance).log_prob([[np.nan, np.nan]])
    assert blank == pytest.approx(0, abs=1e-9)
    if covariance == "diag":
        fits = (short_run(rows, 1, covariance="diag", draws=3000) for rows in (X, X[:21]))
        a, b = (fit.covariances.draws[..., 0, 0] for fit in fits)
        assert abs(a.mean() - b.mean()) < Z_LIMIT * np.hypot(diagnose(a).mcse, diagnose(b).mcse)


@pytest.mark.filterwarnings("ignore:.*left out of the fit")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_total_gives_back_floored_parts(dtype):
    parts = np.maximum(B[:6000], 0).astype(dtype)
    whole = np.c_[parts, parts.sum(axis=1)]
    gappy = whole.copy()
    gappy[::2, 0] = np.nan
    posterior = short_run(gappy, 3)
    assert off_centre(posterior, np.c_[CORNERS, CORNERS.sum(axis=1)]) < 0.2
    for X in (whole, gappy):
        assert agreement(posterior, X, LABELS[:6000]) > 0.999
    assert_allclose(posterior.impute(gappy), whole, atol=1e-5)
    new = posterior.sample(500, rng=0)[0]
    assert_allclose(new[:, 2], new[:, :2].sum(axis=1), atol=1e-5)


def test_a_total_of_clipped_parts_changes_no_label():
    X = np.minimum(B[:6000], 8.5)
    with pytest.warns(fastgmm.DataWarning, match="left out"):
        posterior = short_run(np.c_[X, X.sum(axis=1)], 3)
    assert_allclose(
        posterior.predict_proba(np.c_[X, X.sum(axis=1)]), short_run(X, 3).predict_proba(X), atol=1e-3
    )


def test_ties_can_be_fitted_as_exact_numbers(rng):
    X = rng.normal(size=(4000, 2))
    X[:1500, 1] = 0
    posterior = fastgmm.sample(X, 2, ties=False, rng=0)
    assert_allclose(posterior.weights.mean(), [0.625, 0.375], atol=0.01)
    assert posterior.summary().count("on tied values in column 1") == 1
    with pytest.raises(ValueError, match="see ties"):
        fastgmm.compare([posterior, short_run(X, 1)], X)


@pytest.mark.parametrize("share", [0.02, 0.1, 0.4])
def test_zeros_inside_a_cluster_are_no_cluster_and_come_back_as_zeros(share, rng):
    X = rng.normal(size=(20_000, 2))
    X[rng.random(len(X)) < share, 1] = 0
    posterior = short_run(X, "auto")
    assert len(posterior.weights.mean()) == 1
    assert (posterior.sample(20_000, rng=0)[0][:, 1] == 0).mean() == pytest.approx(share, rel=0.2)


def test_a_component_for_each_grid_value_has_less_evidence_than_the_blobs():
    X = np.rint(B)
    problem = set_up(ArrayTable(X), KPrior.of("auto"), COMPONENT_TYPES["full"])
    evidence = Evidence(problem.model, problem.k_prior, len(X))

    def mode_from(means, weights, variance):
        start = fastgmm.Mixture(weights / weights.sum(), means, [variance * np.eye(2)] * len(means))
        return run_em(problem.target, parameters_of(start, problem.likelihood.units), 30)

    values, counts = np.unique(X, axis=0, return_counts=True)
    heaviest = np.argsort(-counts)[:100]
    grid, three = mode_from(values[heaviest], counts[heaviest], 0.16), mode_from(CORNERS, np.ones(3), 1.0)
    assert evidence(grid) < evidence(three)
    # It is not only that its parameters cost more: it fits no better than they can explain.
    assert grid.log_likelihood - three.log_likelihood < 6 * 100 / 2


def test_rounding_neither_widens_clusters_nor_merges_those_that_overlap(rng):
    X = np.r_[rng.normal(0, 1, 60_000), rng.normal(3, 1, 30_000)].round()
    posterior = short_run(X, "auto", draws=100)
    assert_allclose(posterior.covariances.mean().ravel(), [1 + 1 / 12] * 2, atol=0.06)
    assert "column 0 (steps of 1)" in posterior.summary()


def test_counts_on_a_log_scale_are_not_split_by_value(rng):
    labels = rng.integers(2, size=20_000)
    X = rng.poisson(np.array([[1.5, 60], [60, 1.5]])[labels])
    posterior = short_run(X, "auto", transform="log1p")
    assert agreement(posterior.merge(), X, labels) > 0.99
    assert np.sqrt(np.einsum("kii->ki", posterior.covariances.mean())).min() > 0.05


@pytest.mark.parametrize("size", [1, 2])
def test_zeros_come_back_as_zeros_and_nothing_lies_past_the_limit(size, rng):
    X = np.where(rng.random(30_000) < 0.9, 0, rng.lognormal(size=30_000))
    posterior = short_run(X, size)
    for model in (posterior, posterior.mean()):
        new = model.sample(20_000, rng=0)[0]
        assert new.min() == 0
        assert (new == 0).mean() == pytest.approx(0.9, abs=0.015)
    assert fastgmm.ppc(posterior, X, np.min, 5, rng=0).replicated.tolist() == [0] * 5


@pytest.mark.parametrize("place", [-5, 4])
@pytest.mark.parametrize(
    "prior", [None, fastgmm.Prior(mean=0, mean_scale=10, variance_scale=fastgmm.Gamma(0.2, 0.1))]
)
def test_copies_of_one_row_are_one_more_cluster(prior, place):
    posterior = fastgmm.sample(np.r_[B, np.full((200, 2), place)], "auto", prior=prior, rng=0)
    assert len(posterior.weights.mean()) == 4
    assert off_centre(posterior, [*CORNERS, [place, place]]) < 0.1
    assert (posterior.sample(100_000, rng=0)[0] == place).mean() == pytest.approx(200 / 30_200, rel=0.2)


@given(depth=st.floats(-2, 1), scale=st.sampled_from([1e-3, 1, 1e5]), side=st.sampled_from([-1, 1]))
def test_a_limit_stands_for_the_tail_that_it_cut_off(depth, scale, side):
    values = np.random.default_rng(0).normal(depth, 1, 30_000)
    (pile,) = ties_of(side * scale * np.minimum(values, 0)).piles
    tail = stats.truncnorm(-depth, np.inf, loc=depth)
    assert (pile.value, pile.kind) == (0, "ceiling" if side > 0 else "floor")
    assert_allclose([pile.centre * side / scale, pile.sd / scale], [tail.mean(), tail.std()], rtol=0.3)


def test_a_limit_too_rare_for_the_sample_is_found(rng):
    (pile,) = ties_of(np.minimum(rng.normal(size=2_000_000), 4.0)).piles
    assert pile.kind == "ceiling"


@pytest.mark.parametrize("rows", [100, 3000, 100_000])
def test_plain_rounding_makes_no_pile(rows, rng):
    normal = rng.normal(size=rows)
    noisy = (20 + normal).round(2) - (20 + normal[::-1]).round(2)
    for column in (normal.round(), normal.round(1), noisy, rng.poisson(2, rows), normal > 1.5):
        assert ties_of(column).piles == ()
    assert ties_of(noisy).step == pytest.approx(0.01)
    assert ties_of(normal) is None


def test_a_run_with_piles_and_a_background_resumes_exactly(tmp_path):
    X = np.r_[np.minimum(B[:3000], 8.5), [[900, 0]]]
    short_run(X, 3, draws=5, checkpoint=tmp_path / "run")
    resumed, unbroken = short_run(X, 3, checkpoint=tmp_path / "run"), short_run(X, 3)
    assert_array_equal(resumed.means.draws, unbroken.means.draws)
    assert resumed.summary() == unbroken.summary()
    with pytest.raises(ValueError, match="ties was 'auto', not False"):
        short_run(X, 3, ties=False, checkpoint=tmp_path / "run")


@given(
    places=st.sets(st.integers(-50, 50), min_size=1, max_size=6),
    step=st.sampled_from([0.0, 1e-9, 0.01, 0.1]),
    offset=st.sampled_from([0.0, 0.7, 1000.1]),
)
def test_exactly_the_cells_on_a_pile_are_spread(places, step, offset):
    levels = offset + 0.1 * np.array(sorted(places))
    piles = tuple(Pile(level, LONE, 0.1, level + 7, 2.0, level, level) for level in levels)
    near = levels + step * np.array([-0.6, -0.4, 0, 0.4, 0.6])[:, None]
    anywhere = np.random.default_rng(0).uniform(offset - 6, offset + 6, 300)
    cells = np.r_[near.ravel(), levels.astype(np.float32), anywhere, np.nan, -1e100, 1e100]
    nearest = levels[np.abs(cells[:, None] - levels).argmin(axis=1)]
    on_pile = (np.abs(cells - nearest) <= step / 2) | (cells == nearest.astype(np.float32))

    moved, spreads = cells.copy(), np.empty(len(cells))
    ColumnTies(step, piles).spread(moved, spreads)
    assert_array_equal(moved, np.where(on_pile, nearest + 7, cells))
    assert_array_equal(spreads, 4.0 * on_pile)


@pytest.mark.parametrize("points", [[[0, 0], [5, 5], [9, 1]], [[0.13, -0.13], [0.64, 0.1], [-0.54, 0.36]]])
def test_copies_of_a_few_rows_are_not_taken_for_one_rounded_cluster(points):
    clusters = fastgmm.cluster(np.repeat(points, 300, axis=0), rng=0)
    assert_allclose(clusters.means.mean()[clusters.predict(points)], points, atol=0.1)
