"""Mixtures of diagonal Gaussians."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gpvae_jax.distributions.base import Posterior, WeightedDraws
from gpvae_jax.distributions.gaussian import Gaussian
from gpvae_jax.distributions.shapes import check_shapes, map_log_prob
from gpvae_jax.keys import Key, draw, split_each


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Mixture(Posterior):
    """Σ_k softmax(logits)_k · components_k.

    The choice of a component has no gradient, so train with `weighted_draws`, which samples every
    component once.

    Attributes:
        logits: the unnormalized log weights, of shape `(components, *batch)`.
        components: a Gaussian whose mean has shape `(components, *batch, d)`.
    """

    logits: Float[Array, "components *batch"]
    components: Gaussian

    @classmethod
    def of(cls, logits: Float[Array, "components *batch"], components: Sequence[Gaussian]) -> Self:
        """Stacks a sequence of Gaussians into a mixture.

        Args:
            logits: the unnormalized log weights, of shape `(components, *batch)`.
            components: one Gaussian for each row of `logits`, with means of shape `(*batch, d)`.

        Returns:
            The mixture.
        """
        return cls(logits, jax.tree.map(lambda *leaves: jnp.stack(leaves), *components))

    def sample_and_log_prob(self, key: Key) -> tuple[Array, Array]:
        check_shapes(self.components.mean.shape[:-1], logits=self.logits)
        choice_key, noise_key = split_each(key)
        logits = jnp.moveaxis(self.logits, 0, -1)
        choice = jnp.argmax(logits + draw(jax.random.gumbel, choice_key, logits.shape), axis=-1)
        index = choice[None, ..., None]
        chosen = jax.tree.map(lambda leaf: jnp.take_along_axis(leaf, index, 0)[0], self.components)
        z = chosen.sample(noise_key)
        return z, self.log_prob(z)

    def log_prob(self, z: Array) -> Array:
        def compute_log_prob(z: Array) -> Array:
            log_probs = jax.vmap(Gaussian.log_prob, (0, None))(self.components, z)
            return jax.nn.logsumexp(jax.nn.log_softmax(self.logits, axis=0) + log_probs, axis=0)

        check_shapes(self.components.mean.shape[:-1], logits=self.logits)
        return map_log_prob(compute_log_prob, z, self.components.mean.shape[1:])

    def weighted_draws(self, key: Key) -> WeightedDraws:
        keys = split_each(key, self.components.mean.shape[0])
        z = jax.vmap(Gaussian.sample)(self.components, keys)
        return WeightedDraws(z, jax.vmap(self.log_prob)(z), jax.nn.softmax(self.logits, axis=0))

    def free_parameters(self) -> Any:
        return self.logits, self.components.free_parameters()

    def with_free_parameters(self, parameters: Any) -> Self:
        logits, components = parameters
        return type(self)(logits, self.components.with_free_parameters(components))
