"""Data parallelism: every device holds all the weights and a slice of each batch."""

from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def get_sharding(batch_axis: int | None = None) -> NamedSharding:
    """Splits `batch_axis` over all the devices of all hosts. With None, each has a copy."""
    axes = [] if batch_axis is None else [None] * batch_axis + ["batch"]
    return NamedSharding(Mesh(np.array(jax.devices()), ("batch",)), PartitionSpec(*axes))


def put_on_devices(tree: Any, batch_axis: int | None = None) -> Any:
    """Transfers arrays that are identical on every host, with `get_sharding(batch_axis)`."""
    sharding = get_sharding(batch_axis)
    if jax.process_count() == 1:
        return jax.device_put(tree, sharding)
    # `device_put` would send each array to the other hosts, only to check that they agree.
    return jax.tree.map(
        lambda leaf: jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__),
        jax.tree.map(np.asarray, tree),
    )


def replicate[T](tree: T) -> T:
    """Inside `jit`, gives every device a full copy, so that each host can read the result."""
    return jax.lax.with_sharding_constraint(tree, get_sharding())


def pad_batch_size(size: int) -> int:
    """Rounds `size` up to a multiple of the device count."""
    return size + -size % jax.device_count()
