"""`avb`, `avb-prior` and `aae`: a neural sampler, trained against an adversary.

See Mescheder, Nowozin and Geiger (2017), and Makhzani et al. (2016) for `aae`.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal

import jax
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from gpvae_jax import losses
from gpvae_jax.distributions import Gaussian
from gpvae_jax.keys import Key, draw, split_each
from gpvae_jax.losses import ElboTerms
from gpvae_jax.losses.adversarial import AdversarialObjective, add_variance_floor
from gpvae_jax.methods.core.method import Method, Objective
from gpvae_jax.methods.core.parts import Features
from gpvae_jax.networks import adversaries, samplers
from gpvae_jax.networks.samplers import Draw
from gpvae_jax.training import Batch, Outcome, Phase, Player

_ADVERSARIES = {
    "inner-product": adversaries.InnerProductAdversary,
    "residual": adversaries.ResidualAdversary,
    "latent": adversaries.LatentAdversary,
}
# The shortfall in nats, and the accuracy, past which the adversary is said to lag.
_MAX_SHORTFALL, _MAX_ACCURACY = 0.5, 0.97
_REMEDY = "Its estimate is too high. Try avb, with more adversary_steps or a lower shape_pace."


class AVBPrior(Method):
    """The adversary tells draws of q(z | x) from draws of the prior.

    Attributes:
        adversary_steps: the adversary's steps for each of the model's.
        sampler: a sum of small noise networks, or one network of the features and the noise.
        adversary: the form of T(x, z).
        objective: what the adversary minimizes.
        width: the width of the adversary.
        bases: the number of the basis sampler's noise networks.
        adversary_pace: the adversary's learning rate, as a multiple of the model's.
        shape_pace: how fast the sampler may depart from a Gaussian.
        momentum: Adam's β₁ for both players. Against the prior, more makes them overshoot.
    """

    adversary_steps: Annotated[int, Field(ge=1, le=100)] = 1
    sampler: Literal["basis", "noise"] = "basis"
    adversary: Literal["inner-product", "residual", "latent"] = "inner-product"
    objective: AdversarialObjective = "logistic"
    width: Annotated[int, Field(ge=1, le=8192)] = 128
    bases: Annotated[int, Field(ge=1, le=256)] = 8
    adversary_pace: Annotated[float, Field(gt=0)] = 1.0
    shape_pace: Annotated[float, Field(gt=0)] = 0.007
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.5

    estimate_name: ClassVar[str] = "adversarial_elbo"
    # This loss narrows the sampler, so its unrefined bound would favour the first epochs.
    selection_refine_steps: ClassVar[int] = 4

    def setup(self) -> None:
        super().setup()
        d = self.parts.latent_dim
        self.features = Features(self.parts)
        self.encoder = (
            samplers.BasisSampler(d, self.shape_pace, self.bases)
            if self.sampler == "basis"
            else samplers.NoiseSampler(d, self.shape_pace)
        )
        self.critic = _ADVERSARIES[self.adversary](self.width)

    def stages(self) -> Sequence[Phase]:
        make_player = functools.partial(Player, momentum=self.momentum)
        adversary = make_player(
            "adversary",
            type(self).adversary_loss,
            ("critic",),
            steps=self.adversary_steps,
            learning_rate_scale=self.adversary_pace,
        )
        model = make_player("model", type(self).loss, ("features", "encoder", "decoder"))
        return [Phase([adversary, model])]

    def posterior(self, x: Array, key: Key) -> Gaussian:
        """The Gaussian with the sampler's moments. Unlike the sampler, it has a density."""
        return add_variance_floor(self.draw(x, key).moments)

    def draw(self, x: Array, key: Key, moment_key: Key | None = None) -> Draw:
        """A draw of the sampler. Outside training its moments come from fixed noise."""
        return self.encoder(
            self.features(x), key, jax.random.key(0) if moment_key is None else moment_key
        )

    def code(self, x: Array, key: Key) -> Array:
        return self.draw(x, key).z

    def terms(self, batch: Batch, objective: Objective) -> ElboTerms:
        return self._estimate_terms(batch.x, self.draw(batch.x, batch.keys, batch.shared_key))

    def loss(self, batch: Batch, objective: Objective) -> Outcome:
        return objective.outcome(self.terms(batch, objective), batch.step, self.estimate_name)

    def adversary_loss(self, batch: Batch, objective: Objective) -> Outcome:
        draw_keys, contrast_keys = split_each(batch.keys)
        drawn = self.draw(batch.x, draw_keys, batch.shared_key)
        codes = jnp.stack([self.get_adversary_input(drawn), self.sample_contrast(contrast_keys)])
        on_posterior, on_contrast = self._apply_adversary(batch.x, codes)
        ratios = [losses.log_ratio(each, self.objective) for each in (on_posterior, on_contrast)]
        metrics = {"adversary_accuracy": 0.5 * (ratios[0] > 0) + 0.5 * (ratios[1] < 0)}
        if (minimum := self.get_min_log_ratio(drawn)) is not None:
            metrics["adversary_shortfall"] = minimum - ratios[0]
        return Outcome(losses.adversary_loss(on_posterior, on_contrast, self.objective), metrics)

    def diagnostics(self, x: Array, key: Key) -> dict[str, Array]:
        return {self.estimate_name: losses.elbo(*self._estimate_terms(x, self.draw(x, key)))}

    def remarks(self, metrics: Mapping[str, float]) -> list[str]:
        accuracy, shortfall = metrics["adversary_accuracy"], metrics.get("adversary_shortfall")
        if shortfall is not None and shortfall > _MAX_SHORTFALL:
            verdict = f"lags: it misses at least {shortfall:.1f} nats of KL. {_REMEDY}"
        elif accuracy > _MAX_ACCURACY:
            verdict = (
                f"lags: it tells nearly all draws apart, and then understates the KL. {_REMEDY}"
            )
        elif shortfall is None:
            verdict = "may lag: for this method that cannot be measured."
        else:
            verdict = "keeps up, as far as can be measured."
        return [f"The adversary (right about {accuracy:.0%} of draws) {verdict}"]

    def get_adversary_input(self, drawn: Draw) -> Array:
        """The adversary's input for a draw of the sampler."""
        return drawn.z

    def sample_contrast(self, keys: Key) -> Array:
        """Draws of the distribution that it must distinguish from those."""
        return jax.vmap(self.decoder.prior_distribution().sample)(keys)

    def estimate_kl(self, x: Array, drawn: Draw) -> Array:
        """The adversary's estimate of KL(q ‖ p)."""
        return losses.log_ratio(
            self._apply_adversary(x, self.get_adversary_input(drawn)), self.objective
        )

    def get_min_log_ratio(self, drawn: Draw) -> Array | None:
        """A lower bound on the true E log q/contrast, where one is known.

        Nothing with q's moments has more entropy than the Gaussian, or less KL to a Gaussian.
        """
        kl = self.closed_form_kl(add_variance_floor(drawn.moments))
        return None if kl is None or self.adversary == "latent" else kl.sum(axis=-1)

    def _estimate_terms(self, x: Array, drawn: Draw) -> ElboTerms:
        return ElboTerms(
            self.decoder.log_likelihood(x, drawn.z), self.spread(self.estimate_kl(x, drawn))
        )

    def _apply_adversary(self, x: Array, codes: Array) -> Array:
        return self.critic(self.parts.flat_input(x), codes)


class AVB(AVBPrior):
    """Adaptive Contrast: the adversary tells standardized draws of q(z | x) from N(0, I).

    Attributes:
        moment_gradients: whether gradients pass through the moments. The authors stop them.
    """

    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    moment_gradients: bool = True

    selection_refine_steps: ClassVar[int] = 0

    def draw(self, x: Array, key: Key, moment_key: Key | None = None) -> Draw:
        z, moments = super().draw(x, key, moment_key)
        return Draw(z, moments if self.moment_gradients else jax.lax.stop_gradient(moments))

    def get_adversary_input(self, drawn: Draw) -> Array:
        return losses.standardize(*drawn)

    def sample_contrast(self, keys: Key) -> Array:
        return draw(jax.random.normal, keys, (*keys.shape, self.parts.latent_dim))

    def estimate_kl(self, x: Array, drawn: Draw) -> Array:
        log_prior = self.decoder.log_prior(drawn.z)
        return losses.adaptive_contrast_kl(*drawn, log_prior, super().estimate_kl(x, drawn))

    def get_min_log_ratio(self, drawn: Draw) -> Array:
        return jnp.zeros(drawn.z.shape[:-1])


class AAE(AVBPrior):
    """The adversarial autoencoder. Its adversary sees no example, so its objective is no ELBO."""

    adversary: Literal["latent"] = "latent"

    estimate_name: ClassVar[str] = "adversarial_objective"
