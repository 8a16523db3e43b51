"""`iaf:K`: K inverse autoregressive flows (Kingma et al., 2016)."""

from typing import Annotated

from jax import Array
from pydantic import Field

from gpvae_jax.distributions import AutoregressiveFlow, MaskedLayer
from gpvae_jax.keys import Key
from gpvae_jax.methods.core.method import Method
from gpvae_jax.methods.core.parts import GaussianEncoder
from gpvae_jax.networks.layers import dense


class InverseAutoregressive(Method):
    """The encoder gives a Gaussian, and a context that steers the flows.

    Attributes:
        flows: the number of flows.
        hidden: the hidden units of each, or twice the latent dimension if that is more.
        context: the length of the context.
    """

    flows: Annotated[int, Field(ge=1, le=64)] = 2
    hidden: Annotated[int, Field(ge=1, le=8192)] = 64
    context: Annotated[int, Field(ge=1, le=8192)] = 32

    def setup(self) -> None:
        super().setup()
        d = self.parts.latent_dim
        self.encoder = GaussianEncoder(self.parts)
        self.to_context = dense(self.context)
        self.layers = tuple(
            self.param(f"flow_{depth}", MaskedLayer.init, d, self.context, max(self.hidden, 2 * d))
            for depth in range(self.flows)
        )

    def posterior(self, x: Array, key: Key) -> AutoregressiveFlow:
        features = self.encoder.features(x)
        return AutoregressiveFlow(
            self.encoder.head(features), self.to_context(features), self.layers
        )
