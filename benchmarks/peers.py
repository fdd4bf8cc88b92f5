"""Other libraries' versions of one pass, and of a whole posterior. Each imports its library when called."""

import time
import warnings

import numpy as np

from fastgmm.posterior.diagnostics import diagnose

from . import naive
from .workloads import naive_job, seconds, timed

_NUTS_WARMUP = 200


def naive_pass(X, mixture):
    return timed(naive_job("sweep", X, mixture))[0]


def sklearn_pass(X, mixture):
    """One EM iteration in float32: the difference between a longer fit and a shorter."""
    from sklearn.mixture import GaussianMixture

    rows = X.astype(np.float32)
    options = {
        "covariance_type": mixture.covariance,
        "means_init": mixture.means,
        "init_params": "random_from_data",
    }

    def fit(iterations):
        start = time.perf_counter()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            GaussianMixture(mixture.n_components, max_iter=iterations, tol=0, random_state=0, **options).fit(
                rows
            )
        return time.perf_counter() - start

    shorter = min(fit(1), fit(1))
    return (fit(4) - shorter) / 3


def jax_pass(X, mixture):
    """The draw pass under one jit, in float32, with its products as matrix multiplications."""
    import jax
    import jax.numpy as jnp

    components, features = mixture.means.shape
    full = mixture.covariance == "full"

    @jax.jit
    def draw(key, rows, means, precision_cholesky):
        if full:
            stacked = (
                rows @ precision_cholesky.reshape(-1, features).T
                - (precision_cholesky @ means[..., None]).ravel()
            )
            distances = jnp.square(stacked).reshape(len(rows), components, features).sum(axis=2)
        else:
            distances = (
                rows**2 @ (precision_cholesky**2).T
                - 2 * rows @ (means * precision_cholesky**2).T
                + jnp.square(means * precision_cholesky).sum(axis=1)
            )
        running = jnp.exp((distances.min(axis=1, keepdims=True) - distances) / 2).cumsum(axis=1)
        labels = (jax.random.uniform(key, (len(rows),)) * running[:, -1] > running.T).sum(axis=0)
        second = jnp.einsum("ni,nj->nij", rows, rows) if full else rows**2
        return [
            jax.ops.segment_sum(values, labels, components) for values in (jnp.ones(len(rows)), rows, second)
        ]

    # The covariances are identities, so they are their own roots.
    inputs = [jnp.asarray(array, jnp.float32) for array in (X, mixture.means, mixture.covariances)]
    return seconds(lambda: jax.block_until_ready(draw(jax.random.key(0), *inputs)))


def pomegranate_pass(X, mixture):
    """One EM iteration in float32."""
    import torch
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel

    rows, means, covariances = (
        torch.tensor(a, dtype=torch.float32) for a in (X, mixture.means, mixture.covariances)
    )
    model = GeneralMixtureModel(
        [Normal(*pair, mixture.covariance) for pair in zip(means, covariances, strict=True)]
    )
    model.log_probability(rows[:1000])  # Starts PyTorch's threads.
    return timed(lambda: (model.summarize(rows), model.from_summaries()))[0]


def _per_effective_draw(elapsed, weights, means):
    """Seconds per effective draw, and the ESS behind it, from one chain."""
    ess = min(diagnose(np.asarray(draws)[None]).ess_bulk.min() for draws in (weights, means))
    return elapsed / ess, ess


def naive_draws(X, start, budget):
    rng, began = np.random.default_rng(0), time.perf_counter()
    states = [(start.weights, start.means, start.covariances)]
    while time.perf_counter() - began < budget or len(states) < 20:
        states.append(naive.sweep(X, *states[-1], rng))
    return _per_effective_draw(time.perf_counter() - began, *list(zip(*states, strict=True))[:2])


def numpyro_draws(X, start, budget):
    """NUTS on the collapsed diagonal model, with a dense metric. Its warm-up is not counted."""
    import jax
    import numpyro
    from numpyro import distributions, infer

    numpyro.enable_x64()
    shape = start.means.shape

    def model(rows):
        weights = numpyro.sample("weights", distributions.Dirichlet(np.ones(shape[0])))
        means = numpyro.sample("means", distributions.Normal().expand(shape).to_event(2))
        variances = numpyro.sample("variances", distributions.InverseGamma(1, 1).expand(shape).to_event(2))
        scores = distributions.Normal(means, variances**0.5).log_prob(rows[:, None]).sum(2) + jax.numpy.log(
            weights
        )
        numpyro.factor("rows", jax.nn.logsumexp(scores, axis=1).sum())

    values = {"weights": start.weights, "means": start.means, "variances": start.covariances}
    kernel = infer.NUTS(
        model, dense_mass=True, max_tree_depth=6, init_strategy=infer.init_to_value(values=values)
    )
    state = kernel.init(jax.random.key(0), _NUTS_WARMUP, model_args=(X,))
    step, draws = jax.jit(lambda state, rows: kernel.sample(state, (rows,), {})), []
    for _ in range(_NUTS_WARMUP):
        state = jax.block_until_ready(step(state, X))
    began = time.perf_counter()
    while time.perf_counter() - began < budget or len(draws) < 20:
        state = jax.block_until_ready(step(state, X))
        draws.append(
            (distributions.biject_to(distributions.constraints.simplex)(state.z["weights"]), state.z["means"])
        )
    return _per_effective_draw(time.perf_counter() - began, *zip(*draws, strict=True))


PASSES = {
    "naive NumPy": naive_pass,
    "scikit-learn": sklearn_pass,
    "JAX": jax_pass,
    "pomegranate": pomegranate_pass,
}
SAMPLERS = {"naive NumPy": naive_draws, "NumPyro NUTS": numpyro_draws}
