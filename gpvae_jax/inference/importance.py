"""The ELBO and the importance-weighted bound of any proposal, for one example."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gpvae_jax.distributions import Posterior
from gpvae_jax.distributions.shapes import check_shapes
from gpvae_jax.keys import Key, example_keys

LogJoint = Callable[[Float[Array, "d"]], Float[Array, ""]]


class Bounds(NamedTuple):
    """Two lower bounds on log p(x) in expectation, from the same samples.

    Attributes:
        elbo: the mean of the log weights, a scalar.
        iwae: their log-mean-exp, a scalar that is at least `elbo`.
    """

    elbo: Float[Array, ""]
    iwae: Float[Array, ""]


def importance_bounds(
    key: Key, log_joint: LogJoint, posterior: Posterior, samples: int = 100, chunk: int = 1
) -> Bounds:
    """Computes the mean and the log-mean-exp of the log weights log p(x, z) − log q(z).

    Args:
        key: a single key.
        log_joint: maps z of shape `(d,)` to the scalar log p(x, z).
        posterior: the proposal q, for one example.
        samples: the exact number of log weights. Memory does not grow with it.
        chunk: the number of samples that are evaluated at once. Memory grows with it, and the
            samples do not depend on it.

    Returns:
        The two bounds.

    >>> from gpvae_jax.distributions import Gaussian
    >>> exact = Gaussian.standard(2)
    >>> bounds = importance_bounds(jax.random.key(0), lambda z: exact.log_prob(z) - 3, exact)
    >>> round(float(bounds.iwae), 4)
    -3.0
    """
    if min(samples, chunk) < 1:
        raise ValueError(f"samples is {samples} and chunk is {chunk}; each must be at least 1.")
    chunk_count = math.ceil(samples / chunk)
    chunk = math.ceil(samples / chunk_count)

    def sample_log_weight(key: Key) -> Array:
        z, log_prob = posterior.sample_and_log_prob(key)
        check_shapes((), **{"posterior.log_prob(z)": log_prob})
        return evaluate_log_joint(log_joint, z) - log_prob

    def add_chunk(chunk_index: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        mean, maximum, total = carry
        index = chunk_index * chunk + jnp.arange(chunk)
        log_weights, mask = jax.vmap(sample_log_weight)(example_keys(key, index)), index < samples
        # A running mean and a sum relative to the maximum keep their precision for any count.
        count = jnp.minimum(index[-1] + 1, samples)
        mean += jnp.sum(log_weights - jnp.where(jnp.isinf(mean), 0, mean), where=mask) / count
        new_maximum = jnp.max(log_weights, where=mask, initial=-jnp.inf).clip(min=maximum)
        chunk_total = jnp.sum(jnp.exp(log_weights - new_maximum), where=mask)
        return mean, new_maximum, total * jnp.exp(maximum - new_maximum) + chunk_total

    initial = jnp.zeros(()), jnp.asarray(jnp.finfo(jnp.zeros(()).dtype).min), jnp.zeros(())
    mean, maximum, total = jax.lax.fori_loop(0, chunk_count, add_chunk, initial)
    return Bounds(mean, maximum + jnp.log(total / samples))


def evaluate_log_joint(log_joint: LogJoint, z: Array) -> Float[Array, ""]:
    """Calls a user's log joint, and checks that the result is a scalar.

    Args:
        log_joint: maps z to log p(x, z).
        z: a code of shape `(d,)`.

    Returns:
        log p(x, z), a scalar.
    """
    value = log_joint(z)
    check_shapes((), **{"log_joint(z)": value})
    return value
