"""FCS files, as instruments write them."""

import io
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm.cli.main import main
from fastgmm.data.transform import as_transform
from tests.support import blobs, cells_of, short_run, table_of
from tests.support.fcs import BLOBS, CHANNELS, FLOW, RECORDED, SPILL, TRUE, fcs
from tests.support.paths import FIXTURES


@pytest.fixture
def saved(run):
    def save(content, name="in.fcs"):
        Path(name).write_bytes(content)
        return name

    return save


def fit(run, *arguments):
    return json.loads(run("fit", *arguments, "-k", 3, "--seed", 0, "--json"))


def test_by_default_it_drops_the_clock_compensates_and_takes_arcsinh_of_the_dyes(run, saved):
    path = saved(fcs())
    out = run("fit", path, "-k", 3, "--seed", 0, "--out", "out")
    posterior = fastgmm.sample(path, 3, rng=0)
    _, first, second = posterior.transform.cofactor
    for said in (out, posterior.summary()):
        assert "Time (102.40 sec.)" in said
        assert "compensated 2 channels" in said
        assert f"arcsinh(x / c), except in FSC-A; c is {first:g} for CD4, {second:g} for FL2-A" in said
    assert posterior.columns == ("FSC-A", "CD4", "FL2-A")
    assert_array_equal(fastgmm.load("out").means.draws, posterior.means.draws)
    assert_allclose(cells_of(path), TRUE[:, 1:], atol=0.01, rtol=1e-5)
    expected = [np.arcsinh(TRUE[blobs(150)[1] == k, 2] / first).mean() for k in range(3)]
    assert_allclose(np.sort(posterior.means.mean()[:, 1]), np.sort(expected), atol=0.25)

    # The labelled rows are compensated, but not transformed, so they are labelled alike once more.
    rows = pd.read_parquet("out/rows.parquet")
    assert_allclose(rows[list(posterior.columns)], cells_of(path))
    assert_array_equal(posterior.predict(rows), rows["cluster"])
    assert_array_equal(pd.read_csv(io.StringIO(run("predict", "out", path)))["cluster"], rows["cluster"])


def test_mass_cytometry_has_its_own_cofactor_and_channels_of_the_event(saved):
    channels = ["Event_length", "Center", "Nd142Di", "beadDist"]
    table = table_of(saved(fcs(channels=channels, keywords={})))
    assert (table.columns, as_transform(None, table)) == (("Nd142Di",), fastgmm.Transform("arcsinh", 5))
    flow = saved(fcs(channels=["Time", "Center", "FL1", "Offset"], keywords={"P3S": "Nd142Di"}), "flow.fcs")
    with pytest.raises(ValueError, match="differ in the transform that suits them"):
        short_run(["in.fcs", flow], 2)


@pytest.mark.filterwarnings("ignore::fastgmm.ConvergenceWarning")
@pytest.mark.parametrize(
    ("options", "transform", "spillover"),
    [
        (["--cofactor", 500], fastgmm.Transform("arcsinh", 500, linear=[0]), None),
        (
            ["--linear", "FL1-A", "--missing", 0, "--cofactor", 150],
            fastgmm.Transform("arcsinh", 150, 0, linear=[0, 1]),
            None,
        ),
        (["--transform", "arcsinh"], fastgmm.Transform("arcsinh"), None),
        (["--transform", "none", "--no-compensation"], fastgmm.Transform(), False),
    ],
    ids=range(4),
)
def test_each_default_can_be_changed_and_later_files_follow(run, saved, options, transform, spillover):
    fit(run, saved(fcs()), *options, "--draws", 5, "--out", "out")
    posterior = fastgmm.load("out")
    assert posterior.transform == transform
    cells = RECORDED[:, 1:] if spillover is False else cells_of("in.fcs")
    assert_array_equal(posterior.log_prob("in.fcs"), posterior.log_prob(cells))
    rows = pd.read_csv(io.StringIO(run("predict", "out", "in.fcs")))
    assert_allclose(rows["CD4"], cells[:, 1], rtol=1e-6)


def test_another_matrix_may_be_given_and_is_kept(saved):
    names = ["FL1-A :: CD4", "FL2-A"]
    pd.DataFrame(100 * SPILL, names, names)[::-1].to_csv("matrix.csv")
    path = saved(fcs(keywords={"SPILL": "2,3,4,1,0.9,0,1"}))
    assert_allclose(cells_of(path)[:, 2], RECORDED[:, 3] - 0.9 * RECORDED[:, 2], atol=0.01)
    posterior = short_run(fastgmm.File(path, spillover="matrix.csv"), 3)
    Path("matrix.csv").unlink()
    assert_allclose(posterior.log_prob(path), posterior.log_prob(TRUE[:, 1:]), atol=1e-3)


def test_a_posterior_of_version_1_takes_events_as_they_are(saved):
    posterior = fastgmm.load(FIXTURES / "version1_fixed.npz")
    names = list(posterior.columns or ["a", "b"])
    events = BLOBS.astype(np.float32)
    path = saved(fcs(events, names, {"SPILLOVER": f"2,{names[0]},{names[1]},1,0.3,0.05,1"}))
    assert_array_equal(posterior.log_prob(path), posterior.log_prob(events))


def with_supplement(segment, **changes):
    start = len(fcs())
    places = {"BEGINSTEXT": start, "ENDSTEXT": start + len(segment) - 1}
    return fcs(keywords=FLOW | places | changes) + segment.encode()


READABLE = {
    "the end one too high": fcs(end_error=1),
    "the end one too low": fcs(end_error=-1),
    "a range of NA": fcs(keywords=FLOW | {"P1R": "NA", "P3R": "NA"}),
    "no count of events": fcs(keywords=FLOW | {"TOT": None}),
    "a count of 0": fcs(keywords=FLOW | {"TOT": 0}),
    "an empty value before a stain": fcs(keywords={"P2S": ""} | FLOW),
    "an empty value before the matrix": fcs(keywords={"COM": "", "SPILLOVER": FLOW["SPILLOVER"]} | FLOW),
    "an empty value before a name": fcs(keywords=FLOW | {"P2E": "", "P1R": ""}),
    "an empty last value": fcs(keywords=FLOW | {"COM": ""}),
    "a delimiter in a value": fcs(keywords={"COM": "a||b||"} | FLOW),
    "a matrix of names alone before a real one": fcs(
        keywords=FLOW | {"SPILLOVER": "2,FL1-A,FL2-A", "SPILL": FLOW["SPILLOVER"]}
    ),
    "a logarithmic amplifier of floats": fcs(keywords=FLOW | {"P3E": "4,1"}),
    "the matrix in supplemental TEXT": with_supplement(f"|$SPILLOVER|{FLOW['SPILLOVER']}|", SPILLOVER=None),
    "XML in place of supplemental TEXT": with_supplement("<a><b/></a>"),
    "an analysis past the end": fcs(keywords=FLOW | {"BEGINANALYSIS": 10**6, "ENDANALYSIS": 10**7}),
}


@pytest.mark.parametrize("fault", READABLE)
def test_a_harmless_fault_changes_nothing(saved, fault):
    assert_array_equal(cells_of(saved(READABLE[fault], "060909.001")), cells_of(saved(fcs())))
    assert table_of("060909.001").columns == ("FSC-A", "CD4", "FL2-A")


@pytest.mark.parametrize("usual", ["F", "I"])
def test_channels_may_have_types_of_their_own(saved, usual):
    keywords = {"DATATYPE": usual, "P1DATATYPE": "I", "P2DATATYPE": "F", "P1R": 2048}
    events = np.c_[np.arange(1000, 850, -1) * 2, BLOBS[:, 0].astype(np.float32)]
    stored = events + np.array([2**20, 0])  # Bits above the range are no part of the value.
    assert_array_equal(cells_of(saved(fcs(stored, ["FL1", "FL2"], keywords, types=["u4", "f4"]))), events)


def test_of_several_data_sets_it_reads_the_first_or_the_one_named(run, saved):
    path = saved(fcs(keywords=FLOW | {"NEXTDATA": len(fcs())}) + fcs(RECORDED[:90]), "tube.lmd")
    with pytest.warns(fastgmm.DataWarning, match="several data sets, and the first was read"):
        assert len(cells_of(path)) == 150
    assert len(cells_of(fastgmm.File(path, data_set=2))) == 90
    assert "no data set 3, but only 2" in run("fit", path, "--data-set", 3, fails=True)


@pytest.mark.filterwarnings("ignore:.*share a name:fastgmm.DataWarning")
def test_a_stain_may_be_used_twice_and_channels_answer_to_their_own_names(run, saved):
    path = saved(fcs(keywords=FLOW | {"P4S": "CD4"}))
    assert fit(run, path, "--exclude", "FSC-A", "--out", "out")["columns"] == ["CD4", "CD4_2"]
    assert len(run("predict", "out", path).splitlines()) == 151
    assert_array_equal(cells_of(fastgmm.File(path, ["FL2-A", "FL1-A"])), cells_of(path)[:, :0:-1])
    assert as_transform(None, table_of(fastgmm.File(path, ["FL1-A", "Time"]))).linear == (1,)


def test_a_folder_of_numbered_tubes_is_a_study(saved):
    Path("run").mkdir()
    for name in ("060909.001", "060909.002"):
        saved(fcs(), f"run/{name}")
    posterior = short_run("run", 3)
    assert posterior.levels == ["060909.001", "060909.002"]
    assert posterior.transform == as_transform(None, table_of("run/060909.001"))


UNREADABLE = {
    "only 100 of the 150 events": fcs()[: 2048 + 1600],
    "only 150 of the 200 events": fcs(keywords={"TOT": 200}),
    "cut short before its events": fcs()[:100],
    "24-bit integers": fcs(keywords={"DATATYPE": "I", "P1B": 24}),
    "stored as text": fcs(keywords={"DATATYPE": "A"}),
    "types of number of different sizes": fcs(keywords={"P1DATATYPE": "D"}, types=["f8", "f4", "f4", "f4"]),
    "two places for its events": fcs(start_error=8),
    "histograms": fcs(keywords={"MODE": "U"}),
    "byte order 3,4,1,2": fcs(keywords={"BYTEORD": "3,4,1,2"}),
    "logarithmic amplifier, but no range": fcs(
        keywords={"DATATYPE": "I", "P3E": "4,1", "P3R": "NA"}, types="i4"
    ),
    "lacks the FCS keyword $PAR": fcs(keywords={"PAR": None}),
    "does not begin as an FCS file": b"a,b\n1,2\n",
    "has no inverse; pass --no-compensation": fcs(keywords={"SPILL": "2,FL1-A,FL2-A,1,1,1,1"}),
    "the file lacks: FL9-A": fcs(keywords={"SPILL": "2,FL1-A,FL9-A,1,0.1,0,1"}),
    "not a square of numbers": fcs(keywords={"SPILL": "2,FL1-A,FL2-A,1,0.1,0"}),
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_what_cannot_be_read_is_refused_for_its_cause(run, saved, cause):
    assert cause in run("fit", saved(UNREADABLE[cause]), fails=True)


def test_a_logarithmic_amplifier_is_undone_and_only_a_linear_channel_has_a_gain(saved):
    channel = np.arange(1024) ** 2 % 1021
    keywords = {"DATATYPE": "I", "P1E": "4,0", "P1R": 1024, "P1G": 8, "P2G": 8}
    path = saved(fcs(np.c_[channel, channel], ["FL1-H", "FL2-H"], keywords, types="u2"))
    assert_allclose(cells_of(path), np.c_[10 ** (4 * channel / 1024), channel / 8])
    assert as_transform(None, table_of(path)).cofactor[0] < 2


@given(st.floats(-2, 4), st.floats(-2, 4))
def test_each_cofactor_keeps_the_negative_cells_in_one_peak(tmp_path_factory, first, second):
    sds = 10 ** np.array([first, second])
    rng = np.random.default_rng(0)
    events = np.r_[rng.normal(size=(1500, 2)), rng.lognormal(4, 0.3, (500, 2))] * sds
    (path := tmp_path_factory.mktemp("fcs") / "in.fcs").write_bytes(fcs(events, ["FL1", "FL2"], {}))
    # The arcsinh of Gaussian noise has two peaks just where the cofactor is below its sd.
    assert_allclose(as_transform(None, table_of(path)).cofactor / sds, 2, rtol=0.25)


def test_a_study_takes_the_median_cofactors(saved):
    paths = [saved(fcs(scale * RECORDED), f"{scale}.fcs") for scale in (1, 2, 50)]
    posterior = short_run(paths, 2)
    assert posterior.transform == as_transform(None, table_of("2.fcs"))
    assert posterior.sample(50, rng=0)[0].shape == (50, 3)


def test_a_cofactor_for_each_column_is_applied_undone_and_saved(tmp_path):
    raw = np.sinh(BLOBS) * [3, 700]
    posterior = short_run(raw, 3, transform=fastgmm.Transform("arcsinh", [3, 700]))
    assert_allclose(posterior.means.mean(), short_run(BLOBS, 3).means.mean(), atol=0.2)
    posterior.save(tmp_path / "fit")
    loaded = fastgmm.load(tmp_path / "fit")
    assert loaded.transform == posterior.transform
    gappy = np.c_[raw[:5, 0], np.full(5, np.nan)]
    assert_allclose(loaded.conditional(gappy, 1).mean(), loaded.impute(gappy)[:, 1], rtol=1e-3)
    with pytest.raises(ValueError, match="cofactor has 3 values, but there are 2 features"):
        short_run(raw, 3, transform=fastgmm.Transform("arcsinh", [1, 2, 3]))


def test_what_flowcore_has_transformed_is_taken_as_it_is(saved):
    path = saved(fcs(keywords=FLOW | {"transformation": "custom", "P3G": 2}))
    posterior = short_run(path, 3)
    assert_array_equal(cells_of(path), RECORDED[:, 1:])
    assert posterior.transform == fastgmm.Transform()
    assert "flowCore has transformed" in posterior.summary()


def test_a_matrix_of_names_alone_is_no_matrix(saved):
    path = saved(fcs(keywords={"SPILLOVER": "2,FL1-A,FL2-A"}))
    assert_array_equal(cells_of(path), RECORDED[:, 1:])


@pytest.mark.parametrize("name", ["Saturated", "Sorted", "Row", "Column", "DeltaTime0", "File_scattered"])
def test_the_channels_of_sorters_are_not_features(saved, name):
    assert table_of(saved(fcs(channels=[name, *CHANNELS[1:]], keywords={}))).n_features == 3


def test_a_study_says_which_files_were_compensated(saved, capfd):
    paths = [saved(fcs(), "a.fcs"), saved(fcs(keywords=FLOW | {"SPILLOVER": None}), "b.fcs")]
    with pytest.warns(fastgmm.DataWarning, match="Only some samples were compensated.*: a, but not b"):
        assert "in b, found no spillover matrix" in short_run(paths, 2).summary()
    with warnings.catch_warnings(action="default"):
        assert main(["fit", *paths, "-k", "1"]) == 0
    assert "a, but not b" in capfd.readouterr().err
