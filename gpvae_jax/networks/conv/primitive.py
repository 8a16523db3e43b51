"""4×4 convolutions of stride 2 and their adjoints, fast on every platform.

⟨convolve(images, kernel), features⟩ is linear in each of its three arrays. Its gradient in any one
of them, given the other two, is the convolution, its adjoint or the kernel's gradient. One
primitive represents all three, so every derivative of every order is again that primitive, and each
platform has its own lowering.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from gpvae_jax.devices.precision import BFLOAT16
from gpvae_jax.distributions.shapes import check_shapes
from gpvae_jax.networks.conv import cpu_kernels
from gpvae_jax.networks.conv.cpu_kernels import Shape

_IMAGES, _KERNEL, _FEATURES = range(3)

# The parameter `output` is the index of the array to compute, and `shape` is that array's shape.
# The operands are the other two arrays, in the order above.
_convolution_p = Primitive("halving_convolution")


def halve_size(size: int) -> int:
    """Computes the length of a side after one convolution.

    Args:
        size: the height or width of the input.

    Returns:
        Half of `size`, rounded up.
    """
    return (size + 1) // 2


def convolve(
    images: Float[Array, "n h w c"], kernel: Float[Array, "4 4 c features"]
) -> Float[Array, "n (h+1)//2 (w+1)//2 features"]:
    """Convolves with stride 2. The first window starts one pixel outside the image.

    Args:
        images: an array of shape `(n, h, w, c)`.
        kernel: an array of shape `(4, 4, c, features)`.

    Returns:
        An array of shape `(n, halve_size(h), halve_size(w), features)`.
    """
    count, height, width, channels = images.shape
    check_shapes((4, 4, channels, "features"), kernel=kernel)
    shape = count, halve_size(height), halve_size(width), kernel.shape[-1]
    return _bind(images, kernel, _FEATURES, shape)


def convolve_transposed(
    features: Float[Array, "n half_h half_w features"],
    kernel: Float[Array, "4 4 c features"],
    size: tuple[int, int],
) -> Float[Array, "n h w c"]:
    """Applies the adjoint of `convolve`.

    Args:
        features: an array of shape `(n, halve_size(h), halve_size(w), features)`.
        kernel: an array of shape `(4, 4, c, features)`.
        size: `(h, w)`.

    Returns:
        An array of shape `(n, h, w, c)`.
    """
    check_shapes(("n", *map(halve_size, size), kernel.shape[-1]), features=features)
    return _bind(kernel, features, _IMAGES, (features.shape[0], *size, kernel.shape[2]))


def _bind(first: Array, second: Array, output: int, shape: Shape) -> Array:
    # Adding zeros gives both operands one dtype and, under `shard_map`, the same varying axes.
    return _convolution_p.bind(
        first + jnp.zeros_like(second, shape=first.shape),
        second + jnp.zeros_like(first, shape=second.shape),
        output=output,
        shape=shape,
        precision=jax.config.jax_default_matmul_precision,
    )


def _compute_natively(first: Array, second: Array, output: int, shape: Shape) -> Array:
    """XLA's convolution and its transposes, which accelerators run fastest."""
    native, like = cpu_kernels.convolve_natively, jax.ShapeDtypeStruct(shape, first.dtype)
    if output == _FEATURES:
        return native(first, second)
    linear = partial(native, first) if output == _KERNEL else partial(native, kernel=first)
    return jax.linear_transpose(linear, like)(second)[0]


def _compute_on_cpu(first: Array, second: Array, output: int, shape: Shape) -> Array:
    if output == _FEATURES:
        return cpu_kernels.compute_features(first, second)
    if output == _KERNEL:
        return cpu_kernels.compute_kernel_gradient(first, second)
    return cpu_kernels.compute_image_gradient(first, second, shape)


def _apply(compute: Callable[..., Array], *operands: Array, precision: Any, **params: Any) -> Array:
    """Calls `compute` at the given precision, and restores the operands' dtype."""
    dtype = operands[0].dtype
    if precision == BFLOAT16:
        operands, precision = tuple(x.astype(jnp.bfloat16) for x in operands), None
    with jax.default_matmul_precision(precision):
        return compute(*operands, **params).astype(dtype)


def _transpose(cotangent: Any, *operands: Any, output: int, shape: Shape, precision: Any) -> list:
    """The cotangent replaces the output, and the undefined operand becomes the output."""
    arrays = [*operands[:output], ad.instantiate_zeros(cotangent), *operands[output:]]
    undefined = next(index for index, array in enumerate(arrays) if ad.is_undefined_primal(array))
    shape = arrays.pop(undefined).aval.shape
    result = _convolution_p.bind(*arrays, output=undefined, shape=shape, precision=precision)
    return [result if ad.is_undefined_primal(operand) else None for operand in operands]


def _batch(
    operands: Sequence[Array], axes: Sequence[Any], *, output: int, shape: Shape, precision: Any
) -> tuple[Array, int]:
    bind = partial(_convolution_p.bind, output=output, precision=precision)
    size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)

    def move_to_front(array: Array, axis: int | None) -> Array:
        return lax.broadcast(array, [size]) if axis is None else jnp.moveaxis(array, axis, 0)

    kernel_index = {_FEATURES: 1, _IMAGES: 0}.get(output)
    if kernel_index is not None and axes[kernel_index] is None:
        # With one shared kernel, the mapped axis is merged into the batch axis.
        merged, index = list(operands), 1 - kernel_index
        merged[index] = lax.collapse(move_to_front(operands[index], axes[index]), 0, 2)
        return bind(*merged, shape=(size * shape[0], *shape[1:])).reshape(size, *shape), 0

    def loop(*stacks: Array) -> Array:
        return lax.map(lambda pair: bind(*pair, shape=shape), stacks)

    native = partial(_apply, _compute_natively, output=output, shape=shape, precision=precision)
    # `vmap` gives a grouped convolution, whose number of groups cannot be symbolic.
    default = loop if jax.export.is_symbolic_dim(size) else jax.vmap(native)
    return lax.platform_dependent(*map(move_to_front, operands, axes), cpu=loop, default=default), 0


def _run_eagerly(*operands: Array, **params: Any) -> Array:
    with jax.disable_jit(False):
        return _jitted_bind(*operands, **params)


_jitted_bind = jax.jit(_convolution_p.bind, static_argnames=("output", "shape", "precision"))
_convolution_p.def_impl(_run_eagerly)
_convolution_p.def_abstract_eval(lambda first, second, shape, **_: first.update(shape=shape))
ad.defjvp(
    _convolution_p,
    lambda tangent, _, second, **params: _convolution_p.bind(tangent, second, **params),
    lambda tangent, first, _, **params: _convolution_p.bind(first, tangent, **params),
)
ad.primitive_transposes[_convolution_p] = _transpose
batching.primitive_batchers[_convolution_p] = _batch
for _platform, _compute in ((None, _compute_natively), ("cpu", _compute_on_cpu)):
    _lowering = mlir.lower_fun(partial(_apply, _compute), multiple_results=False)
    mlir.register_lowering(_convolution_p, _lowering, platform=_platform)
