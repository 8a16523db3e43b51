"""The independent choices that make a model, and the encoder and decoder built from them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpvae_jax.distributions import Distribution, Gaussian, Likelihood
from gpvae_jax.errors import InputError
from gpvae_jax.keys import Key
from gpvae_jax.networks import GaussianHead
from gpvae_jax.networks.layers import apply_with_one_batch_axis, flatten


@dataclasses.dataclass(frozen=True, eq=False)
class Parts:
    """Everything about a model except its method of inference.

    Attributes:
        shape: the shape of one example.
        latent_dim: the length of the code.
        trunk: maps a batch of examples to features. Each encoder gets a copy with its own weights.
        decoder: maps a batch of codes to the likelihood's inputs.
        likelihood: p(x | z).
        prior: p(z), or a module that returns it if it has weights. None is N(0, I).
        encoder_input: what the trunks see of x, such as log(1 + x) for counts. It has no NaN.
        log_jacobian: added to log p(x | z), to state it in the data's own units. For a row it may
            have a term for each column, which a missing value leaves out.
        frozen_decoder: whether training leaves the decoder, likelihood and prior as they are.
        is_factor_analysis: whether p(x, z) is Gaussian, with a row of a table as x.
    """

    shape: tuple[int, ...]
    latent_dim: int
    trunk: nn.Module
    decoder: nn.Module
    likelihood: Likelihood
    prior: Distribution | nn.Module | None = None
    encoder_input: Callable[[Array], Array] = jnp.asarray
    log_jacobian: float | np.ndarray = 0.0
    frozen_decoder: bool = False
    is_factor_analysis: bool = False

    def find_missing(self, x: Array) -> Array | bool:
        """Marks the missing values. Only a table's row can have them.

        Args:
            x: one example or a batch, on the model's scale.

        Returns:
            A mask that broadcasts against `x`.
        """
        return len(self.shape) == 1 and jnp.isnan(x)

    def flat_input(self, x: Array) -> Array:
        """Flattens what the trunks see.

        Args:
            x: one example or a batch, on the model's scale.

        Returns:
            The `encoder_input` of each example, in one axis.
        """
        return self.encoder_input(x).reshape(*x.shape[: -len(self.shape)], -1)


class Features(nn.Module):
    """A copy of the trunk, for examples with any number of batch axes.

    Attributes:
        parts: has the trunk.
    """

    parts: Parts

    @nn.compact
    def __call__(self, x: Array) -> Array:
        chex.assert_shape(x, (..., *self.parts.shape))
        trunk = self.parts.trunk.copy(name="trunk")
        return apply_with_one_batch_axis(
            lambda batch: flatten(trunk(self.parts.encoder_input(batch))), x, len(self.parts.shape)
        )


class GaussianEncoder(nn.Module):
    """An ordinary encoder: examples to a `Gaussian`, through its `features` and its `head`.

    Attributes:
        parts: has the trunk and the length of the code.
    """

    parts: Parts

    def setup(self) -> None:
        self.features = Features(self.parts)
        self.head = GaussianHead(self.parts.latent_dim)

    def __call__(self, x: Array) -> Gaussian:
        return self.head(self.features(x))


class Decoder(nn.Module):
    """The generative model p(z) p(x | z). A code may have more leading axes than its example."""

    parts: Parts

    def setup(self) -> None:
        parts = self.parts
        self.network = parts.decoder.copy(parent=None, name=None)
        self.likelihood = self.param("likelihood", lambda _: parts.likelihood.init(parts.shape))
        prior = parts.prior
        self.prior = prior.copy(parent=None, name=None) if isinstance(prior, nn.Module) else None

    def __call__(self, z: Array) -> Array:
        """The likelihood's inputs."""
        chex.assert_shape(z, (..., self.parts.latent_dim))
        return apply_with_one_batch_axis(self._decode, z, 1)

    def typical(self, z: Array) -> Array:
        """The centre of p(x | z)."""
        mean = jax.vmap(self.parts.likelihood.mean, (None, 0))
        return apply_with_one_batch_axis(lambda codes: mean(self.likelihood, self(codes)), z, 1)

    def sample(self, key: Key, z: Array) -> Array:
        """A draw from p(x | z), for one code."""
        return self.parts.likelihood.sample(key, self.likelihood, self(z))

    def prior_distribution(self) -> Distribution:
        if self.prior is not None:
            return self.prior()
        given: Any = self.parts.prior
        return Gaussian.standard(self.parts.latent_dim) if given is None else given

    def log_prior(self, z: Array) -> Array:
        prior, expected = self.prior_distribution(), (self.parts.latent_dim,)
        shape = (
            jax.eval_shape(prior.sample, jax.random.key(0)).shape
            if self.is_initializing()
            else expected
        )
        if shape != expected:
            raise InputError(
                f"The prior draws codes of shape {shape}, but `latent_dim` is {expected[0]}."
            )
        log_prior = apply_with_one_batch_axis(jax.vmap(prior.log_prob), z, 1)
        chex.assert_shape(log_prior, z.shape[:-1], custom_message="A prior scores a whole code.")
        return log_prior

    def value_log_likelihoods(self, x: Array, z: Array) -> Array:
        """log p(x | z) for each value of x, without the log-Jacobian. It is 0 for a missing one."""
        shape, output = self.parts.shape, self(z)
        chex.assert_shape(z, (..., *x.shape[: -len(shape)], None))
        x = jnp.broadcast_to(x, (*z.shape[:-1], *shape))
        is_missing = self.parts.find_missing(x)
        log_prob: Any = self.parts.likelihood.log_prob
        for _ in z.shape[:-1]:
            log_prob = jax.vmap(log_prob, (None, 0, 0))
        values = log_prob(self.likelihood, output, jnp.where(is_missing, 0, x))
        chex.assert_equal_shape([values, x], custom_message="A likelihood scores each value.")
        return jnp.where(is_missing, 0, values)

    def log_likelihood(self, x: Array, z: Array) -> Array:
        values = self.value_log_likelihoods(x, z).reshape(*z.shape[:-1], -1)
        # On the CPU, XLA fuses a plain sum with the likelihood into a kernel that loops over the
        # channels innermost, and takes a quarter of the time of importance sampling.
        total = jnp.dot(values, jnp.ones(values.shape[-1]), precision="highest")
        log_jacobian: Any = self.parts.log_jacobian
        if np.ndim(log_jacobian):
            log_jacobian = jnp.dot(1.0 - jnp.isnan(x), log_jacobian, precision="highest")
        return total + jnp.broadcast_to(log_jacobian, total.shape)

    def log_joint(self, x: Array, z: Array) -> Array:
        return self.log_likelihood(x, z) + self.log_prior(z)

    def _decode(self, codes: Array) -> Array:
        if self.parts.frozen_decoder and not self.is_initializing():
            # Applied on its own, it neither uses nor updates the statistics of this batch.
            output: Any = self.parts.decoder.apply(self.network.variables, codes)
        else:
            output = self.network(codes)
        shape = get_output_shape(self.parts.shape, self.parts.likelihood)
        given = output.shape[1:]
        if given not in (shape, (math.prod(shape),)) and (*given, 1) != shape:
            raise InputError(
                f"The decoder gives shape {given} for each code, but the likelihood needs "
                f"{shape}, or those numbers in one axis."
            )
        return output.reshape(codes.shape[0], *shape)


def get_output_shape(shape: tuple[int, ...], likelihood: Likelihood) -> tuple[int, ...]:
    """The shape that a decoder gives for examples of this shape."""
    return (*shape[:-1], likelihood.output_size or shape[-1] * likelihood.outputs)
