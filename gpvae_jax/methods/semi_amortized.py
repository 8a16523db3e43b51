"""`sa:K`: the encoder's Gaussian after K gradient steps (Kim, Wiseman et al., 2018)."""

from typing import Annotated, Any

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from gpvae_jax.distributions import Gaussian
from gpvae_jax.keys import Key, split_each
from gpvae_jax.methods.vae import VAE


class SemiAmortized(VAE):
    """Gradient ascent on each example's ELBO, which training differentiates through.

    Attributes:
        steps: the number of steps on the mean and log variance.
        step_size: their size.
        max_norm: each example's gradient is clipped to this length.
    """

    steps: Annotated[int, Field(ge=1, le=256)] = 2
    step_size: Annotated[float, Field(gt=0)] = 1e-3
    max_norm: Annotated[float, Field(gt=0)] = 20.0

    def posterior(self, x: Array, key: Key) -> Gaussian:
        start = self.encoder(x)
        model = self.get_model()

        def sum_elbos(parameters: Any, key: Key) -> Array:
            z, log_prob = start.with_free_parameters(parameters).sample_and_log_prob(key)
            # A sum, not a mean, leaves each example its own gradient at any batch size.
            return jnp.sum(model.log_joint(x, z) - log_prob)

        def take_step(parameters: Any, key: Key) -> tuple[Any, None]:
            gradient = jax.grad(sum_elbos)(parameters, key)
            squared_norm = sum(jnp.sum(part**2, axis=-1, keepdims=True) for part in gradient)
            size = self.step_size * jax.lax.rsqrt(jnp.maximum(squared_norm / self.max_norm**2, 1))
            return jax.tree.map(
                lambda value, change: value + size * change, parameters, gradient
            ), None

        parameters, _ = jax.lax.scan(
            take_step, start.free_parameters(), split_each(key, self.steps)
        )
        return start.with_free_parameters(parameters)
