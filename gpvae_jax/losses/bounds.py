"""Lower bounds on log p(x), and the Gaussian KL that they use."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gpvae_jax.distributions.shapes import check_shapes


class ElboTerms(NamedTuple):
    """The arguments of `elbo`, kept separate so that each can be weighted or penalized.

    Attributes:
        log_likelihood: log p(x | z) at a sample of z, of shape `(*batch,)`.
        kl: the KL to the prior for each dimension, of shape `(*batch, d)`.
        weight_kl: the KL of the weights divided by the size of the training set, a scalar.
    """

    log_likelihood: Float[Array, "*batch"]
    kl: Float[Array, "*batch d"]
    weight_kl: Float[Array, ""] | float = 0.0


def gaussian_kl(
    mean: Float[Array, "*batch d"], variance: Float[Array, "*batch d"]
) -> Float[Array, "*batch d"]:
    """Computes KL(N(mean, variance) ‖ N(0, 1)) = ½ (variance + mean² − 1 − log variance).

    Args:
        mean: the means, of shape `(*batch, d)`.
        variance: the variances, of shape `(*batch, d)`.

    Returns:
        The KL for each dimension, of shape `(*batch, d)`.

    >>> gaussian_kl(jnp.array([0.0, 2.0]), jnp.ones(2)).tolist()
    [0.0, 2.0]
    """
    check_shapes(mean=mean, variance=variance)
    return 0.5 * (variance + mean**2 - 1 - jnp.log(variance))


def elbo(
    log_likelihood: Float[Array, "*batch"],
    kl: Float[Array, "*batch d"] | Float[Array, "*batch"],
    weight_kl: Float[Array, ""] | float = 0.0,
) -> Float[Array, "*batch"]:
    """Computes log_likelihood − Σ kl − weight_kl for each example.

    Args:
        log_likelihood: log p(x | z), already summed over the values of x, of shape `(*batch,)`.
        kl: the KL for each dimension, of shape `(*batch, d)`, or for each example, of shape
            `(*batch,)`. The number of axes decides which it is, never their sizes.
        weight_kl: a scalar. For a GP encoder, pass `weight_kl(weights) / n`, where n is the size
            of the training set and not of the batch.

    Returns:
        The ELBO, of shape `(*batch,)`.

    >>> float(elbo(jnp.array(-3.0), jnp.array([0.5, 1.0])))
    -4.5
    """
    check_shapes((), weight_kl=weight_kl)
    if jnp.ndim(kl) > jnp.ndim(log_likelihood):
        check_shapes((*jnp.shape(log_likelihood), "d"), kl=kl)
        kl = kl.sum(axis=-1)
    check_shapes(log_likelihood=log_likelihood, kl=kl)
    return log_likelihood - kl - weight_kl


def importance_weighted_bound(
    log_joint: Float[Array, "*batch samples"], log_posterior: Float[Array, "*batch samples"]
) -> Float[Array, "*batch"]:
    """Computes log (1/K) Σ_k p(x, z_k) / q(z_k | x), over K samples from q.

    Args:
        log_joint: log p(x, z_k), of shape `(*batch, K)`.
        log_posterior: log q(z_k | x), of shape `(*batch, K)`.

    Returns:
        The bound, of shape `(*batch,)`.

    >>> float(importance_weighted_bound(jnp.full(4, -3.0), jnp.full(4, -1.0)))
    -2.0
    """
    check_shapes(log_joint=log_joint, log_posterior=log_posterior)
    return jax.nn.logmeanexp(log_joint - log_posterior, axis=-1)
