"""A running mean and variance, which accumulate on the device or on the host."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array


class Tally(NamedTuple):
    """Running moments, as arrays or as floats.

    Attributes:
        examples: the number of values.
        mean: their mean.
        squares: the sum of their squared deviations from it.
    """

    examples: Any = 0.0
    mean: Any = 0.0
    squares: Any = 0.0

    @classmethod
    def of(cls, values: Array, mask: Array) -> "Tally":
        """Summarizes a batch.

        Args:
            values: one for each example, or a scalar.
            mask: true for the examples that count.

        Returns:
            Their moments.
        """
        values = jnp.broadcast_to(jnp.asarray(values, float), mask.shape)
        mean = jnp.mean(values, where=mask)
        return cls(jnp.sum(mask, dtype=float), mean, jnp.sum((values - mean) ** 2, where=mask))

    def merge(self, other: "Tally") -> "Tally":
        """Combines moments. Unlike a sum of squares, this does not cancel in float32.

        Args:
            other: the moments of other values.

        Returns:
            The moments of both sets.
        """
        examples = self.examples + other.examples
        delta, weight = other.mean - self.mean, other.examples / examples
        squares = self.squares + other.squares + delta**2 * self.examples * weight
        return Tally(examples, self.mean + delta * weight, squares)
