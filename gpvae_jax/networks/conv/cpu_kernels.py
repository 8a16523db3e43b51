"""A 4×4 convolution of stride 2 and both its gradients, in the forms that a CPU runs fast.

XLA has a tuned CPU kernel only for undilated images with their channels last. Autodiff produces
other forms, which cost four times the arithmetic or, inside a loop, fall back to scalar code.

XLA also fuses a permutation of pixels with the reshape that follows it, into one flat loop that
divides for every index. The barriers here prevent that, under the options of `devices.compilation`.
"""

import functools
import itertools
import math

import jax.numpy as jnp
from jax import Array, export, lax

Shape = tuple[int, ...]
_conv = functools.partial(lax.conv_general_dilated, dimension_numbers=("NHWC", "HWIO", "NHWC"))
_SHIFTS = ((0, 0), (0, 1), (1, 0), (1, 1))
# The tuned kernel gathers so few channels one by one, and extracting patches is faster.
_MAX_PATCH_CHANNELS = 4
# A matrix product spends no arithmetic on padding, and is faster while its windows fit the cache.
_MAX_WINDOW_VALUES = 2**20


def convolve_natively(images: Array, kernel: Array) -> Array:
    """Computes the convolution with XLA's operation.

    Args:
        images: an array of shape `(n, h, w, c)`.
        kernel: an array of shape `(4, 4, c, features)`.

    Returns:
        An array of shape `(n, (h + 1) // 2, (w + 1) // 2, features)`.
    """
    return _conv(images, kernel, (2, 2), _get_padding(images))


def compute_features(images: Array, kernel: Array) -> Array:
    """Computes the convolution, as a matrix product if there are few channels.

    Args:
        images: an array of shape `(n, h, w, c)`.
        kernel: an array of shape `(4, 4, c, features)`.

    Returns:
        An array of shape `(n, (h + 1) // 2, (w + 1) // 2, features)`.
    """
    if images.shape[-1] > _MAX_PATCH_CHANNELS:
        return convolve_natively(images, kernel)
    patches = _extract_patches(images)
    taps = kernel.reshape(2, 2, 2, 2, -1).swapaxes(1, 2).reshape(patches.shape[-1], -1)
    return (_to_matrix(patches) @ taps).reshape(*patches.shape[:-1], taps.shape[-1])


def compute_kernel_gradient(images: Array, features: Array) -> Array:
    """Computes the kernel's gradient, as a convolution that contracts the batch axis.

    Args:
        images: an array of shape `(n, h, w, c)`.
        features: the output's cotangent, of shape `(n, (h + 1) // 2, (w + 1) // 2, features)`.

    Returns:
        An array of shape `(4, 4, c, features)`.
    """
    channels, depth = images.shape[-1], features.shape[-1]
    if channels <= _MAX_PATCH_CHANNELS:
        taps = _to_matrix(_extract_patches(images)).T @ _to_matrix(features)
        return taps.reshape(2, 2, 2, 2, -1).swapaxes(1, 2).reshape(4, 4, channels, depth)
    # Without the barrier, XLA transposes `images` in the forward pass, and the result is evicted
    # from the cache before the backward pass reads it.
    images, features = lax.optimization_barrier((images, features))
    transposed = images.transpose(3, 1, 2, 0), features.transpose(1, 2, 0, 3)
    gradient = _conv(*transposed, (1, 1), _get_padding(images), rhs_dilation=(2, 2))
    return gradient.transpose(1, 2, 0, 3)


def compute_image_gradient(kernel: Array, features: Array, shape: Shape) -> Array:
    """Computes the images' gradient. Each 2×2 block is a 2×2 convolution of stride 1.

    Args:
        kernel: an array of shape `(4, 4, c, features)`.
        features: the output's cotangent, of shape `(n, (h + 1) // 2, (w + 1) // 2, features)`.
        shape: `(n, h, w, c)`.

    Returns:
        An array of shape `shape`.
    """
    count, height, width, channels = shape
    rows, columns = height // 2 + 1, width // 2 + 1
    has_few_channels = 4 * channels < features.shape[-1]
    window_values = 16 * channels * math.prod(features.shape[:-1])
    if has_few_channels:
        blocks = _multiply_blocks(kernel, features, rows, columns)
    elif not export.is_symbolic_dim(window_values) and window_values <= _MAX_WINDOW_VALUES:
        blocks = lax.optimization_barrier(_multiply_blocks(kernel, features, rows, columns))
    else:
        blocks = _convolve_blocks(kernel, features, rows, columns)
    pixels = blocks.reshape(count * rows, columns, 2, 2 * channels).swapaxes(1, 2)
    pixels = pixels.reshape(count, 2 * rows, 2 * columns, channels)
    pixels = pixels[:, 1 : height + 1, 1 : width + 1]
    return lax.optimization_barrier(pixels) if has_few_channels else pixels


def _to_matrix(images: Array) -> Array:
    """A matrix with a row for each pixel."""
    return lax.optimization_barrier(images).reshape(-1, images.shape[-1])


def _extract_patches(images: Array) -> Array:
    """Each window's values, ordered by its four 2×2 blocks, by index in the block, and channel."""
    count, height, width, channels = images.shape
    rows, columns = (height + 1) // 2, (width + 1) // 2
    vertical, (left, right) = _get_padding(images)
    lines = lax.optimization_barrier(images).reshape(count, height, width * channels)
    lines = jnp.pad(lines, [(0, 0), vertical, (channels * left, channels * right)])
    blocks = lines.reshape(count, rows + 1, 2, columns + 1, 2 * channels).swapaxes(2, 3)
    blocks = blocks.reshape(count, rows + 1, columns + 1, 4 * channels)
    return jnp.concatenate([blocks[:, i : i + rows, j : j + columns] for i, j in _SHIFTS], axis=-1)


def _convolve_blocks(kernel: Array, features: Array, rows: int, columns: int) -> Array:
    _, height, width, depth = features.shape
    # Axes: the block's shift (2, 2), the feature, and the index in the block with the channel.
    taps = kernel.reshape(2, 2, 2, 2, -1, depth).transpose(0, 2, 5, 1, 3, 4)
    taps = jnp.flip(taps.reshape(2, 2, depth, -1), (0, 1))
    return _conv(features, taps, (1, 1), [(1, rows - height), (1, columns - width)])


def _multiply_blocks(kernel: Array, features: Array, rows: int, columns: int) -> Array:
    """Computes every window in one product, and sums the four windows that cover each block."""
    count, height, width, _ = features.shape
    windows = jnp.inner(_to_matrix(features), kernel.reshape(-1, kernel.shape[-1]))
    windows = windows.reshape(count, height, width, 2, 2, 2, 2 * kernel.shape[2])

    def shift_block(down: int, right: int) -> Array:
        edges = [(down, rows - height - down, 0), (right, columns - width - right, 0)]
        block, unpadded = windows[:, :, :, down, :, right], (0, 0, 0)
        return lax.pad(block, jnp.zeros((), block.dtype), [unpadded, *edges, unpadded, unpadded])

    return functools.reduce(jnp.add, itertools.starmap(shift_block, _SHIFTS))


def _get_padding(images: Array) -> list[tuple[int, int]]:
    return [(1, 1 + side % 2) for side in images.shape[1:3]]
