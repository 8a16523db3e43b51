"""Encoders that can only be sampled: z = f(features, noise).

Each is a Gaussian plus `residual_scale` times a learned residual. An adversary that classifies
every sample correctly underestimates the KL, which rewards the sampler for collapsing further. A
small scale makes the residual change slowly enough for the adversary to track it.
"""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gpvae_jax.distributions import Gaussian
from gpvae_jax.keys import Key, draw
from gpvae_jax.networks.heads import GaussianHead
from gpvae_jax.networks.layers import dense


class Draw(NamedTuple):
    """The output of a sampler.

    Attributes:
        z: one code for each example, of shape `(*batch, d)`.
        moments: the sampler's estimated mean and variance, each of shape `(*batch, d)`.
    """

    z: Float[Array, "*batch d"]
    moments: Gaussian


class NoiseSampler(nn.Module):
    """A Gaussian sample plus a network of the features and the noise.

    Attributes:
        latent_dim: d, the latent dimension.
        residual_scale: the factor that multiplies the learned residual.
        width: the number of hidden units.
        moment_draws: the number of passes for each example that estimate its moments. Too few
            bias the Adaptive Contrast ELBO upward, by about d / moment_draws.
    """

    latent_dim: int
    residual_scale: float = 1.0
    width: int = 128
    moment_draws: int = 64

    @nn.compact
    def __call__(self, features: Float[Array, "*batch p"], keys: Key, moment_key: Key) -> Draw:
        """Samples one code for each example.

        Args:
            features: an array of shape `(*batch, p)`.
            keys: a single key, or keys of shape `(*batch,)`, for the codes.
            moment_key: a single key, for the samples that estimate the moments.

        Returns:
            The codes and their moments.
        """
        d = self.latent_dim
        base, context = GaussianHead(d)(features), dense(self.width)(features)
        input_layer, hidden_layer, output_layer = dense(self.width), dense(self.width), dense(d)

        def transform_noise(noise: Array) -> Array:
            hidden = input_layer(noise) + jnp.broadcast_to(context, (*noise.shape[:-1], self.width))
            residual = output_layer(nn.silu(hidden_layer(nn.silu(hidden))))
            return noise[..., :d] + self.residual_scale * residual

        shape = (*features.shape[:-1], 2 * d)
        sample = transform_noise(draw(jax.random.normal, keys, shape))
        # All examples share this noise, so no result depends on an index in the batch.
        shared = jax.random.normal(moment_key, (self.moment_draws, *[1] * len(shape[:-1]), 2 * d))
        samples = transform_noise(jnp.broadcast_to(shared, (self.moment_draws, *shape)))
        mean, variance = samples.mean(axis=0), samples.var(axis=0, ddof=1)
        moments = Gaussian(base.mean + base.std * mean, base.variance * variance)
        return Draw(base.mean + base.std * sample, moments)


class BasisSampler(nn.Module):
    """z = z₀(x) + Σ_i a_i(x) ⊙ v_i(ε_i), with independent ε_i and small networks v_i.

    Attributes:
        latent_dim: d, the latent dimension.
        residual_scale: the factor that multiplies the learned residual.
        bases: the number of networks v_i.
        width: the number of hidden units of each.
        moment_draws: the number of passes that estimate the moments. The v_i do not depend on x,
            so these passes serve a whole batch of any size.
    """

    latent_dim: int
    residual_scale: float = 1.0
    bases: int = 16
    width: int = 32
    moment_draws: int = 256

    @nn.compact
    def __call__(self, features: Float[Array, "*batch p"], keys: Key, moment_key: Key) -> Draw:
        """Samples one code for each example.

        Args:
            features: an array of shape `(*batch, p)`.
            keys: a single key, or keys of shape `(*batch,)`, for the codes.
            moment_key: a single key, for the samples that estimate the moments.

        Returns:
            The codes and their moments.
        """
        d, batch_shape = self.latent_dim, features.shape[:-1]
        base = GaussianHead(d)(features)
        logits = dense(self.bases * d, 0.1)(features).reshape(*batch_shape, self.bases, d)
        # The head sets the overall scale and the softmax divides it among the bases, so a_i is
        # positive and initially small, whatever the number of bases.
        coefficients = base.std[..., None, :] * jnp.exp(0.5 * nn.log_softmax(logits, axis=-2))
        networks = nn.vmap(
            _Basis,
            variable_axes={"params": 0},
            split_rngs={"params": True},
            in_axes=-2,
            out_axes=-2,
        )(self.width, self.residual_scale)
        sample = networks(draw(jax.random.normal, keys, coefficients.shape))
        half = jax.random.normal(moment_key, (self.moment_draws // 2, self.bases, d))
        samples = networks(jnp.concatenate([half, -half]))
        mean = jnp.broadcast_to(samples.mean(axis=0), sample.shape)
        variance = jnp.broadcast_to(samples.var(axis=0), sample.shape)
        moments = Gaussian(
            base.mean + jnp.sum(coefficients * mean, axis=-2),
            jnp.sum(coefficients**2 * variance, axis=-2),
        )
        return Draw(base.mean + jnp.sum(coefficients * sample, axis=-2), moments)


class _Basis(nn.Module):
    """The noise plus a small residual, so that a new sampler is nearly Gaussian."""

    width: int
    residual_scale: float

    @nn.compact
    def __call__(self, noise: Array) -> Array:
        residual = dense(noise.shape[-1], 0.1)(nn.silu(dense(self.width)(noise)))
        return noise + self.residual_scale * residual
