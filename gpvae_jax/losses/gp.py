"""The GP encoder's moments and averaged KL (Kim, 2022, equations 12, 14 and 15).

The encoder is q(z | x, W, U) = N(b + W ψm, diag(c + U ψs)²), with Gaussian W and U.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from gpvae_jax.distributions import Gaussian
from gpvae_jax.distributions.shapes import check_shapes
from gpvae_jax.keys import Key
from gpvae_jax.losses.bounds import gaussian_kl
from gpvae_jax.losses.gp_weights import GPWeights
from gpvae_jax.losses.log_square import expected_log_square, sampled_log_square


class GPMoments(NamedTuple):
    """The mean and variance, over W and U, of the encoder's mean and standard deviation.

    Attributes:
        mean: m = b + μᵀψm, of shape `(*batch, d)`.
        mean_variance: r² = ψmᵀ Σ ψm, of shape `(*batch, d)`. Its sum is the encoder's uncertainty
            about its mean.
        scale: a = c + ηᵀψs, of shape `(*batch, d)`.
        scale_variance: t² = ψsᵀ Γ ψs, of shape `(*batch, d)`. Its sum is the encoder's
            uncertainty about its scale.
    """

    mean: Float[Array, "*batch d"]
    mean_variance: Float[Array, "*batch d"]
    scale: Float[Array, "*batch d"]
    scale_variance: Float[Array, "*batch d"]

    @property
    def marginal(self) -> Gaussian:
        """q(z | x) ≈ N(m, a² + t² + r²), which matches the moments of z."""
        check_shapes(**self._asdict())
        return Gaussian(self.mean, self.scale**2 + self.scale_variance + self.mean_variance)


def gp_moments(
    weights: GPWeights,
    mean: Float[Array, "*batch d"],
    std: Float[Array, "*batch d"],
    mean_features: Float[Array, "*batch p"],
    scale_features: Float[Array, "*batch p"],
) -> GPMoments:
    """Adds the Gaussian-process corrections to a base encoder's mean and standard deviation.

    Args:
        weights: Λ, the posterior over W and U, for `d` dimensions and `p` features.
        mean: b, the base encoder's mean, of shape `(*batch, d)`.
        std: c, the base encoder's standard deviation, of shape `(*batch, d)`.
        mean_features: ψm, the features that W multiplies, of shape `(*batch, p)`.
        scale_features: ψs, the features that U multiplies, of shape `(*batch, p)`.

    Returns:
        The moments, each of shape `(*batch, d)`.

    >>> import jax
    >>> weights = GPWeights.init(jax.random.key(0), d=1, p=3, variance=1.0)
    >>> moments = gp_moments(weights, jnp.zeros(1), jnp.ones(1), jnp.ones(3), jnp.ones(3))
    >>> moments.marginal.variance.tolist()
    [7.0]
    """
    location, scale, batch_shape = weights.location, weights.scale, mean.shape[:-1]
    check_shapes((*batch_shape, location.mean.shape[0]), mean=mean, std=std)
    check_shapes((*batch_shape, location.mean.shape[1]), mean_features=mean_features)
    check_shapes((*batch_shape, scale.mean.shape[1]), scale_features=scale_features)
    return GPMoments(
        mean=mean + mean_features @ location.mean.T,
        mean_variance=location.covariance.quadratic_form(mean_features),
        scale=std + scale_features @ scale.mean.T,
        scale_variance=scale.covariance.quadratic_form(scale_features),
    )


def averaged_kl(moments: GPMoments, key: Key | None = None) -> Float[Array, "*batch d"]:
    """Computes E_{W,U} KL(q(z | x, W, U) ‖ N(0, I)) = ½ (v + m² − 1 − E log s²).

    Args:
        moments: the encoder's moments, each of shape `(*batch, d)`.
        key: None for the exact E log s². Given a single key, or keys of shape `(*batch,)`, that
            term is sampled, as in the paper.

    Returns:
        The KL for each dimension, of shape `(*batch, d)`.
    """
    marginal = moments.marginal
    return gaussian_kl(marginal.mean, marginal.variance) + kl_excess(moments, key)


def kl_excess(moments: GPMoments, key: Key | None = None) -> Float[Array, "*batch d"]:
    """Computes ½ (log v − E log s²), the averaged KL minus the KL of the marginal encoder.

    Add it to KL(marginal ‖ prior) to train with a prior other than N(0, I).

    Args:
        moments: the encoder's moments, each of shape `(*batch, d)`.
        key: as for `averaged_kl`.

    Returns:
        The excess for each dimension, of shape `(*batch, d)`.
    """
    if key is None:
        log_square = expected_log_square(moments.scale, moments.scale_variance)
    else:
        log_square = sampled_log_square(key, moments.scale, moments.scale_variance)
    return 0.5 * (jnp.log(moments.marginal.variance) - log_square)
