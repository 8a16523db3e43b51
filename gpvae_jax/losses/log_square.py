"""E log s² for a Gaussian s: the entropy term of the GP encoder's objective."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from gpvae_jax.distributions.shapes import check_shapes
from gpvae_jax.keys import Key, draw

# The quadrature's gradient cancels as variance / mean² falls, and the series diverges as it
# rises. At this ratio both are accurate to 1e-9 in float64.
_MAX_SERIES_RATIO = 1 / 50
_SERIES_COEFFICIENTS = [math.prod(range(1, 2 * k, 2)) / k for k in range(12, 0, -1)]
# The integrand is even, so the positive half of a Gauss-Legendre rule is enough.
_NODES, _WEIGHTS = (values[16:] for values in np.polynomial.legendre.leggauss(32))


def expected_log_square(
    mean: Float[ArrayLike, "*shape"], variance: Float[ArrayLike, "*shape"]
) -> Float[Array, "*shape"]:
    """Computes E log s² for s ~ N(mean, variance), exactly and with derivatives of every order.

    With u² = mean² / (2 variance) and Dawson's function F,

        E log s² = log(variance / 2) − γ + 4 ∫₀ᵘ F
        4 ∫₀ᵘ F  = 2 ∫₀¹ (1 − exp(−u² (1 − y²))) / (1 − y²) dy.

    Where ρ = variance / mean² is small it is log mean² − Σ_k (2k − 1)!! ρᵏ / k, which also holds
    at zero variance.

    Args:
        mean: the means of s, of any shape.
        variance: the variances of s, in the shape of `mean`.

    Returns:
        The expectations, in the shape of `mean`.

    >>> round(float(expected_log_square(1.0, 1.0)), 4)
    -0.417
    """
    dtype = jnp.result_type(mean, variance, float)
    mean, variance = jnp.asarray(mean, dtype), jnp.asarray(variance, dtype)
    check_shapes(mean=mean, variance=variance)
    use_series = (variance >= 0) & (variance < _MAX_SERIES_RATIO * mean**2)
    # Each branch gets finite inputs where it is unused, so that no NaN reaches the gradient.
    series = _sum_series(jnp.where(use_series, mean, 1), jnp.where(use_series, variance, 0))
    integral = _integrate(jnp.where(use_series, 0, mean), jnp.where(use_series, 1, variance))
    return jnp.where(use_series, series, integral)


def sampled_log_square(
    key: Key, mean: Float[Array, "*shape"], variance: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """Computes log (mean + √variance · ε)², the paper's estimate of `expected_log_square`.

    Its gradient has infinite variance.

    Args:
        key: a single key, or keys whose shape is a prefix of the shape of `mean`.
        mean: the means of s, of any shape.
        variance: the variances of s, in the shape of `mean`.

    Returns:
        One-sample estimates, in the shape of `mean`.
    """
    check_shapes(mean=mean, variance=variance)
    # The square root's derivative is infinite at zero.
    std = jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance)))
    return 2 * jnp.log(jnp.abs(mean + std * draw(jax.random.normal, key, jnp.shape(mean))))


def _sum_series(mean: Array, variance: Array) -> Array:
    ratio = variance / mean / mean
    correction = jnp.zeros_like(ratio)
    for coefficient in _SERIES_COEFFICIENTS:
        correction = (correction + coefficient) * ratio
    return 2 * jnp.log(jnp.abs(mean)) - correction


def _integrate(mean: Array, variance: Array) -> Array:
    u_squared = 0.5 * (mean * jax.lax.rsqrt(jnp.where(variance == 0, 1, variance))) ** 2
    decay = (1 - _NODES**2).astype(mean.dtype)
    weights = (_WEIGHTS / decay).astype(mean.dtype)
    terms = -jnp.expm1(-u_squared[..., None] * jax.lax.broadcast_to_rank(decay, mean.ndim + 1))
    # A sum rather than a matrix product, which accelerators would round to 16 bits.
    integral = jnp.sum(terms * jnp.broadcast_to(weights, terms.shape), axis=-1)
    return jnp.log(variance / 2) - float(np.euler_gamma) + 2 * integral
