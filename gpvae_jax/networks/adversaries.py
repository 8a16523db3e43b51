"""Adversaries T(x, z). The code may have more leading axes than the flattened example."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from gpvae_jax.networks.layers import ResidualNetwork, dense

# An adversary's initial output is near zero, which classifies at chance.
_OUTPUT_GAIN = 0.1


class ResidualAdversary(nn.Module):
    """A residual network of the example and the code together.

    Attributes:
        width: the number of hidden units.
        blocks: the number of residual blocks.
    """

    width: int = 256
    blocks: int = 2

    @nn.compact
    def __call__(self, x: Float[Array, "*batch values"], z: Float[Array, "... d"]) -> Array:
        """Computes T(x, z).

        Args:
            x: flattened examples, of shape `(*batch, values)`.
            z: codes of shape `(*draws, *batch, d)`.

        Returns:
            An array of shape `(*draws, *batch)`.
        """
        context = jnp.broadcast_to(dense(self.width)(x), (*z.shape[:-1], self.width))
        network = ResidualNetwork(1, self.width, self.blocks, _OUTPUT_GAIN)
        return network(z, context=context)[..., 0]


class InnerProductAdversary(nn.Module):
    """⟨f(x), g(z)⟩ + t₁(x) + t₂(z). The example's network runs once for all its codes.

    Attributes:
        width: the number of hidden units, and the length of f(x) and g(z).
        blocks: the number of residual blocks in each network.
    """

    width: int = 256
    blocks: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "*batch values"], z: Float[Array, "... d"]) -> Array:
        """Computes T(x, z).

        Args:
            x: flattened examples, of shape `(*batch, values)`.
            z: codes of shape `(*draws, *batch, d)`.

        Returns:
            An array of shape `(*draws, *batch)`.
        """
        z_output = ResidualNetwork(self.width + 1, self.width, self.blocks)(z)
        x_output = ResidualNetwork(self.width + 1, self.width, self.blocks, _OUTPUT_GAIN)(x)
        x_output = jnp.broadcast_to(x_output, z_output.shape)
        product = jnp.sum(x_output[..., 1:] * z_output[..., 1:], axis=-1)
        return product / math.sqrt(self.width) + x_output[..., 0] + _OUTPUT_GAIN * z_output[..., 0]


class LatentAdversary(nn.Module):
    """T(z) alone, which compares only the aggregate posterior with the contrast.

    Attributes:
        width: the number of hidden units.
        blocks: the number of residual blocks.
    """

    width: int = 256
    blocks: int = 2

    @nn.compact
    def __call__(self, x: Float[Array, "*batch values"] | None, z: Float[Array, "... d"]) -> Array:
        """Computes T(z).

        Args:
            x: ignored.
            z: codes of shape `(..., d)`.

        Returns:
            An array of shape `(...)`.
        """
        return ResidualNetwork(1, self.width, self.blocks, _OUTPUT_GAIN)(z)[..., 0]
