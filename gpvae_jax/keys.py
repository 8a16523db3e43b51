"""Random keys, one for each example.

Noise from an example's own key does not depend on the other examples, on the batch size or on the
number of devices. Every function accepts typed keys and `jax.random.PRNGKey`s.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Integer, Shaped

Key = Array


def split_each(key: Key, count: int = 2) -> Key:
    """Splits every key of an array.

    Args:
        key: keys of any shape `(*batch,)`, including a single key.
        count: the number of keys to derive from each.

    Returns:
        Keys of shape `(count, *batch)`.
    """
    return jnp.moveaxis(_map_keys(lambda key: jax.random.split(key, count), key), -1, 0)


def fold_each(key: Key, number: int | Integer[Array, ""]) -> Key:
    """Folds the same integer into every key of an array.

    Args:
        key: keys of any shape `(*batch,)`, including a single key.
        number: a scalar integer.

    Returns:
        Keys of shape `(*batch,)`.
    """
    return _map_keys(lambda key: jax.random.fold_in(key, number), key)


def example_keys(key: Key, index: Integer[Array, "n"]) -> Key:
    """Derives one key for each example from the example's index.

    Args:
        key: a single key.
        index: the indices of the examples, of shape `(n,)`.

    Returns:
        Keys of shape `(n,)`.
    """
    return jax.vmap(jax.random.fold_in, (None, 0))(key, index)


def content_keys(key: Key, batch: Shaped[Array, "n *shape"]) -> Key:
    """Derives one key for each example from the example's values.

    Args:
        key: a single key.
        batch: examples of shape `(n, *shape)`, in any dtype that float32 can represent.

    Returns:
        Keys of shape `(n,)` that are equal for equal examples, whatever their index or dtype.
    """
    values = batch.reshape(batch.shape[0], -1).astype(jnp.float32)
    bits = jnp.where(values == 0, 0, jax.lax.bitcast_convert_type(values, jnp.uint32))  # −0 is 0.
    bits = (bits + 2**10) >> 11  # Rounds off the digits that a change of precision would alter.
    index = jnp.arange(1, values.shape[1] + 1, dtype=jnp.uint32)
    return example_keys(key, _mix_bits(bits ^ _mix_bits(index)[None]).sum(axis=1, dtype=jnp.uint32))


def draw(
    sampler: Callable[[Key, tuple[int, ...]], Array], key: Key, shape: tuple[int, ...]
) -> Array:
    """Samples an array with one key for each index of its leading axes.

    Args:
        sampler: a function of `(key, shape)`, such as `jax.random.normal`.
        key: a single key, or keys whose shape is a prefix of `shape`.
        shape: the shape of the result.

    Returns:
        The samples, of shape `shape`.
    """
    key = _to_typed_key(key)
    if key.shape != shape[: key.ndim]:
        raise ValueError(f"key has shape {key.shape}; expected () or a prefix of {shape}.")
    return _map_keys(lambda one_key: sampler(one_key, shape[key.ndim :]), key)


def _map_keys(function: Callable[[Key], Array], key: Key) -> Array:
    key = _to_typed_key(key)
    for _ in key.shape:
        function = jax.vmap(function)
    return function(key)


def _to_typed_key(key: Key) -> Key:
    """The last axis of a `jax.random.PRNGKey` holds its bits, and is not a batch axis."""
    is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    return key if is_typed else jax.random.wrap_key_data(key)


def _mix_bits(bits: Array) -> Array:
    """A bijection of uint32 in which each input bit affects every output bit (MurmurHash3's)."""
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return bits ^ (bits >> 16)
