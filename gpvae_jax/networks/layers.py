"""Dense and convolutional layers, and stacks of them."""

import math
from collections.abc import Callable

import flax.linen as nn
from jaxtyping import Array, Float, Shaped

from gpvae_jax.networks.conv import convolve, convolve_transposed


def dense(features: int, gain: float = 1.0, name: str | None = None) -> nn.Dense:
    """Builds a dense layer with uniform initial weights.

    Args:
        features: the number of outputs.
        gain: the initial ratio of the output's standard deviation to the input's.
        name: the module's name, or None for Flax's automatic name.

    Returns:
        The layer.
    """
    # Uniform draws compile several times faster than Flax's truncated normal ones.
    kernel_init = nn.initializers.variance_scaling(gain**2, "fan_in", "uniform")
    return nn.Dense(features, kernel_init=kernel_init, name=name)


def flatten(batch: Shaped[Array, "n *shape"]) -> Shaped[Array, "n values"]:
    """Flattens each example of a batch.

    Args:
        batch: an array of shape `(n, *shape)`.

    Returns:
        An array of shape `(n, values)`.
    """
    return batch.reshape(batch.shape[0], -1)


def apply_with_one_batch_axis(
    network: Callable[[Array], Array], x: Array, example_rank: int
) -> Array:
    """Calls a network that needs exactly one batch axis on an input with any number, or none.

    Args:
        network: maps an array of shape `(n, *example)` to one of shape `(n, *output)`.
        x: an array of shape `(*batch, *example)`.
        example_rank: the number of axes in `example`.

    Returns:
        An array of shape `(*batch, *output)`.
    """
    batch_shape = x.shape[: x.ndim - example_rank]
    output = network(x.reshape(math.prod(batch_shape), *x.shape[len(batch_shape) :]))
    return output.reshape(*batch_shape, *output.shape[1:])


class Downsample(nn.Module):
    """A 4×4 convolution of stride 2, which halves the height and width.

    Attributes:
        features: the number of output channels.
    """

    features: int

    @nn.compact
    def __call__(self, images: Float[Array, "n h w c"]) -> Float[Array, "n new_h new_w features"]:
        """Applies the convolution.

        Args:
            images: an array of shape `(n, h, w, c)`.

        Returns:
            An array of shape `(n, (h + 1) // 2, (w + 1) // 2, features)`.
        """
        kernel_init = nn.initializers.variance_scaling(1, "fan_in", "uniform")
        kernel = self.param("kernel", kernel_init, (4, 4, images.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return convolve(images, kernel) + bias[None, None, None]


class Upsample(nn.Module):
    """The transposed convolution that reverses the change of size of `Downsample`.

    Attributes:
        features: the number of output channels.
        size: the height and width of the output. The input has half of each, rounded up.
        gain: the initial ratio of the output's standard deviation to the input's.
    """

    features: int
    size: tuple[int, int]
    gain: float = 1.0

    @nn.compact
    def __call__(self, images: Float[Array, "n h w c"]) -> Float[Array, "n new_h new_w features"]:
        """Applies the transposed convolution.

        Args:
            images: an array of shape `(n, h, w, c)`.

        Returns:
            An array of shape `(n, *size, features)`.
        """
        # An output pixel depends on only a quarter of the kernel's taps.
        kernel_init = nn.initializers.variance_scaling(4 * self.gain**2, "fan_out", "uniform")
        kernel = self.param("kernel", kernel_init, (4, 4, self.features, images.shape[-1]))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return convolve_transposed(images, kernel, self.size) + bias[None, None, None]


class ResidualNetwork(nn.Module):
    """A projection, two-layer SiLU blocks that start near the identity, and a linear output.

    Attributes:
        outputs: the number of outputs.
        width: the number of hidden units.
        blocks: the number of residual blocks.
        gain: the `gain` of the output layer.
    """

    outputs: int
    width: int
    blocks: int
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: Array, context: Array | float = 0.0) -> Array:
        """Applies the network.

        Args:
            x: an array of shape `(*batch, inputs)`.
            context: added to the projection: a scalar or an array of shape `(*batch, width)`.

        Returns:
            An array of shape `(*batch, outputs)`.
        """
        hidden = dense(self.width)(x) + context
        for _ in range(self.blocks):
            inner = dense(self.width, math.sqrt(2))(nn.silu(hidden))
            hidden += dense(self.width, 0.3)(nn.silu(inner))
        return dense(self.outputs, self.gain)(nn.silu(hidden))
