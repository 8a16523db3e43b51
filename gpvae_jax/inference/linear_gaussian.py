"""The exact posterior and evidence of a log joint that is quadratic in the code."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gpvae_jax.distributions import FullRankGaussian
from gpvae_jax.inference.importance import LogJoint


def solve_gaussian(
    log_joint: LogJoint, latent_dim: int
) -> tuple[FullRankGaussian, Float[Array, ""]]:
    """Takes one Newton step from zero, which is exact if p(x, z) is Gaussian in z.

    Args:
        log_joint: maps z of shape `(latent_dim,)` to the scalar log p(x, z).
        latent_dim: the length of the code.

    Returns:
        p(z | x) and log p(x).
    """
    origin = jnp.zeros(latent_dim)
    covariance = jnp.linalg.inv(-jax.hessian(log_joint)(origin))
    mean = covariance @ jax.grad(log_joint)(origin)
    posterior = FullRankGaussian(mean, jnp.linalg.cholesky(covariance))
    return posterior, log_joint(mean) - posterior.log_prob(mean)
