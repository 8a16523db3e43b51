"""The interfaces of a prior and of a posterior."""

import abc
from typing import Any, NamedTuple, Protocol, Self

import jax.numpy as jnp
from jaxtyping import Array, Float

from gpvae_jax.keys import Key


class Distribution(Protocol):
    """A density over one latent code. A prior needs only these two methods."""

    def sample(self, key: Key) -> Float[Array, "d"]:
        """Samples one code.

        Args:
            key: a single key.

        Returns:
            A code of shape `(d,)`.
        """

    def log_prob(self, z: Float[Array, "d"]) -> Float[Array, ""]:
        """Evaluates the normalized log density.

        Args:
            z: a code of shape `(d,)`.

        Returns:
            A scalar.
        """


class WeightedDraws(NamedTuple):
    """Samples for which Σ weight · f(z) is an unbiased, differentiable estimate of E f(z).

    Attributes:
        z: the codes, of shape `(draws, *batch, d)`.
        log_prob: log q(z), of shape `(draws, *batch)`.
        weight: the weights, of shape `(draws, *batch)`. They sum to 1 over the first axis.
    """

    z: Float[Array, "draws *batch d"]
    log_prob: Float[Array, "draws *batch"]
    weight: Float[Array, "draws *batch"]


class Posterior(abc.ABC):
    """A reparameterized density q(z | x), for one example or for a batch of them.

    For several samples of each example, `vmap` over keys.
    """

    @abc.abstractmethod
    def sample_and_log_prob(
        self, key: Key
    ) -> tuple[Float[Array, "*batch d"], Float[Array, "*batch"]]:
        """Samples one code for each example, and evaluates its log density.

        Args:
            key: a single key, or keys of shape `(*batch,)`.

        Returns:
            The codes, of shape `(*batch, d)`, and their log densities, of shape `(*batch,)`.
        """

    @abc.abstractmethod
    def log_prob(self, z: Float[Array, "*batch d"]) -> Float[Array, "*batch"]:
        """Evaluates the log density of one code for each example.

        Args:
            z: codes of shape `(*batch, d)`. A built-in distribution that has no batch axes, such
                as a prior, accepts any `batch`.

        Returns:
            The log densities, of shape `(*batch,)`.
        """

    @abc.abstractmethod
    def free_parameters(self) -> Any:
        """Extracts the parameters that belong to the example, to optimize them for it alone.

        Returns:
            A pytree of unconstrained arrays.
        """

    @abc.abstractmethod
    def with_free_parameters(self, parameters: Any) -> Self:
        """Builds another distribution of the same family.

        Args:
            parameters: a pytree with the structure and shapes of `free_parameters()`.

        Returns:
            The distribution that has those parameters.
        """

    def sample(self, key: Key) -> Float[Array, "*batch d"]:
        """Samples one code for each example.

        Args:
            key: a single key, or keys of shape `(*batch,)`.

        Returns:
            Codes of shape `(*batch, d)`.
        """
        return self.sample_and_log_prob(key)[0]

    def weighted_draws(self, key: Key) -> WeightedDraws:
        """Samples the codes through which an expectation is differentiated.

        Args:
            key: a single key, or keys of shape `(*batch,)`.

        Returns:
            By default, one sample of weight 1 for each example.
        """
        z, log_prob = self.sample_and_log_prob(key)
        return WeightedDraws(z[None], log_prob[None], jnp.ones_like(log_prob)[None])
