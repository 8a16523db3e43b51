"""`rme:K`: a mixture that grows by one small component at a time (Kim and Pavlovic, 2020)."""

import functools
from collections.abc import Sequence
from typing import Annotated, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from gpvae_jax.distributions import Mixture, Posterior
from gpvae_jax.keys import Key, fold_each
from gpvae_jax.methods.core.method import Method, Objective
from gpvae_jax.methods.core.parts import GaussianEncoder
from gpvae_jax.networks.layers import dense
from gpvae_jax.training import Batch, Outcome, Phase, Player

_MIN_WEIGHT, _MAX_WEIGHT = 0.001, 0.1
# The reward moves a new component far from the posterior. It starts with a small weight and a low
# learning rate, or its draws would destabilize the decoder.
_INITIAL_LOGIT = -4.0
_COMPONENT_RATE = 0.25


class RecursiveMixture(Method):
    """Q_k = (1 − ε_k(x)) Q_{k−1} + ε_k(x) q_k, where q_k is rewarded for differing from Q_{k−1}.

    Attributes:
        components: the number of encoders, q_0 included.
        warm_start: the fraction of training in which q_0 and the decoder are a plain VAE. The
            other components then start as copies of q_0.
        max_reward: the most KL(q_k ‖ Q_{k−1}) that a component is rewarded for.
    """

    components: Annotated[int, Field(ge=1, le=32)] = 2
    warm_start: Annotated[float, Field(ge=0, lt=1)] = 0.2
    max_reward: Annotated[float, Field(ge=0)] = 500.0

    def setup(self) -> None:
        super().setup()
        self.encoder = [GaussianEncoder(self.parts) for _ in range(self.components)]
        self.share = {str(k): _MixingWeight() for k in range(1, self.components)}

    def stages(self) -> Sequence[Phase]:
        cls, core = type(self), ("encoder_0", "decoder")
        players = [Player("model", cls.loss, core)]
        for k in range(1, self.components):
            encoder, weight = f"encoder_{k}", f"share_{k}"
            loss = functools.partial(cls.component_loss, k=k)
            players.append(Player(encoder, loss, (encoder,), learning_rate_scale=_COMPONENT_RATE))
            players.append(Player(weight, functools.partial(cls.weight_loss, k=k), (weight,)))
        return [
            Phase([Player("warm_start", cls.plain_loss, core)], steps=self.warm_start),
            Phase(players, enter=_copy_first_encoder),
        ]

    def posterior(self, x: Array, key: Key) -> Mixture:
        return self.get_mixture(x, self.components - 1)

    def get_mixture(self, x: Array, last: int) -> Mixture:
        """Q_last."""
        flat = self.parts.flat_input(x)
        log_weights = [jnp.zeros(flat.shape[:-1])]
        for k in range(1, last + 1):
            weight = self.share[str(k)](flat)
            log_weights = [*(each + jnp.log1p(-weight) for each in log_weights), jnp.log(weight)]
        return Mixture.of(jnp.stack(log_weights), [each(x) for each in self.encoder[: last + 1]])

    def plain_loss(self, batch: Batch, objective: Objective) -> Outcome:
        return self._compute_outcome(self.encoder[0](batch.x), batch, objective)

    def loss(self, batch: Batch, objective: Objective) -> Outcome:
        """Trains q_0 on its own ELBO, and the decoder on the mixture's.

        They update together. With alternating updates, each would react to the other's momentum,
        and they would oscillate in the directions in which an encoder and a decoder can cancel.
        """
        fixed = jax.lax.stop_gradient(self.get_model())
        first = self.encoder[0](batch.x)
        encoder_loss = fixed.apply(type(self)._compute_outcome, first, batch, objective).loss
        outcome = self._compute_outcome(fixed.posterior(batch.x, batch.keys), batch, objective)
        gradient_only = encoder_loss - jax.lax.stop_gradient(encoder_loss)
        return outcome._replace(loss=outcome.loss + gradient_only)

    def component_loss(self, batch: Batch, objective: Objective, k: int) -> Outcome:
        component = self.encoder[k](batch.x)
        outcome = self._compute_outcome(component, batch, objective)
        z, log_prob = component.sample_and_log_prob(fold_each(batch.keys, 1))
        divergence = log_prob - self.get_mixture(batch.x, k - 1).log_prob(z)
        return Outcome(outcome.loss - jnp.minimum(divergence, self.max_reward))

    def weight_loss(self, batch: Batch, objective: Objective, k: int) -> Outcome:
        return Outcome(self._compute_outcome(self.get_mixture(batch.x, k), batch, objective).loss)

    def _compute_outcome(self, posterior: Posterior, batch: Batch, objective: Objective) -> Outcome:
        terms = self.terms_of(posterior, batch.x, fold_each(batch.keys, 0))
        return objective.outcome(terms, batch.step)


class _MixingWeight(nn.Module):
    """ε_k(x), from ten hidden units."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        logit = dense(1, 0.1)(nn.leaky_relu(dense(10)(x)))[..., 0]
        return _MIN_WEIGHT + (_MAX_WEIGHT - _MIN_WEIGHT) * nn.sigmoid(logit + _INITIAL_LOGIT)


def _copy_first_encoder(params: dict[str, Any]) -> dict[str, Any]:
    return params | {name: params["encoder_0"] for name in params if name.startswith("encoder_")}
