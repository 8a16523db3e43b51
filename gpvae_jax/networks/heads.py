"""Heads: the last layer of an encoder, which maps features to a distribution over codes."""

import flax.linen as nn
from jaxtyping import Array, Float

from gpvae_jax import losses
from gpvae_jax.distributions import Gaussian
from gpvae_jax.keys import Key
from gpvae_jax.losses import GPMoments, GPWeights
from gpvae_jax.losses.gp_weights import CovarianceForm
from gpvae_jax.networks.layers import dense

# softplus(−2) = 0.13. From a standard deviation of 1, the noise dominates the mean and the
# posterior stays collapsed for whole epochs.
_INITIAL_STD_LOGIT = -2.0
_MIN_STD = 1e-6


class GaussianHead(nn.Module):
    """Maps features to a diagonal Gaussian. Its softplus, unlike exp, cannot overflow.

    Attributes:
        latent_dim: d, the latent dimension.
    """

    latent_dim: int

    @nn.compact
    def __call__(self, features: Float[Array, "*batch p"]) -> Gaussian:
        """Computes the posterior.

        Args:
            features: an array of shape `(*batch, p)`.

        Returns:
            A Gaussian whose mean has shape `(*batch, d)`.
        """
        mean = dense(self.latent_dim, name="mean")(features)
        logit = dense(self.latent_dim, 0.1, name="std")(features) + _INITIAL_STD_LOGIT
        return Gaussian(mean, (nn.softplus(logit) + _MIN_STD) ** 2)


class GPHead(nn.Module):
    """A `GaussianHead` with Gaussian-process corrections to its mean and scale (Kim, 2022).

    Its parameters are `base`, the `GaussianHead`, and `gp_weights`, a `GPWeights`. Exclude the
    latter from weight decay, since `weight_kl` already regularizes it.

    Attributes:
        latent_dim: d, the latent dimension.
        covariance: the form of the weights' covariances: "diagonal", "low-rank" or "full".
        rank: the rank of the "low-rank" form.
        initial_variance: the variance of each random weight before training.
        feature_scales: the factors that multiply `mean_features` and `scale_features`. Adam moves
            all of a row's weights at once, so on unscaled features of order one, a single step
            would change a standard deviation by several times its size.
    """

    latent_dim: int
    covariance: CovarianceForm = "diagonal"
    rank: int = 4
    initial_variance: float = 1e-5
    feature_scales: tuple[float, float] = (0.1, 0.01)

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "*batch hidden"],
        mean_features: Float[Array, "*batch p"] | None = None,
        scale_features: Float[Array, "*batch p"] | None = None,
    ) -> GPMoments:
        """Computes the encoder's moments.

        Args:
            features: the input of the base encoder, of shape `(*batch, hidden)`.
            mean_features: ψm before scaling, of shape `(*batch, p)`. The default is `features`.
            scale_features: ψs before scaling, of shape `(*batch, p)`. The default is `features`.

        Returns:
            The moments, each of shape `(*batch, d)`. Their `marginal` is the posterior, and
            `losses.averaged_kl` gives their KL.
        """
        base = GaussianHead(self.latent_dim, name="base")(features)
        mean_factor, scale_factor = self.feature_scales
        mean_features = mean_factor * (features if mean_features is None else mean_features)
        scale_features = scale_factor * (features if scale_features is None else scale_features)
        weights = self.param("gp_weights", self._init_weights, mean_features.shape[-1])
        return losses.gp_moments(weights, base.mean, base.std, mean_features, scale_features)

    def weight_kl(self) -> Float[Array, ""]:
        """Computes the KL of the random weights. During `init`, call the head first.

        Returns:
            A scalar. Divide it by the size of the training set for `losses.elbo`.
        """
        if not self.has_variable("params", "gp_weights"):
            raise ValueError("GPHead has no gp_weights yet. Call it on features before weight_kl.")
        return losses.weight_kl(self.get_variable("params", "gp_weights"))

    def _init_weights(self, key: Key, p: int) -> GPWeights:
        d, variance = self.latent_dim, self.initial_variance
        return GPWeights.init(key, d, p, self.covariance, rank=self.rank, variance=variance)
