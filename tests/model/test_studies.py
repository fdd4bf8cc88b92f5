"""`by`: the forms that it takes, what a study's fit gives, and predictions for old and new samples."""

import pickle

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from benchmarks import naive
from tests.support import Z_LIMIT, blobs, short_run, study
from tests.support.faults import assert_same, interrupt_at

X, CODES, LABELS, TRUTH = study()
NAMES = ["anna", "ben", "cy", "dee"]
BY = np.array(NAMES)[CODES]
FRAME = pd.DataFrame({"a": X[:, 0], "who": BY, "b": X[:, 1]})


@pytest.fixture(scope="module")
def posterior():
    return fastgmm.sample(FRAME, 2, by="who", rng=0)


def test_each_sample_has_its_own_proportions(posterior):
    order = posterior.predict([[0, 0], [3, 0]])
    proportions = posterior.proportions
    assert (posterior.levels, posterior.columns, posterior.converged) == (NAMES, ("a", "b"), True)
    assert (np.abs(proportions.mean()[:, order] - TRUTH) < Z_LIMIT * proportions.std()[:, order]).all()
    assert_allclose(proportions.draws.mean(axis=2), posterior.weights.draws)
    assert "Study: 4 samples of 400 rows" in posterior.summary()


def test_without_by_proportions_are_the_weights(toy_posterior):
    assert toy_posterior.levels is None
    assert_array_equal(toy_posterior.proportions.draws, toy_posterior.weights.draws)
    with pytest.raises(ValueError, match="only a study"):
        toy_posterior.difference(0, 1)


def test_a_cluster_may_be_absent_from_a_sample_and_a_sample_may_say_nothing():
    rows, labels = blobs(900)
    by = np.where(labels == 2, 0, np.arange(900) % 2)
    rows[:5], by[:5] = np.nan, 2
    clusters = fastgmm.cluster(rows, by=by, rng=0)
    assert (clusters.n_clusters, clusters.converged) == (3, True)
    assert clusters.proportions.quantile(0.95)[1, 2] < 4 / (by == 1).sum()
    assert_allclose(clusters.proportions.mean()[2], 1 / 3, atol=0.06)


def test_an_unknown_k_is_the_search_s():
    rows, _ = blobs(900)
    posterior = fastgmm.sample(rows, "auto", by=np.arange(900) % 3, rng=0)
    assert posterior.proportions.mean().shape == (3, 3)
    assert "Chosen from the rows: 3 components" in posterior.summary()


FORMS = {
    "array": lambda _: (X, BY),
    "list": lambda _: (X, BY.tolist()),
    "categories": lambda _: (FRAME.astype({"who": "category"}), "who"),
    "polars": lambda _: (pl.from_pandas(FRAME), "who"),
    "arrow": lambda _: (pa.Table.from_pandas(FRAME), "who"),
    "records": lambda _: (FRAME.to_records(index=False), "who"),
    "dask": lambda _: (da.from_array(X, 700), da.from_array(BY, 300)),
    "csv": lambda folder: (FRAME.to_csv(folder / "in.csv", index=False) or folder / "in.csv", "who"),
    "parquet": lambda folder: (
        FRAME.to_parquet(folder / "in.pq") or fastgmm.File(folder / "in.pq", ["a", "b"]),
        "who",
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_result(form, posterior, tmp_path):
    rows, by = FORMS[form](tmp_path)
    assert_array_equal(
        short_run(rows, 2, by=by).proportions.draws, short_run(X, 2, by=CODES).proportions.draws
    )
    assert_array_equal(posterior.predict_proba(rows, by=by), posterior.predict_proba(FRAME, by="who"))


def test_frames_files_and_a_folder_are_samples(tmp_path):
    frames = {name: part.drop(columns="who") for name, part in FRAME.groupby("who")}
    frames["ben"] = frames["ben"][["b", "a"]]
    for name, part in frames.items():
        part.to_csv(tmp_path / f"{name}.csv.gz", index=False)
    (tmp_path / "notes.md").write_text("Not a sample.")
    expected = short_run(FRAME.sort_values("who", kind="stable"), 2, by="who")
    for source in (frames, sorted(tmp_path.glob("*.gz")), tmp_path):
        posterior = short_run(source, 2)
        assert posterior.levels == NAMES
        assert_array_equal(posterior.proportions.draws, expected.proportions.draws)
    own = posterior.predict_proba({"cy": frames["cy"]})
    assert_array_equal(own, posterior.predict_proba(FRAME, by="who")[BY == "cy"])


@pytest.mark.parametrize(
    ("by", "levels"),
    [
        ([10, 2, 10], [2, 10]),
        ([True, False, True], [False, True]),
        (pd.to_datetime(["2020-03-01", "2020-01-02", "2020-03-01"]), ["2020-01-02", "2020-03-01"]),
    ],
    ids=["numbers", "flags", "dates"],
)
def test_levels_are_sorted_and_survive_a_file(by, levels):
    posterior = pickle.loads(pickle.dumps(short_run(X[:3], 1, covariance="diag", by=by)))
    assert posterior.levels == levels
    assert posterior.difference(by[0], by[1]).mean() == [0]


@pytest.mark.parametrize(
    ("rows", "by", "message"),
    [
        (X[:3], ["a", None, "b"], "by is missing in row 1"),
        (X[:3], [1.0, 2.0, np.nan], "by is missing in row 2"),
        (X[:3], ["a", 1, "b"], "both text and numbers"),
        (X[:3], [1, 2], "one value for each of the 3 rows"),
        (FRAME, "site", "no column of that name"),
        ({"p": X, "q": X}, CODES, "leave out by"),
        ({"a": X[:, 0], "b": X[:, 1]}, None, "sample 'a': it has one dimension"),
        ({"p": FRAME[["a", "b"]], "q": FRAME[["a"]]}, None, "sample 'q': .* of sample 'p': it lacks 'b'"),
        ({"p": X, "q": X[:, :1]}, None, "sample 'q': .* 1 columns"),
        ({"p": X, "q": np.array([[0, 1], [2, np.inf]])}, None, "sample 'q', row 1, column 1 is infinite"),
    ],
    ids=range(10),
)
def test_bad_input_is_named(rows, by, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fastgmm.sample(rows, 2, by=by)


def test_predictions_average_over_each_sample_s_own_draws(posterior):
    some = posterior.aligned.spread_evenly(48)
    plain = [
        naive.log_joint(X, np.ones(2), means, blocks[:, 0])
        for means, blocks in zip(some.means, some.blocks, strict=True)
    ]
    masses = np.exp(plain) * some.level_weights[..., CODES].swapaxes(1, 2)
    shares = (masses / masses.sum(axis=2, keepdims=True)).mean(axis=0)
    assert_allclose(posterior.predict_proba(X, by=BY), shares, atol=1e-5)
    assert_array_equal(posterior.predict(X, by=BY), shares.argmax(axis=1))
    assert_allclose(posterior.uncertainty(X, by=BY), shares.min(axis=1), atol=1e-5)
    assert_allclose(posterior.log_prob(X, by=BY), np.log(masses.sum(axis=2).mean(axis=0)), atol=1e-5)
    assert fastgmm.evaluate(posterior, X, by=BY) == pytest.approx(posterior.log_prob(X, by=BY).mean())


def test_a_row_with_gaps_follows_its_sample(posterior):
    rows = np.tile([np.nan, 0.0], (4, 1))
    shares = posterior.proportions.mean()
    assert_allclose(posterior.predict_proba(rows, by=NAMES), shares, atol=0.03)
    assert_allclose(posterior.impute(rows, by=NAMES)[:, 0], shares @ posterior.means.mean()[:, 0], atol=0.1)
    copies = posterior.impute(rows, 300, rng=0, by=NAMES)[..., 0]
    assert_allclose(copies.mean(axis=0), shares @ posterior.means.mean()[:, 0], atol=Z_LIMIT * 1.8 / 300**0.5)
    labels = posterior.assignments(rows, rng=0, by=NAMES).draws
    assert_allclose(labels.mean(axis=(0, 1)), shares[:, 1], atol=Z_LIMIT * 0.5 / labels[..., 0].size ** 0.5)


def test_a_check_simulates_each_sample_with_its_own_weights(posterior):
    def spread_of_samples(rows):
        return np.ptp(np.bincount(CODES, rows[:, 0]))

    assert fastgmm.ppc(posterior, X, spread_of_samples, rng=0).p_value == 0
    assert 0.05 < fastgmm.ppc(posterior, X, spread_of_samples, rng=0, by=BY).p_value < 0.95


def test_a_new_sample_gets_its_own_weights_beside_an_old_one(posterior):
    new = X[LABELS == 1][:300]
    second = posterior.predict([[3, 0]])[0]
    assert posterior.proportions_in(new, rng=0).quantile(0.05)[second] > 0.95
    rows, by = np.r_[X[:5], new], [*BY[:5], *["new"] * 300]
    assert (
        (posterior.predict(rows, by=by)[5:] == second).mean()
        > 0.98
        > (posterior.predict(new) == second).mean()
    )
    assert_allclose(
        posterior.predict_proba(rows, by=by)[:5], posterior.predict_proba(X[:5], by=BY[:5]), atol=1e-6
    )


def test_tables_contrasts_and_arviz(posterior):
    draws = posterior.proportions.draws
    assert_array_equal(posterior.difference("cy", "anna").draws, draws[:, :, 2] - draws[:, :, 0])
    assert_array_equal(posterior.ratio("cy", "anna").draws, draws[:, :, 2] / draws[:, :, 0])
    with pytest.raises(ValueError, match="no sample 'zed'"):
        posterior.ratio("zed", "anna")
    line = posterior.proportions_frame(0.8).loc[("ben", 1)]
    assert_allclose(line[["low", "high"]], np.quantile(draws[:, :, 1, 1], [0.1, 0.9]))
    assert line["rows"] == pytest.approx(400 * line["proportion"])
    assert_array_equal(posterior.to_arviz().posterior["proportions"].sel(level="cy"), draws[:, :, 2])
    merged = posterior.merge(1).to_arviz().posterior["proportions"]
    assert_allclose(merged.sel(level="cy", cluster=0), 1)
    assert posterior.merge(2).rows_frame(FRAME, by="who")["sample"].tolist() == BY.tolist()


def test_the_picture_has_each_sample_s_interval(posterior):
    plt.switch_backend("agg")
    first, second = fastgmm.plots.proportions(posterior)
    ends = np.array(second.collections[0].get_segments())[..., 0].T
    assert_allclose(ends, 100 * posterior.proportions.interval(0.9)[..., 1])
    assert [label.get_text() for label in first.get_yticklabels()] == NAMES
    plt.close("all")


def test_a_saved_study_comes_back_whole(posterior, tmp_path):
    posterior.save(tmp_path / "fit")
    loaded = fastgmm.load(tmp_path / "fit")
    assert (loaded.run, loaded.summary()) == (posterior.run, posterior.summary())
    assert_array_equal(loaded.predict_proba(X, by=BY), posterior.predict_proba(X, by=BY))


@pytest.mark.parametrize("method", ["gibbs", "collapsed", "independent"])
def test_a_study_resumes_exactly(method, tmp_path):
    options = {"by": BY, "method": method, "checkpoint": tmp_path / "run"}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(fastgmm.Interrupted):  # noqa: PT012
        interrupt_at(7, patch)
        short_run(X, "auto", **options)
    assert_same(short_run(X, "auto", **options), short_run(X, "auto", by=BY, method=method))
    for other in (BY[::-1], None):
        with pytest.raises(ValueError, match="differs in its by"):
            short_run(X, "auto", **options | {"by": other})


def test_gibbs_takes_by_with_an_idle_column():
    with pytest.warns(fastgmm.DataWarning, match="constant"):
        gibbs = fastgmm.Gibbs(np.c_[X, np.ones(len(X))], 2, by=BY, rng=0)
    for _ in range(50):
        gibbs.update()
    assert_allclose(np.sort(gibbs.posterior(10).proportions.mean()), np.sort(TRUTH), atol=0.08)
