"""Gaussians over the latent code."""

import dataclasses
import math
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gpvae_jax.distributions.base import Posterior
from gpvae_jax.distributions.shapes import check_shapes, map_log_prob
from gpvae_jax.keys import Key, draw, split_each

LOG_TWO_PI = math.log(2 * math.pi)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Gaussian(Posterior):
    """N(mean, diag variance).

    Attributes:
        mean: the means, of shape `(*batch, d)`.
        variance: the variances, of shape `(*batch, d)`.
    """

    mean: Float[Array, "*batch d"]
    variance: Float[Array, "*batch d"]

    @classmethod
    def standard(cls, *shape: int) -> Self:
        """Builds N(0, I).

        Args:
            *shape: `d` for a prior, or `*batch, d`.

        Returns:
            A Gaussian whose mean has that shape.
        """
        return cls(jnp.zeros(shape), jnp.ones(shape))

    @property
    def std(self) -> Float[Array, "*batch d"]:
        """The standard deviations, of shape `(*batch, d)`."""
        return jnp.sqrt(self.variance)

    def sample_and_log_prob(self, key: Key) -> tuple[Array, Array]:
        check_shapes(mean=self.mean, variance=self.variance)
        noise = draw(jax.random.normal, key, self.mean.shape)
        # The density is computed from the noise, since z − mean cancels at a tiny variance.
        return self.mean + self.std * noise, self.log_prob_of_noise(noise)

    def log_prob(self, z: Array) -> Array:
        check_shapes(mean=self.mean, variance=self.variance)
        shape = self.mean.shape
        return map_log_prob(lambda z: self.log_prob_of_noise((z - self.mean) / self.std), z, shape)

    def log_prob_of_noise(self, noise: Float[Array, "*batch d"]) -> Float[Array, "*batch"]:
        """Evaluates the log density at mean + std · noise.

        Args:
            noise: standardized codes, of shape `(*batch, d)`.

        Returns:
            The log densities, of shape `(*batch,)`.
        """
        return -0.5 * jnp.sum(noise**2 + jnp.log(self.variance) + LOG_TWO_PI, axis=-1)

    def free_parameters(self) -> tuple[Array, Array]:
        return self.mean, jnp.log(self.variance)

    def with_free_parameters(self, parameters: tuple[Array, Array]) -> Self:
        mean, log_variance = parameters
        return type(self)(mean, jnp.exp(log_variance))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class FullRankGaussian(Posterior):
    """N(mean, L Lᵀ), without batch axes.

    Attributes:
        mean: the mean, of shape `(d,)`.
        cholesky: a matrix of shape `(d, d)` whose lower triangle is L.
    """

    mean: Float[Array, "d"]
    cholesky: Float[Array, "d d"]

    def sample_and_log_prob(self, key: Key) -> tuple[Array, Array]:
        diagonal = self._get_diagonal()
        noise = jax.random.normal(key, self.mean.shape)
        return self.mean + jnp.tril(self.cholesky) @ noise, diagonal.log_prob_of_noise(noise)

    def log_prob(self, z: Array) -> Array:
        def compute_log_prob(z: Array) -> Array:
            noise = jax.scipy.linalg.solve_triangular(self.cholesky, z - self.mean, lower=True)
            return diagonal.log_prob_of_noise(noise)

        diagonal = self._get_diagonal()
        return map_log_prob(compute_log_prob, z, self.mean.shape)

    def free_parameters(self) -> tuple[Array, Array, Array]:
        return self.mean, jnp.log(jnp.abs(jnp.diag(self.cholesky))), self.cholesky

    def with_free_parameters(self, parameters: tuple[Array, Array, Array]) -> Self:
        mean, log_diagonal, lower = parameters
        return type(self)(mean, jnp.diag(jnp.exp(log_diagonal)) + jnp.tril(lower, -1))

    def _get_diagonal(self) -> Gaussian:
        """The diagonal Gaussian with the same log-determinant."""
        check_shapes(("d",), mean=self.mean)
        check_shapes(2 * self.mean.shape, cholesky=self.cholesky)
        return Gaussian(self.mean, jnp.diag(self.cholesky) ** 2)


def match_moments(posterior: Posterior, key: Key, draws: int = 256) -> Gaussian:
    """Approximates a posterior by the diagonal Gaussian with its mean and variance.

    Args:
        posterior: a posterior over codes of shape `(*batch, d)`.
        key: a single key, or keys of shape `(*batch,)`.
        draws: the number of samples that estimate the moments.

    Returns:
        `posterior` itself if it is a `Gaussian`, or else the estimate.
    """
    if isinstance(posterior, Gaussian):
        return posterior
    z = jax.vmap(posterior.sample)(split_each(key, draws))
    return Gaussian(z.mean(axis=0), z.var(axis=0, ddof=1))
