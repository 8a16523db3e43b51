"""`me:K`: a mixture of K Gaussian encoders, trained all at once."""

from typing import Annotated

import jax.numpy as jnp
from jax import Array
from pydantic import Field

from gpvae_jax.distributions import Mixture
from gpvae_jax.keys import Key
from gpvae_jax.methods.core.method import Method
from gpvae_jax.methods.core.parts import GaussianEncoder
from gpvae_jax.networks.layers import dense


class MixtureEncoder(Method):
    """Each component has its own trunk, and the weights α(x) see the features of them all.

    Attributes:
        components: the number of encoders.
    """

    components: Annotated[int, Field(ge=1, le=32)] = 2

    def setup(self) -> None:
        super().setup()
        self.encoders = [GaussianEncoder(self.parts) for _ in range(self.components)]
        self.to_logits = dense(self.components, 0.1)

    def posterior(self, x: Array, key: Key) -> Mixture:
        features = [encoder.features(x) for encoder in self.encoders]
        gaussians = [
            encoder.head(each) for encoder, each in zip(self.encoders, features, strict=True)
        ]
        logits = self.to_logits(jnp.concatenate(features, axis=-1))
        return Mixture.of(jnp.moveaxis(logits, -1, 0), gaussians)
