"""The passes about a centre over rows that are incomplete, counted or noisy, against ordinary passes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm.core.arrays import UNCLEAR
from fastgmm.core.terms import PLAIN_TERMS, Terms
from fastgmm.data.rows import Rows
from fastgmm.data.units import Units
from fastgmm.inference.top.curvature import curvature_at
from fastgmm.inference.top.optimise import gradients_at
from fastgmm.likelihood.likelihood import MOST_LEFT_OUT
from fastgmm.model.coordinates import Coordinates
from fastgmm.passes.cpu import nearby_irregular
from fastgmm.passes.cpu.backend import CpuBackend
from fastgmm.passes.cpu.shards import Shard, make_shard
from fastgmm.passes.neighbourhood import NO_SHARE, Changes, Neighbourhood, Proposals, most_changes
from tests.support import likelihood_of, random_mixture, with_gaps
from tests.support.moves import about

families = st.sampled_from(["full", "diag", "spherical", "tied"])
kinds = st.sampled_from(["gaps", "gaps and terms", "variances", "matrices"])


class Case(NamedTuple):
    shard: Shard
    terms: Terms
    proposals: Proposals


def some_case(covariance, kind, features, components, levels, rng):
    mixture = random_mixture(rng, components, features, covariance)
    rows = int(rng.integers(1, 400))
    X = with_gaps(mixture.sample(rows, rng)[0] * rng.choice([1, 1, 1, 3], (rows, 1)), 0.25, rng)
    terms = PLAIN_TERMS._replace(background=np.log([1e-3, *[0.1] * features]))
    counts = 1.0 + rng.poisson(0.5, rows) * kind.startswith("gaps")
    roots = 0.4 * rng.normal(size=(rows, features, features))
    extra = {
        "gaps": X[:, :0],
        "gaps and terms": rng.random((rows, 1)) * ~np.isnan(X[:, :1]),
        "variances": np.square(roots[:, 0]),
        "matrices": (roots @ roots.swapaxes(1, 2))[:, *np.tril_indices(features)],
    }[kind]
    if kind == "gaps and terms":
        terms = terms._replace(piled=np.arange(1), steps=np.full(features, 1.5))
    shard = make_shard(
        np.empty((0, 0, 0), np.float32),
        np.ones(rows, bool),
        np.c_[X, extra, counts],
        rng.integers(levels, size=rows) if levels else None,
        0,
        Units(np.zeros(features), np.full(features, 2.0)),
    )._replace(has_errors=not kind.startswith("gaps"))

    coordinates, mixtures = about(mixture, 10 ** rng.uniform(2, 6), 40, rng, terms)
    centre = coordinates.mode
    if levels:
        centre = centre.with_tilts(rng.normal(size=(1, components, levels)))
        mixtures = mixtures.with_tilts(centre.tilts + 0.5 * rng.normal(size=(40, components, levels)))
    changes = Changes.between(centre, mixtures, terms)
    reach = changes.reach.max(axis=0)
    allowance = MOST_LEFT_OUT / counts.sum()
    near = Neighbourhood(centre, reach)
    return Case(shard, terms, Proposals(mixtures, changes, reach, near, 1, (0,), NO_SHARE, allowance))


@given(families, kinds, st.integers(1, 9), st.integers(1, 6), st.sampled_from([0, 3]), st.integers(0, 1000))
def test_a_tally_matches_an_expect_pass(covariance, kind, features, components, levels, seed):
    shard, terms, proposals = some_case(
        covariance, kind, features, components, levels, np.random.default_rng(seed)
    )
    found = CpuBackend().tally(shard, proposals, terms)
    expected = CpuBackend().sums(shard, proposals.mixtures, terms, None)
    assert not found.variances.any()
    assert_allclose(found.sums.log_likelihood, expected.log_likelihood, atol=MOST_LEFT_OUT, rtol=0)
    assert_allclose(found.sums.counts, expected.counts, atol=MOST_LEFT_OUT)
    assert_allclose(found.sums.outliers, expected.outliers, atol=MOST_LEFT_OUT)


@given(families, kinds, st.integers(1, 6), st.integers(0, 1000))
def test_no_score_changes_by_more_than_its_bound(covariance, kind, features, seed):
    shard, terms, proposals = some_case(covariance, kind, features, 2, 0, np.random.default_rng(seed))
    centre = proposals.neighbourhood.centre
    levels = np.zeros(len(shard.irregular), np.int32)
    before = nearby_irregular._chunk(shard, levels, centre, terms, 0)
    is_resolved = (before.scores - before.scores.max(axis=0))[:-1] > -100
    for n, reach in enumerate(proposals.changes.reach[:8]):
        after = nearby_irregular._chunk(shard, levels, proposals.mixtures.take([n]), terms, 0)
        changes = np.abs(after.scores - before.scores)[:-1]
        seen = ~np.isnan(shard.irregular[:, :features].T)
        assert (
            changes <= most_changes(centre, reach, before.scores[:-1], seen, None, shard.has_errors) + 1e-9
        )[is_resolved].all()


@given(families, kinds, st.integers(1, 6), st.integers(1, 6), st.sampled_from([0, 3]), st.integers(0, 1000))
def test_a_clear_label_is_the_most_probable_group(covariance, kind, features, components, levels, seed):
    rng = np.random.default_rng(seed)
    shard, terms, proposals = some_case(covariance, kind, features, components, levels, rng)
    rows = Rows.of_lines(
        shard.irregular[rng.integers(len(shard.irregular), size=600), :-1].T, features, shard.has_errors
    )
    if levels:
        rows = replace(
            rows, details=rows.details._replace(levels=rng.integers(levels, size=600, dtype=np.int32))
        )
    groups = np.arange(components) // 2
    scorer = CpuBackend().scorer(proposals.mixtures, terms, "float64")
    labels = scorer.clear_labels(rows, groups)
    by_group = np.add.reduceat(scorer.score(rows, True).memberships, range(0, components, 2))
    assert_array_equal(labels, np.where(labels == UNCLEAR, UNCLEAR, by_group.argmax(axis=0)))


def test_most_incomplete_rows_are_clear_after_a_fit_to_many(rng):
    mixture = random_mixture(rng, 4, 3, "full")
    scorer = CpuBackend().scorer(about(mixture, 10**6, 48, rng)[1], PLAIN_TERMS, "float32")
    X = mixture.sample(1000, rng)[0] + [np.nan, 0, 0]
    assert (scorer.clear_labels(Rows.exact(X.T), np.arange(4)) != UNCLEAR).mean() > 0.5


@pytest.mark.parametrize("kind", ["gaps", "counts", "errors", "a study with gaps"])
def test_the_exact_curvature_matches_differences_of_the_gradient(covariance, kind, rng):
    mixture = random_mixture(rng, 3, 3, covariance)
    X = mixture.sample(20_000, rng)[0]
    options = {
        "gaps": {"X": with_gaps(X, 0.3, rng)},
        "counts": {"X": X, "counts": 1 + rng.poisson(1, len(X))},
        "errors": {"X": with_gaps(X, 0.1, rng), "errors": rng.random(X.shape)},
        "a study with gaps": {"X": with_gaps(X, 0.3, rng), "by": rng.integers(3, size=len(X))},
    }[kind]
    chains = fastgmm.Gibbs(n_components=3, covariance=covariance, init=mixture, rng=0, **options)._chains
    likelihood = chains.likelihood
    coordinates = Coordinates(chains.model, chains.parameters, likelihood.expect(chains.parameters).counts[0])
    steps = 0.2 * np.eye(coordinates.size)
    before, after = (gradients_at(likelihood, coordinates, *points) for points in (-steps, steps))
    assert_allclose(curvature_at(likelihood, coordinates), (before - after) / 0.4, atol=3e-3)


def test_the_curvature_of_a_histogram_is_as_exact_as_that_of_its_rows():
    mixture = fastgmm.Mixture([0.5, 0.5], [[0], [2]], np.ones((2, 1, 1)))
    X = np.linspace(-5, 7, 60)[:, None]
    likelihood = likelihood_of(X, counts=np.rint(1e8 * np.exp(mixture.log_prob(X))))
    coordinates, _ = about(mixture, likelihood.n_rows, 1, np.random.default_rng(0))
    steps = 0.2 * np.eye(coordinates.size)
    before, after = (gradients_at(likelihood, coordinates, *points) for points in (-steps, steps))
    assert_allclose(curvature_at(likelihood, coordinates), (before - after) / 0.4, atol=1e-4)


def test_the_passes_give_the_same_on_any_number_of_threads(rng):
    mixture = random_mixture(rng, 4, 3, "full")
    X = with_gaps(mixture.sample(100_000, rng)[0], 0.3, rng)
    coordinates, mixtures = about(mixture, len(X), 5, rng)
    neighbourhood = Neighbourhood(coordinates.mode, np.ones((4, 3)), True, 1.0)
    one, two = (likelihood_of(X, "float32", threads=threads) for threads in (1, 2))
    assert_array_equal(*(each.tally(mixtures, neighbourhood, 1, 0).sums.packed for each in (one, two)))
    assert_array_equal(*(each.all_information(each.expansion(coordinates.mode, True)) for each in (one, two)))
