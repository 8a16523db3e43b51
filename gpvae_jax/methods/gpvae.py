"""`gpvae`: an encoder whose errors are Gaussian processes (Kim, 2022)."""

from typing import Annotated, Literal

import flax.linen as nn
from jax import Array
from pydantic import Field

from gpvae_jax import losses
from gpvae_jax.distributions import Gaussian
from gpvae_jax.keys import Key, split_each
from gpvae_jax.losses import ElboTerms, GPMoments, GPWeights
from gpvae_jax.losses.gp_weights import CovarianceForm
from gpvae_jax.methods.core.method import Method, Objective
from gpvae_jax.methods.core.parts import Features, GaussianEncoder
from gpvae_jax.networks import GPHead
from gpvae_jax.training import Batch


class GPVAE(Method):
    """An ordinary encoder, corrected by two more trunks whose last layers are random.

    Attributes:
        covariance: the form of the covariances of those last layers.
        rank: the rank of the "low-rank" form.
        log_term: whether E log s² is exact, or sampled as in the paper.
        initial_variance: the variance of each random weight before training.
    """

    covariance: CovarianceForm = "diagonal"
    rank: Annotated[int, Field(ge=1, le=256)] = 4
    log_term: Literal["exact", "sampled"] = "exact"
    initial_variance: Annotated[float, Field(gt=0, le=1)] = 1e-5

    def setup(self) -> None:
        super().setup()
        self.encoder = GaussianEncoder(self.parts)
        self.mean_features = Features(self.parts)
        self.scale_features = Features(self.parts)

    @nn.compact
    def weights(self, features: int) -> GPWeights:
        """Creates or reads the random weights.

        Args:
            features: their number, p.

        Returns:
            Λ.
        """
        return self.param("gp_weights", self._initial_weights, features)

    def moments(self, x: Array) -> GPMoments:
        base = self.encoder(x)
        mean_factor, scale_factor = GPHead.feature_scales
        mean_features = mean_factor * self.mean_features(x)
        scale_features = scale_factor * self.scale_features(x)
        weights = self.weights(mean_features.shape[-1])
        return losses.gp_moments(weights, base.mean, base.std, mean_features, scale_features)

    def posterior(self, x: Array, key: Key) -> Gaussian:
        return self.moments(x).marginal

    def terms(self, batch: Batch, objective: Objective) -> ElboTerms:
        return self.terms_of_moments(self.moments(batch.x), batch, objective)

    def terms_of_moments(self, moments: GPMoments, batch: Batch, objective: Objective) -> ElboTerms:
        draw_keys, log_term_keys = split_each(batch.keys)
        marginal = self.terms_of(moments.marginal, batch.x, draw_keys)
        excess = losses.kl_excess(moments, log_term_keys if self.log_term == "sampled" else None)
        weight_kl = losses.weight_kl(self.get_variable("params", "gp_weights"))
        return marginal._replace(kl=marginal.kl + excess, weight_kl=weight_kl / objective.examples)

    def diagnostics(self, x: Array, key: Key) -> dict[str, Array]:
        moments = self.moments(x)
        return {
            "uncertainty": moments.mean_variance.sum(axis=-1),
            "scale_uncertainty": moments.scale_variance.sum(axis=-1),
        }

    def _initial_weights(self, key: Key, features: int) -> GPWeights:
        d, variance = self.parts.latent_dim, self.initial_variance
        return GPWeights.init(key, d, features, self.covariance, rank=self.rank, variance=variance)
