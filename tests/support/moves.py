"""The moves as Geweke's test takes them, each with some arbitrary tuning."""

import numpy as np

import fastgmm
from fastgmm.core.terms import PLAIN_TERMS
from fastgmm.inference.moves.collapsed import Collapsed
from fastgmm.inference.moves.independent import Independent
from fastgmm.inference.top.laplace import DenseLaplace, LowRankLaplace
from fastgmm.inference.warmup.crest import Crest
from fastgmm.inference.warmup.proposal import Proposal
from fastgmm.inference.warmup.ridge import Ridge
from fastgmm.inference.warmup.twist import Twist
from fastgmm.inference.warmup.whitening import Whitening
from fastgmm.model.coordinates import Coordinates
from fastgmm.model.weights.by_level import LevelWeights
from fastgmm.passes.neighbourhood import Neighbourhood
from tests.support import as_parameters, random_mixture
from tests.support.joint import LEARNT, geweke, model_of, with_prior


def about(mixture, rows, count, rng, terms=PLAIN_TERMS):
    """A centre, and mixtures as far from it as so many rows would leave them."""
    model = model_of(
        fastgmm.Prior(1.0, 0.0, 2.0, 2.5, 1.2), mixture.covariance, 0.0, mixture.n_features, terms
    )
    coordinates = Coordinates(model, as_parameters(mixture), rows * mixture.weights + 1)
    return coordinates, coordinates.at(2 * rng.normal(size=(count, coordinates.size)))


def some_crest(directions, kind=Crest):
    """Bent, and stretched at one end."""
    knots = np.linspace(-2, 2, 9)
    return kind(directions[0], knots, np.c_[2 * np.expm1(knots / 2), 0.3 * np.sin(knots)] @ directions[:2])


def some_twist(size, scale=0.1):
    rng = np.random.default_rng(2)
    shears = np.tril(scale * rng.normal(size=(2, size, size)) / np.sqrt(size), -1)
    stretches = np.triu(scale * (0.5 + rng.normal(size=(2, size))), 1)
    shears[1, :2] = 0
    return Twist(np.linalg.qr(rng.normal(size=(size, size)))[0], stretches, shears)


def collapsed_move(
    chains, counts=(2.0, 1.5, 2.5), coordinates_type=Coordinates, ridge_type=Ridge, crest_type=Crest
):
    """Tuned on nothing: exactness must not rest on the approximation."""
    rng = np.random.default_rng(1)
    features = chains.parameters.means.shape[2]
    mode = as_parameters(random_mixture(rng, 3, features, chains.model.family.name))
    if levels := chains.parameters.n_levels:
        mode = mode.with_tilts(0.3 * rng.normal(size=(1, 3, levels)))
    coordinates = coordinates_type(chains.model, mode, np.array(counts))
    directions = np.linalg.qr(rng.normal(size=(coordinates.size, 3)))[0].T
    ridge = ridge_type(directions[:2], 0.04 * np.array([[1, 1], [1, -2]])[..., None] * directions[2])
    laplace = LowRankLaplace(directions[:2], np.array([0.4, 1.5]))
    return Collapsed(
        Whitening(coordinates, laplace, ridge, some_crest(directions, crest_type)), steps=3, angle=0.9
    )


def collapsed(chains):
    collapsed_move(chains).step(chains)


class MustMove:
    """The sweep of a blend moves every chain, and would hide a collapsed move that is always rejected."""

    def __init__(self, move):
        self._move = move

    def step(self, chains):
        before = chains.parameters.means.copy()
        self._move.step(chains)
        assert (chains.parameters.means != before).any(axis=(1, 2)).mean() > 0.1, "it seldom moves"


def missing_at_random(X):
    """The second cell is missing where the first is large, and the first row lacks its first if not."""
    hidden = np.zeros(X.shape, bool)
    hidden[:, 1:, 1] = X[:, 1:, 0] > 0
    hidden[:, 0, 0] = True
    return hidden


REAL_DATA = {"prior": LEARNT, "floor": 0.1, "plain": False, "count": 4000}


def without(term, move):
    def planted(chains):
        chains.likelihood.terms = chains.likelihood.terms._replace(**{term: getattr(PLAIN_TERMS, term)})
        if term == "steps":
            chains.model = with_prior(chains.model, steps=PLAIN_TERMS.steps)
        move(chains)

    return planted


def poor_whitening(model):
    """Near the prior, and so far from every posterior."""
    family = model.family
    features = model.prior.means.n_features
    unit = np.eye(features) if family.correlated else 1.0
    covariances = np.broadcast_to(0.55 * unit, family.public_shape(2, features))
    means = [[0.3, -0.2, 0.0][:features]] * 2
    mode = as_parameters(fastgmm.Mixture([0.5, 0.5], means, covariances, family.name))
    if isinstance(model.weights, LevelWeights):
        mode = mode.with_tilts(np.zeros((1, 2, len(model.weights.rows))))
    coordinates = Coordinates(model, mode, np.array([0.5, 0.5]))
    rng = np.random.default_rng(1)
    factor = 0.8 * np.eye(coordinates.size) + np.tril(0.05 * rng.normal(size=(coordinates.size,) * 2))
    directions = np.linalg.qr(rng.normal(size=(coordinates.size, 2)))[0].T
    ridge = Ridge(directions[:1], 0.1 * directions[None, None, 1])
    laplace = DenseLaplace(directions, np.ones(2), factor)
    return Whitening(coordinates, laplace, ridge, some_crest(directions), some_twist(coordinates.size))


class OnOwnRows(Independent):
    """It tells the likelihood which chains go round the lap."""

    def _go_round(self, chains):
        every = chains.likelihood.keys
        chains.likelihood.keys = chains.keys
        super()._go_round(chains)
        chains.likelihood.keys = every


def independent_z(covariance, steps=31, kind=Proposal, then=None, sweeps=0, is_curved=True, **options):
    """Part of each pool lies outside the neighbourhood, so both ways of scoring take part."""
    made = []

    def move(chains):
        if not made:
            whitening = poor_whitening(chains.model)
            centre = 0.1 * np.cos(np.arange(whitening.coordinates.size))
            neighbourhood = Neighbourhood(whitening.coordinates.mode, np.full((2, 3), 12.0), is_curved, 1.0)
            made.append(OnOwnRows(kind(whitening, centre, neighbourhood), steps, sweeps=sweeps))
        made[0].step(chains)
        if then:
            then(chains)

    defaults = {"count": 2000, "sizes": 2, "features": 2, "least_moved": 0.15}
    return geweke(move, covariance, **defaults | options)
