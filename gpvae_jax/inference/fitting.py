"""Fits a posterior of any family to one example, by stochastic gradient ascent on its ELBO."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from gpvae_jax.distributions import Posterior
from gpvae_jax.distributions.shapes import check_shapes
from gpvae_jax.inference.importance import LogJoint, evaluate_log_joint
from gpvae_jax.keys import Key

DRAWS_PER_STEP = 4
_LEARNING_RATE = 0.08
_VALIDATION_DRAWS = 64


class BestFit(NamedTuple):
    """The result of `best_fit`.

    Attributes:
        final: the best posterior found.
        halfway: the best posterior after half as many steps.
    """

    final: Any
    halfway: Any


def best_fit(key: Key, log_joint: LogJoint, start: Posterior, steps: int = 300) -> BestFit:
    """Finds q*, the best member of a posterior's family, in two rounds of Adam.

    The amortization gap is ELBO(q*) − ELBO(start), and the approximation gap log p(x) − ELBO(q*).
    Evaluate them with another key. The fit has converged if the second round added little.

    Args:
        key: a single key.
        log_joint: maps z of shape `(d,)` to the scalar log p(x, z).
        start: the initial posterior, for one example.
        steps: the number of steps in each round.

    Returns:
        The best posterior after each round.
    """

    def run_round(best: Posterior, key: Key) -> tuple[Posterior, Posterior]:
        fit_key, validation_key = jax.random.split(key)
        fitted = _maximize_elbo(fit_key, log_joint, best, steps)
        best = select_posterior(validation_key, log_joint, best, fitted, _VALIDATION_DRAWS)
        return best, best

    final, rounds = jax.lax.scan(run_round, start, jax.random.split(key))
    return BestFit(final, jax.tree.map(lambda leaf: leaf[0], rounds))


def select_posterior[Family: Posterior](
    key: Key, log_joint: LogJoint, old: Family, new: Family, draws: int, margin: float = 0.0
) -> Family:
    """Selects the posterior with the higher ELBO, estimated with common random numbers.

    Args:
        key: a single key.
        log_joint: maps z of shape `(d,)` to the scalar log p(x, z).
        old: the current posterior, for one example.
        new: a candidate of the same family and shapes.
        draws: the number of samples in each estimate.
        margin: the number of standard errors by which `new` must be better.

    Returns:
        `new` if it is better by that margin, or else `old`.
    """
    pair = jax.tree.map(lambda *leaves: jnp.stack(leaves), old, new)
    before, after = jax.lax.map(lambda q: _sample_elbos(key, log_joint, q, draws, 1), pair)
    gain = after - before
    return optax.tree.where(gain.mean() > margin * gain.std(ddof=1) / draws**0.5, new, old)


def _sample_elbos(
    key: Key, log_joint: LogJoint, posterior: Posterior, draws: int, chunk: int | None = None
) -> Float[Array, "draws"]:
    """Independent, differentiable estimates of the ELBO, `chunk` of them at a time."""

    def estimate_elbo(key: Key) -> Array:
        z, log_prob, weight = posterior.weighted_draws(key)
        check_shapes((), **{"posterior.log_prob(z)": log_prob[0]})
        return jnp.sum(weight * (jax.vmap(partial(evaluate_log_joint, log_joint))(z) - log_prob))

    return jax.lax.map(estimate_elbo, jax.random.split(key, draws), batch_size=chunk or draws)


def _maximize_elbo(key: Key, log_joint: LogJoint, start: Posterior, steps: int) -> Posterior:
    """Runs Adam, and averages the second half of its iterates to reduce their noise."""
    optimizer = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, steps, alpha=0.1), b2=0.99)

    def compute_loss(parameters: Any, key: Key) -> Array:
        posterior = start.with_free_parameters(parameters)
        return -_sample_elbos(key, log_joint, posterior, DRAWS_PER_STEP).mean()

    def update(step: Array, carry: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        parameters, state, mean = carry
        gradient = jax.grad(compute_loss)(parameters, jax.random.fold_in(key, step))
        gradient = jax.tree.map(lambda leaf: jnp.where(jnp.isfinite(leaf), leaf, 0), gradient)
        updates, state = optimizer.update(gradient, state)
        parameters = optax.apply_updates(parameters, updates)
        weight = 1 / jnp.maximum(step + 1 - steps // 2, 1)
        return parameters, state, optax.incremental_update(parameters, mean, weight)

    initial = start.free_parameters()
    *_, mean = jax.lax.fori_loop(0, steps, update, (initial, optimizer.init(initial), initial))
    return start.with_free_parameters(mean)
