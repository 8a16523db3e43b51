"""A method with its weights: a pytree with pure functions."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from gpvae_jax.distributions import Distribution, Posterior
from gpvae_jax.keys import Key
from gpvae_jax.training.players import Params, make_batch

if TYPE_CHECKING:
    from gpvae_jax.methods.core.method import Method


@struct.dataclass
class Model:
    """A pytree whose leaves are the weights. Its functions work under `jit`, `vmap` and `grad`.

    `Run.prepare` converts examples to the model's scale.

    Attributes:
        method: the static part.
        variables: the Flax collections: "params", and any state that has no gradient.
    """

    method: "Method" = struct.field(pytree_node=False)
    variables: dict[str, Any]

    @classmethod
    def init(cls, method: "Method", key: Key) -> "Model":
        """Initializes a method.

        Args:
            method: the method.
            key: seeds the weights.

        Returns:
            A model with new weights.
        """
        batch = make_batch(jnp.zeros((2, *method.parts.shape)), key)
        return cls(method, dict(method.init(key, batch)))

    @property
    def params(self) -> Params:
        """The trainable weights."""
        return self.variables["params"]

    @property
    def buffers(self) -> dict[str, Any]:
        """The other collections, such as batch statistics."""
        return {name: each for name, each in self.variables.items() if name != "params"}

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls any function of the method.

        Args:
            function: takes the method, bound to these weights.
            *arguments: its other arguments.

        Returns:
            Its result.
        """
        return self.method.apply(self.variables, *arguments, method=function)

    def posterior(self, x: Array, key: Key) -> Posterior:
        """Encodes examples.

        Args:
            x: one example or a batch, on the model's scale.
            key: only methods that optimize or match moments use it.

        Returns:
            q(z | x).
        """
        return self.apply(lambda method: method.posterior(x, key))

    def code(self, x: Array, key: Key) -> Array:
        """Draws from the encoder. For the adversarial methods, that is their sampler.

        Args:
            x: one example or a batch, on the model's scale.
            key: one key, or one for each example.

        Returns:
            A code for each example.
        """
        return self.apply(lambda method: method.code(x, key))

    def diagnostics(self, x: Array, key: Key) -> dict[str, Array]:
        """The method's own estimates, such as the GP encoder's uncertainty.

        Args:
            x: one example or a batch, on the model's scale.
            key: one key, or one for each example.

        Returns:
            Named arrays with one value for each example.
        """
        return self.apply(lambda method: method.diagnostics(x, key))

    def prior(self) -> Distribution:
        """p(z)."""
        return self.apply(lambda method: method.decoder.prior_distribution())

    def log_joint(self, x: Array, z: Array) -> Array:
        """Scores examples with their codes. `z` may have more leading axes than `x`.

        Args:
            x: one example or a batch, on the model's scale.
            z: a code for each example, of shape (..., latent_dim).

        Returns:
            log p(x, z) for each code, in the data's own units.
        """
        return self.apply(lambda method: method.decoder.log_joint(x, z))

    def value_log_likelihoods(self, x: Array, z: Array) -> Array:
        """Scores each value of the examples.

        Args:
            x: one example or a batch, on the model's scale.
            z: a code for each example, of shape (..., latent_dim).

        Returns:
            log p(x | z) for each value of x, on the model's scale.
        """
        return self.apply(lambda method: method.decoder.value_log_likelihoods(x, z))

    def typical(self, z: Array) -> Array:
        """Decodes without noise.

        Args:
            z: codes, of shape (..., latent_dim).

        Returns:
            The centre of p(x | z), on the model's scale.
        """
        return self.apply(lambda method: method.decoder.typical(z))

    def sample(self, key: Key, z: Array) -> Array:
        """Decodes with noise.

        Args:
            key: one key.
            z: one code.

        Returns:
            A draw from p(x | z), on the model's scale.
        """
        return self.apply(lambda method: method.decoder.sample(key, z))

    def simulate(self, key: Key, noise: bool = True) -> tuple[Array, Array]:
        """Generates one example.

        Args:
            key: one key.
            noise: whether to draw from p(x | z), or take its centre.

        Returns:
            A code from the prior, and an example on the model's scale.
        """
        code_key, example_key = jax.random.split(key)
        z = self.prior().sample(code_key)
        return z, self.sample(example_key, z) if noise else self.typical(z)

    def count_parameters(self) -> dict[str, int]:
        """The number of trainable values in each top-level part."""
        return {
            name: sum(leaf.size for leaf in jax.tree.leaves(part))
            for name, part in self.params.items()
        }
