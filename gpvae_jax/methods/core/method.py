"""What a method of inference defines: a posterior, and the losses that train it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

from gpvae_jax import losses
from gpvae_jax.distributions import Gaussian, Posterior
from gpvae_jax.keys import Key, split_each
from gpvae_jax.losses import ElboTerms
from gpvae_jax.methods.core.model import Model
from gpvae_jax.methods.core.parts import Decoder, Parts
from gpvae_jax.training import Batch, Outcome, Phase, Player


@dataclasses.dataclass(frozen=True)
class Objective:
    """How the terms of the ELBO become a loss.

    Attributes:
        examples: the size of the training set.
        kl_weight: the weight of the KL, or an Optax schedule of it.
        warmup_steps: the steps over which a factor on that weight rises from zero to one.
        free_bits: the nats that are free of each dimension's KL, as a mean over the batch.
    """

    examples: int
    kl_weight: optax.ScalarOrSchedule = 1.0
    warmup_steps: int = 0
    free_bits: float = 0.0

    def get_kl_weight(self, step: Array | int) -> Array:
        """The weight of the KL at a step.

        Args:
            step: counted from 0.

        Returns:
            A scalar.
        """
        weight = self.kl_weight(step) if callable(self.kl_weight) else self.kl_weight
        return weight * jnp.minimum((step + 1) / max(self.warmup_steps, 1), 1)

    def outcome(self, terms: ElboTerms, step: Array, name: str = "elbo") -> Outcome:
        """Weights the terms.

        Args:
            terms: those of a batch.
            step: `Batch.step`.
            name: the name of the unweighted ELBO among the metrics.

        Returns:
            The loss, with the unweighted ELBO and its terms as metrics.
        """
        kl = terms.kl
        if self.free_bits:
            mean = kl.mean(axis=tuple(range(kl.ndim - 1)), keepdims=True)
            kl = jnp.where(mean < self.free_bits, self.free_bits, kl)
        loss = -losses.elbo(terms.log_likelihood, self.get_kl_weight(step) * kl, terms.weight_kl)
        metrics = {
            name: losses.elbo(*terms),
            "reconstruction": terms.log_likelihood,
            "kl": terms.kl.sum(axis=-1),
        }
        if isinstance(terms.weight_kl, Array):
            metrics["weight_kl"] = terms.weight_kl
        return Outcome(loss, metrics)


class Method(nn.Module):
    """The base of every method. A subclass adds its encoder in `setup`, and defines `posterior`.

    Its fields after `parts` are its options, and the first is the K of `name:K`.

    Attributes:
        parts: the networks, likelihood and prior.
    """

    parts: Parts

    # The steps that refine the posterior before its bound ranks the epochs.
    selection_refine_steps: ClassVar[int] = 0

    def setup(self) -> None:
        self.decoder = Decoder(self.parts)

    def posterior(self, x: Array, key: Key) -> Posterior:
        """Computes the posterior that is scored.

        Args:
            x: one example or a batch, on the model's scale.
            key: one key, or one for each example.

        Returns:
            q(z | x). It has a density, so its scores are true bounds.
        """
        raise NotImplementedError

    def code(self, x: Array, key: Key) -> Array:
        """Draws from the encoder.

        Args:
            x: one example or a batch, on the model's scale.
            key: one key, or one for each example.

        Returns:
            A code for each example.
        """
        posterior_key, draw_key = split_each(key)
        return self.posterior(x, posterior_key).sample(draw_key)

    def terms(self, batch: Batch, objective: Objective) -> ElboTerms:
        """Computes the terms of the training objective.

        Args:
            batch: a training batch.
            objective: the run's weights for the terms.

        Returns:
            The unweighted terms, for each example.
        """
        posterior_keys, draw_keys = split_each(batch.keys)
        return self.terms_of(self.posterior(batch.x, posterior_keys), batch.x, draw_keys)

    def loss(self, batch: Batch, objective: Objective) -> Outcome:
        """Computes the loss of the player "model".

        Args:
            batch: a training batch.
            objective: the run's weights for the terms.

        Returns:
            One loss for each example, and the metrics.
        """
        return objective.outcome(self.terms(batch, objective), batch.step)

    def stages(self) -> Sequence[Phase]:
        """The phases of training. By default, one player trains every weight on `loss`."""
        return [Phase([Player("model", type(self).loss)])]

    def diagnostics(self, x: Array, key: Key) -> dict[str, Array]:
        """Computes estimates for `evaluate` and `encode` to report.

        Args:
            x: one example or a batch, on the model's scale.
            key: one key, or one for each example.

        Returns:
            Named arrays with one value for each example.
        """
        return {}

    def remarks(self, metrics: Mapping[str, float]) -> list[str]:
        """Comments on a finished run.

        Args:
            metrics: the training means of the last epoch.

        Returns:
            Messages for the user.
        """
        return []

    def get_model(self) -> Model:
        """The method with its current weights, as a pytree with pure functions.

        Use it under `jax.grad`, `jax.lax.scan` or `jax.lax.stop_gradient`, as an encoder that
        probes the decoder must. It neither uses nor updates the statistics of the batch.
        """
        return Model(self.clone(), dict(self.variables))

    def terms_of(self, posterior: Posterior, x: Array, key: Key) -> ElboTerms:
        """Computes the terms of a posterior's ELBO.

        Args:
            posterior: any posterior of `x`.
            x: one example or a batch, on the model's scale.
            key: one key, or one for each example.

        Returns:
            The terms. The KL is in closed form where it has one.
        """
        draws = posterior.weighted_draws(key)
        log_likelihood = jnp.sum(draws.weight * self.decoder.log_likelihood(x, draws.z), axis=0)
        kl = self.closed_form_kl(posterior)
        if kl is None:
            log_ratio = draws.log_prob - self.decoder.log_prior(draws.z)
            kl = self.spread(jnp.sum(draws.weight * log_ratio, axis=0))
        return ElboTerms(log_likelihood, kl)

    def closed_form_kl(self, posterior: Posterior) -> Array | None:
        """Computes KL(posterior ‖ prior) exactly.

        Args:
            posterior: any posterior.

        Returns:
            The KL for each dimension, or None unless both are diagonal Gaussians.
        """
        prior = self.decoder.prior_distribution()
        if not (isinstance(posterior, Gaussian) and isinstance(prior, Gaussian)):
            return None
        mean, std = (
            jnp.broadcast_to(each, posterior.mean.shape) for each in (prior.mean, prior.std)
        )
        return losses.gaussian_kl((posterior.mean - mean) / std, posterior.variance / std**2)

    def spread(self, kl: Array) -> Array:
        """Divides a KL equally among the latent dimensions.

        Args:
            kl: one value for each example.

        Returns:
            An array of shape (..., latent_dim) with that sum.
        """
        d = self.parts.latent_dim
        return jnp.broadcast_to(kl[..., None] / d, (*kl.shape, d))

    def __call__(self, batch: Batch) -> None:
        """Calls every network once, which is how Flax creates their weights."""
        self.decoder.log_joint(batch.x, jnp.zeros((len(batch.x), self.parts.latent_dim)))
        self.posterior(batch.x, batch.keys)
        self.diagnostics(batch.x, batch.keys)
