"""What the workflows estimate for one example. `mapping.map_rows` applies these to data."""

import functools
import math
import re
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from gpvae_jax import inference
from gpvae_jax.data.scaling import Scaling
from gpvae_jax.data.source import Rows
from gpvae_jax.distributions import Gaussian, Posterior, match_moments
from gpvae_jax.errors import InputError
from gpvae_jax.inference import Annealed, Annealing, Bracket
from gpvae_jax.inference.fitting import DRAWS_PER_STEP
from gpvae_jax.inference.linear_gaussian import solve_gaussian
from gpvae_jax.keys import Key
from gpvae_jax.methods import Model
from gpvae_jax.workflows.mapping import get_codes_per_pass, map_rows

# Each use of an example's key has its own stream, so that one more estimate changes no other.
_POSTERIOR, _REFINE, _BOUNDS, _DIAGNOSTICS, _MOMENTS, _SHARES, _CODE, _FIT, _ANNEAL, _KL = range(10)
# The names of our own results. A method's diagnostic must not replace one, or look like a bound.
_RESERVED = re.compile(
    r"elbo|iwae|ais|fitted_elbo|bdmc_\w+|(amortization|approximation)_gap"
    r"|\w+_rank_correlation|bits_per_dim|active_units|aggregate_kl|kl_per_dimension|examples"
    r"|log_px_lower_bound|(mean|std)(_\d+)?|shares|share_.*|remainder|row|(run_)?split"
    r"|anomaly_score|blame(d_column|_.*)?"
)
_DRAW_COUNT = 16
_WARM_START_STEPS = 16


class ExampleScores(NamedTuple):
    """The results of `compute_scores`. The last three are None unless they were requested.

    Attributes:
        elbo: the mean log weight.
        iwae: the log of the mean weight.
        diagnostics: the method's own estimates.
        moments: the Gaussian with the posterior's mean and variance.
        shares: E log p(x | z) for each value of x.
        kl: KL(q(z | x) ‖ p(z)), from draws.
    """

    elbo: Any
    iwae: Any
    diagnostics: dict[str, Any]
    moments: Any = None
    shares: Any = None
    kl: Any = None


class FittedScores(NamedTuple):
    """The results of `fit_posterior`.

    Attributes:
        elbo: that of the fitted posterior.
        halfway_elbo: that after half the steps.
        moments: the Gaussian with the fitted posterior's mean and variance.
        code: a draw from the encoder.
    """

    elbo: Any
    halfway_elbo: Any
    moments: Any
    code: Any


def score_rows(
    model: Model, scaling: Scaling, rows: Rows, samples: int, **options: Any
) -> ExampleScores:
    """`compute_scores` for all compact `rows`, with any options of it or of `map_rows`."""
    # With few examples, several draws of each fill a pass.
    chunk = min(samples, math.ceil(get_codes_per_pass(model) / len(rows)))
    options |= {"samples": samples, "chunk": chunk, "task": "Importance sampling"}
    return map_rows(compute_scores, model, rows, scaling=scaling, **options)


def compute_scores(
    model: Model,
    x: Array,
    key: Key,
    samples: int,
    chunk: int,
    refine: int = 0,
    moments: bool = False,
    shares: bool = False,
    kl: bool = False,
) -> ExampleScores:
    """Importance sampling with `samples` draws, `chunk` at a time, after `refine` steps."""
    q, log_joint = _get_posterior(model, x, key, refine), functools.partial(model.log_joint, x)
    get_key, parts = functools.partial(jax.random.fold_in, key), model.method.parts

    def compute_log_ratio(key: Key) -> Array:
        z, log_prob = q.sample_and_log_prob(key)
        return log_prob - model.prior().log_prob(z)

    def compute_shares(key: Key) -> Array:
        z = q.sample(key)
        values = model.value_log_likelihoods(x, z)
        if parts.likelihood.support != "mixed":
            return values
        # Masses and densities in several units are comparable only relative to a typical value's.
        typical = model.value_log_likelihoods(model.sample(jax.random.fold_in(key, 1), z), z)
        return jnp.where(jnp.isnan(x), 0, values - typical)

    def average(function: Any, stream: int) -> Array:
        return jax.lax.map(function, jax.random.split(get_key(stream), _DRAW_COUNT)).mean(axis=0)

    bounds = inference.importance_bounds(get_key(_BOUNDS), log_joint, q, samples, chunk)
    diagnostics = {
        f"diagnostic_{name}" if _RESERVED.fullmatch(name) else name: value
        for name, value in model.diagnostics(x, get_key(_DIAGNOSTICS)).items()
    }
    gaussian = match_moments(q, get_key(_MOMENTS)) if moments else None
    iwae, gaussian = _solve_if_incomplete(model, x, bounds.iwae, gaussian)
    return ExampleScores(
        bounds.elbo,
        iwae,
        diagnostics,
        gaussian,
        average(compute_shares, _SHARES) if shares else None,
        average(compute_log_ratio, _KL) if kl else None,
    )


def compute_moments(model: Model, x: Array, key: Key, refine: int) -> Gaussian:
    """The `moments` of `compute_scores`, without its cost in decoder passes."""
    q = _get_posterior(model, x, key, refine)
    moments = match_moments(q, jax.random.fold_in(key, _MOMENTS))
    return _solve_if_incomplete(model, x, 0.0, moments)[1]


def fit_posterior(
    model: Model, x: Array, key: Key, samples: int, refine: int, steps: int
) -> FittedScores:
    """Fits the best posterior for this example, and scores it on the noise of `compute_scores`."""
    q, log_joint = _get_posterior(model, x, key, refine), functools.partial(model.log_joint, x)
    get_key = functools.partial(jax.random.fold_in, key)
    warm_start_key, fit_key = jax.random.split(get_key(_FIT))
    if isinstance(q, Gaussian):
        q = inference.refine(warm_start_key, log_joint, q, _WARM_START_STEPS)
    fit = inference.best_fit(fit_key, log_joint, q, steps)
    final, halfway = (
        inference.importance_bounds(get_key(_BOUNDS), log_joint, each, samples, DRAWS_PER_STEP).elbo
        for each in (fit.final, fit.halfway)
    )
    moments = match_moments(fit.final, get_key(_MOMENTS))
    return FittedScores(final, halfway, moments, model.code(x, get_key(_CODE)))


def run_ais(model: Model, x: Array, key: Key, start: Gaussian, annealing: Annealing) -> Annealed:
    """The AIS bound from `start`, and the acceptance rate of its moves."""
    log_joint = functools.partial(model.log_joint, x)
    return inference.ais(jax.random.fold_in(key, _ANNEAL), log_joint, start, annealing)


def run_bdmc(model: Model, index: Array, refine: int, annealing: Annealing) -> Bracket:
    """BDMC on the simulated example of this `index`."""
    key = jax.random.fold_in(jax.random.key(0), index)
    simulation_key, anneal_key = jax.random.split(jax.random.fold_in(key, _ANNEAL))
    z, x = model.simulate(simulation_key)
    start = compute_moments(model, x, key, refine)
    return inference.bdmc(anneal_key, functools.partial(model.log_joint, x), start, z, annealing)


def _solve_if_incomplete(model: Model, x: Array, bound: Any, moments: Gaussian | None) -> Any:
    """The `bound` and `moments`, or for an incomplete row a linear model's exact values.

    An encoder with a diagonal covariance cannot follow a posterior that changes with the mask.
    """
    parts = model.method.parts
    if not parts.is_factor_analysis:
        return bound, moments
    posterior, evidence = solve_gaussian(functools.partial(model.log_joint, x), parts.latent_dim)
    exact = evidence, moments and Gaussian(posterior.mean, jnp.sum(posterior.cholesky**2, axis=-1))
    return optax.tree.where(jnp.isnan(x).any(), exact, (bound, moments))


def _get_posterior(model: Model, x: Array, key: Key, refine: int) -> Posterior:
    encoded = model.posterior(x, jax.random.fold_in(key, _POSTERIOR))
    if not refine:
        return encoded
    if not isinstance(encoded, Gaussian):
        raise InputError(
            f"`refine` needs a Gaussian posterior, not this method's {type(encoded).__name__}. "
            "Leave it out, or evaluate with `gaps=True` to fit each example."
        )
    log_joint = functools.partial(model.log_joint, x)
    return inference.refine(jax.random.fold_in(key, _REFINE), log_joint, encoded, refine)
