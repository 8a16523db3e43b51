"""Keeps the processes of a multi-host job in step."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from gpvae_jax.errors import GpvaeError


def is_leader() -> bool:
    """Whether this is the one process that writes a shared run's plain files."""
    return jax.process_index() == 0


def reduce_max(*values: int) -> list[int]:
    """The maximum of each value over the hosts. It is also a barrier."""
    if jax.process_count() == 1:
        return list(values)
    return multihost_utils.process_allgather(np.array(values, np.int32)).max(axis=0).tolist()


@contextlib.contextmanager
def propagate_failure() -> Iterator[None]:
    """Stops every host if the block fails on one, since the others would wait for it forever."""
    try:
        yield
    except Exception:
        reduce_max(True)
        raise
    if reduce_max(False)[0]:
        raise GpvaeError("Stopping, because another host failed. Its message gives the cause.")
