"""Processes a batch in slices. A CPU is fastest while a slice's activations stay in its cache."""

import math
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# A slice of 32 images of 64×64 on two cores. Dense layers are inefficient on smaller ones.
_PIXELS_PER_CORE = 2**16


def get_image_slice_size(shape: tuple[int, ...]) -> int | None:
    """The images in a slice. None on an accelerator, or where several devices share the batch."""
    if jax.default_backend() != "cpu" or jax.device_count() > 1:
        return None
    return math.ceil(_PIXELS_PER_CORE * (os.cpu_count() or 1) / math.prod(shape[:2]))


def scan_slices[Carry](
    function: Callable[[Carry, Any, Array], tuple[Carry, Any]],
    carry: Carry,
    batch: Any,
    slice_size: int,
) -> tuple[Carry, Any]:
    """`jax.lax.scan` over equal slices of a batch. The last is padded with repeated examples.

    Args:
        function: `(carry, slice, mask)` to `(carry, outputs)`. The mask is false for padding, and
            every output has a row for each example of the slice.
        carry: the initial carry.
        batch: a pytree with examples along the first axis.
        slice_size: the maximum number of examples in a slice.

    Returns:
        The final carry, and the outputs for the whole batch.
    """
    batch_size = len(jax.tree.leaves(batch)[0])
    slice_count = math.ceil(batch_size / slice_size)
    slots = jnp.arange(slice_count * math.ceil(batch_size / slice_count)).reshape(slice_count, -1)

    def split(leaf: Array) -> Array:
        padded = leaf if slots.size == batch_size else leaf[slots.ravel() % batch_size]
        return padded.reshape(*slots.shape, *leaf.shape[1:])

    inputs = jax.tree.map(split, batch), slots < batch_size
    carry, outputs = jax.lax.scan(lambda carry, each: function(carry, *each), carry, inputs)
    return carry, jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:batch_size], outputs)
