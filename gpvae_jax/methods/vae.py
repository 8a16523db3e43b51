"""`vae`: the ordinary variational autoencoder (Kingma and Welling, 2014)."""

from jax import Array

from gpvae_jax.distributions import Gaussian
from gpvae_jax.keys import Key
from gpvae_jax.methods.core.method import Method
from gpvae_jax.methods.core.parts import GaussianEncoder


class VAE(Method):
    """A diagonal Gaussian from one pass of an encoder."""

    def setup(self) -> None:
        super().setup()
        self.encoder = GaussianEncoder(self.parts)

    def posterior(self, x: Array, key: Key) -> Gaussian:
        return self.encoder(x)
