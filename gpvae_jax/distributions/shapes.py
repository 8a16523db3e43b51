"""Shape checks whose errors name the argument. They run at trace time only."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float


class ShapeError(ValueError, AssertionError):
    """An argument has the wrong shape. Code that catches Chex's `AssertionError` catches it too."""


def check_shapes(expected: tuple[Any, ...] | None = None, /, **arrays: Any) -> None:
    """Checks that arrays have a shape, without broadcasting.

    Args:
        expected: the size of each axis, or a name for an axis of any size. The default is the
            shape of the first array.
        **arrays: the arrays or scalars, by the name to report.

    Raises:
        ShapeError: if an array has another shape.
    """
    source = ""
    for name, array in arrays.items():
        shape = np.shape(array)
        if expected is None:
            expected, source = shape, f", the shape of {name}"
        if len(shape) != len(expected) or any(
            not isinstance(expected_size, str) and size != expected_size
            for size, expected_size in zip(shape, expected, strict=True)
        ):
            pattern = str(expected).replace("'", "")
            raise ShapeError(f"{name} has shape {shape}; expected {pattern}{source}.")


def map_log_prob(
    log_prob: Callable[[Array], Array], z: Float[Array, "*batch d"], shape: tuple[int, ...]
) -> Float[Array, "*batch"]:
    """Evaluates a log density, over a batch of codes if the distribution has no batch axes.

    A batch of distributions takes exactly one code each. With an extra axis, `(samples, batch, d)`
    and `(batch, samples, d)` could not be told apart when the two sizes are equal.

    Args:
        log_prob: the log density of an array of shape `shape`.
        z: codes of shape `(*batch, d)`.
        shape: the shape of one sample of the distribution, `(d,)` or `(*batch, d)`.

    Returns:
        The log densities, of shape `(*batch,)`.
    """
    batch_shape = np.shape(z)[:-1] if len(shape) == 1 else ()
    check_shapes((*batch_shape, *shape), z=z)
    for _ in batch_shape:
        log_prob = jax.vmap(log_prob)
    return log_prob(z)
