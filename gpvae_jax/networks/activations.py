"""A ReLU whose gradient needs only its output, which the next layer stores anyway."""

import functools

import jax
import jax.numpy as jnp
from jax import Array


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def rectify(x: Array, leak: float = 0.0) -> Array:
    """Computes max(x, leak · x).

    Args:
        x: an array of any shape.
        leak: the slope below zero, in [0, 1).

    Returns:
        The activations, in the shape of `x`.
    """
    # Without the barrier, XLA would store x too and recompute the output for the gradient.
    return jax.lax.optimization_barrier(jnp.maximum(x, leak * x if leak else 0))


@rectify.defjvp
def _rectify_jvp(leak: float, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    output, (tangent,) = rectify(*primals, leak), tangents
    return output, jnp.where(output > 0, tangent, leak * tangent if leak else 0)
