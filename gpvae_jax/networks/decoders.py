"""Decoders: each maps a batch of codes to the likelihood's inputs, in the given `shape`."""

import math

import flax.linen as nn
from jaxtyping import Array, Float

from gpvae_jax.networks.activations import rectify
from gpvae_jax.networks.conv import halve_size
from gpvae_jax.networks.layers import Upsample, dense
from gpvae_jax.networks.trunks import ResidualTrunk

# A last layer with small initial weights predicts the mean of the data, so the first steps need
# not cancel the noise of its initialization.
_OUTPUT_GAIN = 0.3
# Standardized pixels and logits span several units, which decayed weights are slow to reach.
# On MNIST's validation split this factor gains ten nats after five epochs.
_OUTPUT_SCALE = 3.0


class ConvDecoder(nn.Module):
    """The transpose of `ConvTrunk` with the same `channels` and `hidden`, with ReLUs.

    Attributes:
        shape: `(h, w, c)`, the shape of the output for one code.
        channels: the channels of each feature map, from the largest map to the smallest.
        hidden: the width of the first dense layer.
    """

    shape: tuple[int, ...]
    channels: tuple[int, ...] = (32, 32, 64)
    hidden: int = 256

    @nn.compact
    def __call__(self, z: Float[Array, "n d"]) -> Float[Array, "n h w c"]:
        """Decodes a batch.

        Args:
            z: codes of shape `(n, d)`.

        Returns:
            The likelihood's inputs, of shape `(n, *shape)`.
        """
        height, width, outputs = self.shape
        sizes = [(height, width)]
        for _ in self.channels:
            sizes.append((halve_size(sizes[-1][0]), halve_size(sizes[-1][1])))
        smallest = (*sizes.pop(), self.channels[-1])
        x = rectify(dense(self.hidden)(z))
        x = rectify(dense(math.prod(smallest))(x)).reshape(z.shape[0], *smallest)
        for channels in reversed(self.channels[:-1]):
            x = rectify(Upsample(channels, sizes.pop())(x))
        return _OUTPUT_SCALE * Upsample(outputs, sizes.pop(), _OUTPUT_GAIN / _OUTPUT_SCALE)(x)


class LinearDecoder(nn.Module):
    """An affine map. With Gaussian noise, the model is probabilistic PCA or factor analysis.

    Attributes:
        shape: the shape of the output for one code.
    """

    shape: tuple[int, ...]

    @nn.compact
    def __call__(self, z: Float[Array, "n d"]) -> Float[Array, "n *shape"]:
        """Decodes a batch.

        Args:
            z: codes of shape `(n, d)`.

        Returns:
            The likelihood's inputs, of shape `(n, *shape)`.
        """
        return dense(math.prod(self.shape), _OUTPUT_GAIN)(z).reshape(z.shape[0], *self.shape)


class MLPDecoder(nn.Module):
    """Dense layers with SiLU activations.

    Attributes:
        shape: the shape of the output for one code.
        hidden: the width of each hidden layer.
        shortcut: whether to add an affine function of the code to the output.
    """

    shape: tuple[int, ...]
    hidden: tuple[int, ...] = (256, 256)
    shortcut: bool = False

    @nn.compact
    def __call__(self, z: Float[Array, "n d"]) -> Float[Array, "n *shape"]:
        """Decodes a batch.

        Args:
            z: codes of shape `(n, d)`.

        Returns:
            The likelihood's inputs, of shape `(n, *shape)`.
        """
        features = z
        for width in self.hidden:
            features = nn.silu(dense(width)(features))
        output = LinearDecoder(self.shape)(features)
        return output + LinearDecoder(self.shape)(z) if self.shortcut else output


class ResidualDecoder(nn.Module):
    """An affine map of the features of a `ResidualTrunk`.

    Attributes:
        shape: the shape of the output for one code.
        width: the number of hidden units.
        blocks: the number of residual blocks.
    """

    shape: tuple[int, ...]
    width: int = 128
    blocks: int = 2

    @nn.compact
    def __call__(self, z: Float[Array, "n d"]) -> Float[Array, "n *shape"]:
        """Decodes a batch.

        Args:
            z: codes of shape `(n, d)`.

        Returns:
            The likelihood's inputs, of shape `(n, *shape)`.
        """
        return LinearDecoder(self.shape)(ResidualTrunk(self.width, self.blocks)(z))
