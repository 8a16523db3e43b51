"""Trunks and decoders from other libraries: Equinox, Flax NNX or bare arrays."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
from jax import Array

from gpvae_jax.keys import Key


class Functional(nn.Module):
    """A network given as two pure functions.

    Attributes:
        make: maps `(key, batch)` to any pytree of trainable arrays.
        call: maps `(params, batch)` to the output for the batch.
    """

    make: Callable[[Key, Array], Any]
    call: Callable[[Any, Array], Array]

    @nn.compact
    def __call__(self, batch: Array) -> Array:
        """Applies the network.

        Args:
            batch: the inputs, of shape `(n, ...)`.

        Returns:
            The output of `call`, of shape `(n, ...)`.
        """
        params = self.variable("params", "own", lambda: self.make(self.make_rng("params"), batch))
        return self.call(params.value, batch)


class Stateful(nn.Module):
    """A network that also has state without a gradient, such as batch statistics.

    Attributes:
        make: maps `(key, batch)` to `(params, state)`.
        call: maps `(params, state, batch, training)` to `(output, state)`.
    """

    make: Callable[[Key, Array], tuple[Any, Any]]
    call: Callable[[Any, Any, Array, bool], tuple[Array, Any]]

    @nn.compact
    def __call__(self, batch: Array) -> Array:
        """Applies the network, in training mode if "batch_stats" is mutable.

        Args:
            batch: the inputs, of shape `(n, ...)`.

        Returns:
            The output of `call`, of shape `(n, ...)`.
        """
        if not self.has_variable("params", "own"):
            params, state = self.make(self.make_rng("params"), batch)
            self.put_variable("params", "own", params)
            self.put_variable("batch_stats", "own", state)
        params, state = (self.get_variable(name, "own") for name in ("params", "batch_stats"))
        training = self.is_mutable_collection("batch_stats") and not self.is_initializing()
        output, state = self.call(params, state, batch, training)
        if training:
            self.put_variable("batch_stats", "own", state)
        return output
