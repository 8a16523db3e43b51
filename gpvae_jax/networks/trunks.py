"""Trunks: an encoder without its last layer. Each maps a batch of examples to features."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gpvae_jax.devices.micro_batches import get_image_slice_size, scan_slices
from gpvae_jax.networks.activations import rectify
from gpvae_jax.networks.layers import Downsample, dense, flatten

_LEAK = 0.01
_LOG_WEIGHT_SCALE = 5.0  # A log must move faster than a weight does under Adam.


class ConvTrunk(nn.Module):
    """Kim's encoder: 4×4 convolutions of stride 2 and a dense layer, with leaky ReLUs.

    Attributes:
        channels: the output channels of each convolution.
        hidden: the width of the dense layer.
    """

    channels: tuple[int, ...] = (32, 32, 64)
    hidden: int = 256

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n hidden"]:
        """Computes the features. On a CPU, a large batch of known size is processed in slices.

        Args:
            x: images of shape `(n, h, w, c)`.

        Returns:
            Features of shape `(n, hidden)`.
        """
        size = get_image_slice_size(x.shape[1:])
        is_static = not jax.export.is_symbolic_dim(x.shape[0])
        if size and is_static and x.shape[0] > 2 * size and self._can_slice():
            # The largest power of two, which most batch sizes are a multiple of.
            return _apply_in_slices(self.clone(), self.variables, x, 2 ** (size.bit_length() - 1))
        for channels in self.channels:
            x = rectify(Downsample(channels)(x), _LEAK)
        return rectify(dense(self.hidden)(flatten(x)), _LEAK)

    @nn.nowrap
    def _can_slice(self) -> bool:
        """A slice reapplies the module, which would repeat a subclass's code and record nothing."""
        is_recording = self.is_initializing() or self.is_mutable_collection("intermediates")
        return type(self) is ConvTrunk and not is_recording


class MLPTrunk(nn.Module):
    """Dense layers with SiLU activations.

    Attributes:
        hidden: the width of each layer.
        shortcut: whether to append the flattened input to the features.
    """

    hidden: tuple[int, ...] = (256, 256)
    shortcut: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "n *shape"]) -> Float[Array, "n features"]:
        """Computes the features.

        Args:
            x: examples of shape `(n, *shape)`.

        Returns:
            Features of shape `(n, features)`.
        """
        features = flatten(x)
        for width in self.hidden:
            features = nn.silu(dense(width)(features))
        return jnp.concatenate([features, flatten(x)], axis=-1) if self.shortcut else features


class LinearTrunk(nn.Module):
    """The flattened input, so that a head on top of it is affine."""

    def __call__(self, x: Float[Array, "n *shape"]) -> Float[Array, "n values"]:
        """Flattens each example.

        Args:
            x: examples of shape `(n, *shape)`.

        Returns:
            Features of shape `(n, values)`.
        """
        return flatten(x)


class FactorTrunk(nn.Module):
    """The posterior of a factor analysis with learned loadings, for rows with missing values.

    A linear model's posterior mean is affine in these features, whichever values are missing.

    Attributes:
        latent_dim: the number of factors.
    """

    latent_dim: int

    @nn.compact
    def __call__(self, x: Float[Array, "n values"]) -> Float[Array, "n features"]:
        """Computes the features.

        Args:
            x: for each row its values, and then a 1 for each value that is missing.

        Returns:
            The factors' means and the logs of their precisions, of shape `(n, 2 · latent_dim)`.
        """
        values, is_missing = jnp.split(x, 2, axis=-1)
        shape = values.shape[-1], self.latent_dim
        loadings = self.param("loadings", nn.initializers.normal(shape[0] ** -0.5), shape)
        log_weights = self.param("log_weights", nn.initializers.zeros, (1, shape[0]))
        weights = (1 - is_missing) * jnp.exp(_LOG_WEIGHT_SCALE * log_weights)
        precision = (
            jnp.einsum("nv,vi,vj->nij", weights, loadings, loadings) + jnp.eye(shape[1])[None]
        )
        mean = jnp.linalg.solve(precision, ((weights * values) @ loadings)[..., None])[..., 0]
        return jnp.concatenate([mean, jnp.log(jnp.diagonal(precision, 0, 1, 2))], axis=-1)


class ResidualTrunk(nn.Module):
    """Residual blocks of two dense layers with a SiLU. The features also include the input.

    Attributes:
        width: the number of hidden units.
        blocks: the number of residual blocks.
    """

    width: int = 128
    blocks: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "n values"]) -> Float[Array, "n features"]:
        """Computes the features.

        Args:
            x: examples of shape `(n, values)`.

        Returns:
            Features of shape `(n, width + values)`.
        """
        hidden = dense(self.width)(x)
        for _ in range(self.blocks):
            inner = nn.silu(dense(self.width)(nn.RMSNorm(use_scale=False)(hidden)))
            hidden += dense(self.width, 0.1)(inner)
        return jnp.concatenate([nn.silu(hidden), x], axis=-1)


@functools.partial(jax.jit, static_argnames=("network", "slice_size"))
def _apply_in_slices(network: nn.Module, variables: Any, batch: Array, slice_size: int) -> Array:
    def apply_network(carry: None, examples: Array, mask: Array) -> tuple[None, Any]:
        return carry, network.apply(variables, examples)

    return scan_slices(apply_network, None, batch, slice_size)[1]
