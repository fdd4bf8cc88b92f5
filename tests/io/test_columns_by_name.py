"""Errors and labels reach the columns and rows that their user meant."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastgmm
from fastgmm.cli.main import main
from tests.support import short_run

SIDES = np.arange(300) % 2
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)) + 8 * SIDES[:, None], columns=["a", "b"])


def run(*arguments):
    assert not main(list(map(str, arguments)))


def test_errors_follow_their_columns(tmp_path):
    posterior = fastgmm.sample(FRAME, 2, errors=[0.05, 0.6], rng=0)
    expected = posterior.log_prob(FRAME, errors=[0.05, 0.6])
    swapped = FRAME[["b", "a"]]
    swapped.to_csv(tmp_path / "swapped.csv", index=False)
    for X in (swapped, tmp_path / "swapped.csv"):
        assert_allclose(posterior.log_prob(X, errors=[0.6, 0.05]), expected, atol=1e-4)
    named = {"b": 0.6, "a": 0.05}
    for errors in (pd.Series(named), pd.DataFrame(named, index=FRAME.index)):
        assert_allclose(posterior.log_prob(FRAME, errors=errors), expected, atol=1e-4)
    assert_allclose(
        posterior.conditional(FRAME, "b", errors=[0.05, 0.6]).mean(),
        posterior.conditional(FRAME.values, 1, errors=[0.05, 0.6]).mean(),
    )


def test_an_array_of_errors_cannot_follow_two_orders():
    with pytest.raises(ValueError, match="order their columns differently"):
        fastgmm.sample({"p": FRAME, "q": FRAME[["b", "a"]]}, 2, errors=[0.05, 0.6])


def test_na_is_no_label(tmp_path):
    labels = pd.Series(np.where(SIDES, "high", "low")).where(FRAME.index < 60)
    FRAME.assign(kind=labels).to_csv(tmp_path / "r.csv", index=False, na_rep="NA")
    run("fit", tmp_path / "r.csv", "-k", 2, "--labels", "kind", "--seed", 0, "--out", tmp_path / "fit")
    assert set(pd.read_csv(tmp_path / "fit" / "rows.csv", keep_default_na=False).cluster) == {"high", "low"}


def test_whole_labels_with_gaps_stay_whole():
    clustering = fastgmm.sample(FRAME, 2, rng=0).merge(2)
    assert set(clustering.annotate(FRAME, pd.Series(SIDES).where(FRAME.index < 60)).names) == {"0", "1"}


def test_a_predicted_column_needs_no_error_and_is_not_refitted(tmp_path):
    FRAME.assign(ea=0.1, eb=0.2).to_csv(tmp_path / "all.csv", index=False)
    FRAME[["b"]].assign(eb=0.2).to_csv(tmp_path / "b.csv", index=False)
    run("fit", tmp_path / "all.csv", "-k", 2, "--errors", "ea,eb", "--seed", 0, "--out", tmp_path / "fit")
    for name in ("b", "all"):
        out = tmp_path / f"{name}-out.csv"
        run("predict", tmp_path / "fit", tmp_path / f"{name}.csv", "--conditional", "a", "--out", out)
        assert_allclose(pd.read_csv(out).a_mean, 8 * SIDES, atol=1)
    run("fit", out, "-k", 2, "--errors", "ea,eb", "--seed", 0, "--out", tmp_path / "again")
    assert fastgmm.load(tmp_path / "again").columns == ("a", "b")


def test_predict_says_whose_weights_it_uses(tmp_path, capfd):
    for name, rows in {"p": FRAME[:100], "q": FRAME[100:200], "r": FRAME[200:]}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    run("fit", tmp_path / "p.csv", tmp_path / "q.csv", "-k", 2, "--seed", 0, "--out", tmp_path / "fit")
    for name, words in {"p": "fitted for the sample 'p'", "r": "as a new sample"}.items():
        run("predict", tmp_path / "fit", tmp_path / f"{name}.csv")
        assert words in capfd.readouterr().err


def test_the_two_options_for_outliers_exclude_each_other(capfd):
    with pytest.raises(SystemExit):
        main(["fit", "rows.csv", "--outliers", "--no-outliers"])
    assert "not allowed with" in capfd.readouterr().err


def test_a_file_with_no_header_has_columns_for_errors_and_samples(tmp_path):
    errors = np.tile([0.05, 0.6], (300, 1))
    rows = np.c_[np.arange(300) // 100 + 0.5, FRAME + 9, errors]
    np.savetxt(path := tmp_path / "rows.csv", rows, fmt="%.17g", delimiter=",")
    samples = rows[:, 0].astype(str)
    expected = short_run(rows[:, 1:3], 2, by=samples, errors=errors)
    for X in (path, fastgmm.File(path, ["x1", "x2"])):
        posterior = short_run(X, 2, by="x0", errors=["x3", "x4"])
        assert_allclose(posterior.means.draws, expected.means.draws)
        assert_allclose(posterior.log_prob(X), expected.log_prob(rows[:, 1:3], by=samples, errors=errors))


def test_a_code_for_missing_cells_holds_in_columns_of_errors():
    gappy = FRAME.assign(ea=0.05, eb=0.6)
    gappy.loc[::10, ["a", "ea"]] = np.nan
    coded = gappy.fillna(-999)
    options = {"errors": ["ea", "eb"], "transform": fastgmm.Transform(missing=-999)}
    posterior = short_run(coded, 2, **options)
    assert_allclose(posterior.means.draws, short_run(gappy, 2, errors=["ea", "eb"]).means.draws)
    assert_allclose(posterior.conditional(coded, "b").mean(), posterior.conditional(gappy, "b").mean())
    mixture = posterior.mean()
    assert_allclose(*(mixture.log_prob(X, errors=["ea", "eb"]) for X in (coded, gappy)))
    assert np.isfinite(fastgmm.Gibbs(coded, 2, rng=0, **options).update().log_likelihood)


def test_a_row_with_no_sample_is_refused_among_several_tables():
    named = FRAME.assign(site=np.where(SIDES, "x", "y").astype(object))
    with pytest.raises(ValueError, match="column 'site' is missing in row 300"):
        fastgmm.sample(
            {"a": named, "b": named.assign(site=named.site.shift(fill_value=np.nan))}, 2, by="site"
        )


def test_a_numbered_column_may_name_the_samples():
    posterior = short_run(pd.DataFrame(np.c_[FRAME, np.arange(300) % 3]), 2, by="2")
    assert (posterior.n_features, list(posterior.levels)) == (2, [0, 1, 2])
