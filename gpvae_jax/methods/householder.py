"""`hf:K`: K Householder reflections (Tomczak and Welling, 2016)."""

from typing import Annotated

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from gpvae_jax.distributions import Gaussian, HouseholderFlow
from gpvae_jax.keys import Key
from gpvae_jax.methods.core.method import Method
from gpvae_jax.methods.core.parts import GaussianEncoder


class Householder(Method):
    """Turns the encoder's Gaussian about its mean, which gives it a full covariance.

    Attributes:
        reflections: the number of reflections. The first one's normal comes from the encoder's
            features, and each later one from the one before.
    """

    reflections: Annotated[int, Field(ge=1, le=256)] = 2

    def setup(self) -> None:
        super().setup()
        self.encoder = GaussianEncoder(self.parts)
        # A normal near zero is sensitive to small changes, so each starts at a random bias.
        self.to_normal = [
            nn.Dense(
                self.parts.latent_dim,
                kernel_init=nn.initializers.variance_scaling(0.01, "fan_in", "uniform"),
                bias_init=nn.initializers.normal(1.0),
            )
            for _ in range(self.reflections)
        ]

    def posterior(self, x: Array, key: Key) -> HouseholderFlow:
        chain = [self.encoder.features(x)]
        for layer in self.to_normal:
            chain.append(layer(chain[-1]))
        gaussian: Gaussian = self.encoder.head(chain[0])
        return HouseholderFlow(gaussian, jnp.stack(chain[1:]))
