"""`batch=`: offsets that are found, kept, and taken out of every later X."""

import inspect
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import fastgmm
from fastgmm.data import scratch
from fastgmm.data.batches import Shift
from tests.support import Z_LIMIT, short_run
from tests.support.batches import CENTRES, batched

DATA = batched()
FRAME = pd.DataFrame(DATA.X, columns=["a", "b", "c"]).assign(day=np.array(["mon", "tue", "wed"])[DATA.batch])
ERROR = Z_LIMIT / np.sqrt(800)  # Of an offset.


@pytest.fixture(scope="module")
def clustering():
    return fastgmm.cluster(FRAME, batch="day", rng=0)


@pytest.fixture(scope="module")
def posterior():
    return short_run(DATA.X, 3, batch=DATA.batch)


def test_shifted_batches_give_their_populations(clustering):
    assert clustering.columns == ("a", "b", "c")
    assert clustering.n_clusters == 3
    assert clustering.converged
    assert adjusted_rand_score(DATA.labels, clustering.predict(FRAME)) > 0.98
    assert_allclose(clustering.corrected(FRAME), DATA.clean, atol=ERROR)
    assert "offsets of 3 batches" in clustering.summary()


@pytest.mark.parametrize(
    "options",
    [
        {"shift": 0},
        {"shift": 30},
        {"shares": [[0.9, 0.1], [0.1, 0.9]], "centres": [[0, 0], [7, 0]], "shift": 0},
        {"shares": [[0.8, 0.2], [0.2, 0.8]], "centres": [[0, 0], [3.5, 0]], "shift": 1},
        {"shares": [[1, 0], [0.5, 0.5], [0, 1]], "centres": [[0, 0], [7, 0]], "shift": 0.5},
        {"shares": [[1], [1]], "centres": [[0]]},
        {"centres": np.tile(CENTRES, 10), "shift": 1},
    ],
    ids=["none", "vast", "opposite shares", "overlapping", "pure batches", "one cloud", "wide"],
)
def test_other_proportions_are_not_taken_for_a_shift(options):
    data = batched(**options)
    fit = short_run(data.X, data.labels.max() + 1, batch=data.batch)
    # Where clusters overlap, the rows fix an offset a little less well.
    assert_allclose(fit.corrected(data.X, batch=data.batch), data.clean, atol=1.5 * ERROR)


def test_a_new_batch_is_matched_by_its_rows(clustering, rng):
    labels = rng.choice(3, 800, p=[0.05, 0.15, 0.8])
    clean = CENTRES[labels] + rng.normal(size=(800, 3))
    new = pd.DataFrame(clean + np.array([-9, 5, 14]), columns=["a", "b", "c"])
    together = pd.concat([FRAME, new.assign(day="thu")])
    assert_allclose(clustering.corrected(new, batch=True), clean, atol=1.5 * ERROR)
    assert_array_equal(clustering.corrected(together)[: len(FRAME)], clustering.corrected(FRAME))
    assert adjusted_rand_score(np.r_[DATA.labels, labels], clustering.predict(together)) > 0.98


def test_a_known_batch_under_a_new_name_gets_the_same_offsets(clustering):
    renamed = FRAME.assign(day=FRAME["day"] + "2")
    assert_allclose(clustering.corrected(renamed), clustering.corrected(FRAME), atol=ERROR / 4)


def test_a_new_batch_of_one_population_goes_to_the_nearest(clustering, rng):
    clean = CENTRES[2] + rng.normal(size=(800, 3))
    assert_allclose(clustering.corrected(clean + 0.7, batch=True), clean, atol=1.5 * ERROR)


def test_every_method_that_takes_rows_takes_their_batches():
    public = [getattr(module, name) for module in (fastgmm, fastgmm.plots) for name in module.__all__]
    methods = [
        each for kind in (fastgmm.Posterior, fastgmm.Clustering) for _, each in inspect.getmembers(kind)
    ]
    takers = [inspect.signature(each).parameters for each in public + methods if inspect.isfunction(each)]
    lacking = [list(each) for each in takers if "X" in each and not {"batch", "options"} & set(each)]
    assert [each for each in lacking if each[0] != "X" or "prior" not in each] == []


@pytest.mark.parametrize(
    "job",
    [
        lambda fit, X, **batch: fit.predict_proba(X, **batch),
        lambda fit, X, **batch: fit.log_prob(X, **batch),
        lambda fit, X, **batch: fit.outlier_proba(X, **batch),
        lambda fit, X, **batch: (
            fit.assignments(
                X[:40], 0, batch=batch["batch"] if batch["batch"] is False else batch["batch"][:40]
            ).draws
        ),
        lambda fit, X, **batch: fit.proportions_in(X, 0, draws=2, **batch).draws,
        lambda fit, X, **batch: fit.merge(2).rows_frame(X, **batch)["probability"],
        lambda fit, X, **batch: fit.merge(2).profiles(X, **batch)["median"],
        lambda fit, X, **batch: fit.merge(3).annotate(X, DATA.labels, **batch).weights,
        lambda fit, X, **batch: fastgmm.evaluate(fit, X, **batch),
        lambda fit, X, **batch: fastgmm.ppc(fit, X, np.std, 3, 0, **batch).observed,
        lambda fit, X, **batch: fastgmm.log_likelihoods(fit, X, **batch),
        lambda fit, X, **batch: fastgmm.plots.overview(fit, X, **batch).get_xlim(),
    ],
)
def test_a_method_sees_the_corrected_rows(posterior, job):
    corrected = posterior.corrected(DATA.X, batch=DATA.batch)
    assert_allclose(job(posterior, DATA.X, batch=DATA.batch), job(posterior, corrected, batch=False))


def test_filled_and_predicted_cells_are_in_their_own_batch(posterior):
    X = DATA.X.copy()
    X[::2, 2] = np.nan
    offsets = (DATA.X - posterior.corrected(DATA.X, batch=DATA.batch))[:, 2]
    plain = posterior.conditional(posterior.corrected(X, batch=DATA.batch), 2, batch=False)
    given = posterior.conditional(X, 2, batch=DATA.batch)
    assert_allclose(given.quantile([0.1, 0.9]), plain.quantile([0.1, 0.9]) + offsets)
    assert_allclose(given.log_prob(DATA.X[:, 2]), plain.log_prob(DATA.X[:, 2] - offsets))

    filled = posterior.impute(X, batch=DATA.batch)
    assert_array_equal(filled[1::2], X[1::2])
    assert_allclose(filled[::2, 2], given.mean()[::2], atol=1e-3)
    copies = posterior.impute(X, 3, 0, batch=DATA.batch)
    assert_array_equal(copies[0, 1::2], X[1::2])
    assert (copies[:, ::2, 2] - DATA.X[::2, 2]).std() < 2


def test_gaps_strays_flags_and_codes_neither_move_nor_mislead(rng):
    X = np.c_[DATA.X, rng.random(len(DATA.X)) < 0.2 + 0.3 * DATA.batch]
    is_odd = rng.random(X.shape) < 0.1
    X[is_odd] = rng.choice([np.nan, -999], is_odd.sum())
    X[0, 0] = 1e6
    fit = fastgmm.cluster(X, batch=DATA.batch, transform=fastgmm.Transform(missing=-999), rng=0)
    corrected = fit.corrected(X, batch=DATA.batch)
    assert_array_equal(corrected[is_odd], X[is_odd])
    assert_array_equal(corrected[:, 3], X[:, 3])
    assert np.abs(corrected[1:, :3] - DATA.clean[1:])[~is_odd[1:, :3]].max() < 1.5 * ERROR


def test_offsets_are_in_the_units_of_the_transform():
    X = np.expm1(DATA.X / 4 + 5)
    fit = short_run(X, 3, batch=DATA.batch, transform="log1p")
    assert_allclose(4 * (np.log1p(fit.corrected(X, batch=DATA.batch)) - 5), DATA.clean, atol=ERROR)


def test_a_floor_stays_a_floor_and_batches_pile_on_it_alike():
    data = batched([[0.5, 0.3, 0.2]] * 2, shift=0, rows=2000)
    X = np.maximum(data.X + 0.6 * data.batch[:, None], 0)
    corrected = short_run(X, 3, batch=data.batch).corrected(X, batch=data.batch)
    assert corrected.min() == 0
    assert not corrected[X == 0].any()
    before, after = (
        np.ptp([(each[data.batch == b, 1] == 0).mean() for b in (0, 1)]) for each in (X, corrected)
    )
    assert after < before / 2


@given(st.sampled_from([None, "log1p", "arcsinh"]), st.integers(0, 1000))
def test_a_shift_can_be_undone_in_any_part_of_a_table(function, seed):
    rng = np.random.default_rng(seed)
    cells = rng.exponential(10, (2, 30))
    limits = np.array([[-1e120] * 2, [1e120] * 2])
    shift = Shift(fastgmm.Transform(function), limits, rng.normal(size=(2, 3)), rng.integers(3, size=30))
    moved = shift.apply(cells, slice(None))
    assert_array_equal(shift.between(10, 20).apply(cells[:, [12, 15]], np.array([2, 5])), moved[:, [12, 15]])
    assert_allclose(shift.undone.apply(moved, slice(None)), cells, atol=1e-9)


def test_it_is_saved(clustering, tmp_path):
    clustering.save(tmp_path / "fit")
    renamed = FRAME.assign(day=FRAME["day"].replace("wed", "new"))
    for loaded in (fastgmm.load(tmp_path / "fit"), pickle.loads(pickle.dumps(clustering))):
        assert_array_equal(loaded.predict_proba(renamed), clustering.predict_proba(renamed))


def test_files_dask_and_several_tables_give_the_same_draws(posterior, tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "IN_MEMORY_BYTES", 0)
    FRAME.assign(day=DATA.batch).to_parquet(tmp_path / "rows.parquet", row_group_size=700)
    lazy = da.from_array(DATA.X, (700, 3))
    for fit in (short_run(tmp_path / "rows.parquet", 3, batch="day"), short_run(lazy, 3, batch=DATA.batch)):
        assert_array_equal(fit.means.draws, posterior.means.draws)
    expected = posterior.corrected(DATA.X, batch=DATA.batch)
    assert_array_equal(posterior.corrected(lazy, batch=DATA.batch).compute(), expected)
    assert_array_equal(
        posterior.corrected({"x": DATA.X[:900], "y": DATA.X[900:]}, batch=DATA.batch), expected
    )


def test_samples_give_their_batches():
    tables = {f"p{b}{half}": DATA.X[DATA.batch == b][half::2] for b in range(3) for half in (0, 1)}
    fit = short_run(tables, 3, batch={name: name[1] for name in tables})
    assert fit.run.correction.batches == ["0", "1", "2"]
    clean = DATA.clean[DATA.batch == 1][::2]
    assert_allclose(fit.corrected({"p10": tables["p10"]}), clean, atol=ERROR)
    assert_allclose(fit.corrected({"other": tables["p10"] + 20}), clean, atol=2 * ERROR)
    assert len(short_run(tables, 3, batch=True).run.correction.batches) == 6


def test_a_checkpoint_resumes_with_the_same_batches_only(tmp_path):
    options = {"method": "gibbs", "warmup": 5, "checkpoint": tmp_path / "run"}
    short_run(DATA.X, 3, batch=DATA.batch, draws=10, **options)
    with pytest.raises(ValueError, match="differs in its batch"):
        short_run(DATA.X, 3, batch=DATA.batch % 2, **options)
    resumed = short_run(DATA.X, 3, batch=DATA.batch, **options)
    unbroken = short_run(DATA.X, 3, batch=DATA.batch, method="gibbs", warmup=5)
    assert_array_equal(resumed.means.draws, unbroken.means.draws)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (DATA.batch[1:], "batch must have one value for each"),
        (np.where(np.arange(2400) == 7, np.nan, DATA.batch), "row 7; every row must belong to a batch"),
        (
            np.r_[DATA.batch[30:], np.arange(9, 19).repeat(3)],
            "needs 10 rows to show its offsets, but 9 has 3",
        ),
        (DATA.X[:, 0], "2,400 batches, but the limit is 1,000"),
        ("day", "no column of that name"),
        ({"a": 1}, "X has no samples"),
    ],
)
def test_bad_batches_are_refused(batch, message):
    with pytest.raises(ValueError, match=message):
        fastgmm.cluster(DATA.X, batch=batch)


def test_rows_are_never_left_uncorrected_unasked(posterior):
    with pytest.raises(ValueError, match="pass each row's batch"):
        posterior.predict(DATA.X)
    with pytest.raises(ValueError, match="needs 10 rows"):
        posterior.predict(DATA.X[:2], batch=True)
    plain = short_run(DATA.clean, 3)
    with pytest.raises(ValueError, match="the fit had no batches"):
        plain.predict(DATA.X, batch=DATA.batch)
    with pytest.raises(ValueError, match="same offsets"):
        fastgmm.compare([posterior, plain], DATA.X, batch=DATA.batch)


def test_clusters_that_follow_the_samples_are_named_and_not_solid():
    data = batched([[0.5, 0.5]] * 2, [[0, 0], [8, 0]], shift=0)
    X = data.X + np.outer(data.batch, [0, 8])
    cut = fastgmm.cluster(X, by=data.batch, rng=0)
    assert cut.n_clusters == 4
    assert cut.stability.max() < 0.6
    assert "Clusters 0, 1, 2, 3 follow the samples" in cut.summary()
    mended = fastgmm.cluster(X, by=data.batch, batch=True, rng=0)
    assert mended.stability.tolist() == pytest.approx([1, 1], abs=0.05)
    assert "follow" not in mended.summary()


def test_a_population_that_some_samples_lack_stays_solid():
    data = batched([[0.7, 0.3, 0], [0.5, 0.5, 0], [0.3, 0.7, 0], [0.3, 0.3, 0.4]], shift=0)
    study = fastgmm.cluster(data.X, by=data.batch, rng=0)
    assert study.n_clusters == 3
    assert study.stability.min() > 0.9


@pytest.mark.parametrize(
    ("gains", "is_logged", "transform"),
    [((1, 1, 1), False, None), ((1, 2, 3), False, "log1p"), ((1, 2, 3), True, False)],
)
def test_low_counts_stay_on_their_grid(gains, is_logged, transform, rng):
    labels = rng.choice(3, 1800, p=[0.5, 0.3, 0.2])
    batch = np.arange(1800) % 3
    rates = np.array([[12, 0.6, 0.6], [0.6, 12, 0.6], [20, 20, 7]])
    counts = rng.poisson(rates[labels] * np.array(gains)[batch, None])
    X = np.log1p(counts) if is_logged else counts
    fit = fastgmm.cluster(X, batch=batch, transform=transform, rng=0)
    assert adjusted_rand_score(labels, fit.predict(X, batch=batch)) > 0.97
    corrected = fit.corrected(X, batch=batch)
    assert np.isin(corrected, X).mean() > 0.95
    assert_array_equal(pickle.loads(pickle.dumps(fit)).corrected(X, batch=batch), corrected)


@pytest.mark.parametrize("size", [1, 8])
def test_a_small_batch_does_not_stop_a_study(size):
    batch = DATA.batch.copy()
    batch[np.flatnonzero(batch == 0)[:size]] = -1
    with pytest.warns(fastgmm.DataWarning, match=f"-1 has {size}, so those rows may get wrong labels"):
        fit = fastgmm.cluster(DATA.X, batch=batch, rng=0)
    assert adjusted_rand_score(DATA.labels, fit.predict(DATA.X, batch=batch)) > 0.97
