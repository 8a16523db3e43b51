"""`gpvae-residual`: a GP encoder whose features see the decoder's error. Not in the paper.

Kim's features see only x, so they can learn no more than a wider encoder could, and they overfit
as it does. The decoder's gradient at the initial mean is as informative for a new example as for a
trained one.
"""

from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from gpvae_jax import losses
from gpvae_jax.losses import ElboTerms, GPMoments
from gpvae_jax.methods.core.method import Objective
from gpvae_jax.methods.gpvae import GPVAE
from gpvae_jax.networks.layers import dense
from gpvae_jax.training import Batch

# These were chosen on MNIST's validation split.
_FEATURES = 128
_FIRST_STEP = 0.4
_MAX_GRADIENT = 8.0
_RESIDUAL_GAIN = 3.0


class ResidualGP(GPVAE):
    """One trunk, and one pass forward and back through the decoder.

    Attributes:
        anchor: the weight of a term that trains the initial mean on its own log joint. Without it,
            that mean drifts to wherever its gradient is most informative, and scores far lower.
    """

    anchor: Annotated[float, Field(ge=0, le=1)] = 0.15

    def setup(self) -> None:
        super().setup()
        self.of_pull = nn.Dense(_FEATURES, use_bias=False)
        self.gate, self.of_scale = dense(_FEATURES), dense(_FEATURES)
        # The anchor and the ELBO disagree on where the codes' centre belongs. With only the
        # encoder's bias between them, the codes would drift away from the prior.
        self.offset = self.param("offset", nn.initializers.zeros, (self.parts.latent_dim,))

    def moments(self, x: Array) -> GPMoments:
        return self._compute_moments_and_anchor(x)[0]

    def terms(self, batch: Batch, objective: Objective) -> ElboTerms:
        moments, anchor = self._compute_moments_and_anchor(batch.x)
        terms = self.terms_of_moments(moments, batch, objective)
        return terms._replace(log_likelihood=terms.log_likelihood + self.anchor * anchor)

    def _compute_moments_and_anchor(self, x: Array) -> tuple[GPMoments, Array]:
        """The anchor is zero, but has the gradient of log p(x, b) in the initial mean b."""
        features = self.encoder.features(x)
        base = self.encoder.head(features)
        fixed = jax.lax.stop_gradient(base)
        gradient, residual = self._probe_decoder(x, fixed.mean)
        scaled_gradient = fixed.std * gradient
        scaled_gradient *= jax.lax.rsqrt(
            1 + jnp.mean(scaled_gradient**2, axis=-1, keepdims=True) / _MAX_GRADIENT**2
        )
        in_stds = losses.gp_moments(
            self.weights(_FEATURES),
            _FIRST_STEP * scaled_gradient,
            jnp.ones_like(scaled_gradient),
            _RESIDUAL_GAIN
            * residual
            * self.of_pull(scaled_gradient)
            * jnp.tanh(self.gate(features)),
            jnp.tanh(self.of_scale(features)),
        )
        moments = GPMoments(
            base.mean + base.std * in_stds.mean + jnp.broadcast_to(self.offset, base.mean.shape),
            base.variance * in_stds.mean_variance,
            base.std * in_stds.scale,
            base.variance * in_stds.scale_variance,
        )
        return moments, jnp.sum(gradient * (base.mean - fixed.mean), axis=-1)

    def _probe_decoder(self, x: Array, z: Array) -> tuple[Array, Array]:
        """∇ log p(x, z), and the root mean square of the residual at z. Neither has a gradient."""
        fixed = jax.lax.stop_gradient(self.get_model())
        gradient = jax.grad(lambda z: fixed.log_joint(x, z).sum())(z)
        typical = jnp.where(self.parts.find_missing(x), jnp.nan, fixed.typical(z))
        residual = self.parts.flat_input(x) - self.parts.flat_input(typical)
        return gradient, jnp.sqrt(jnp.mean(residual**2, axis=-1, keepdims=True))
