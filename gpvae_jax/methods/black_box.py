"""Black-box inference: a sampler for any unnormalized log density, with no data and no decoder."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import pydantic
from jaxtyping import Array, Float

from gpvae_jax import losses, training
from gpvae_jax.distributions import FullRankGaussian, Gaussian, Posterior
from gpvae_jax.errors import InputError
from gpvae_jax.inference.importance import LogJoint
from gpvae_jax.keys import Key, split_each
from gpvae_jax.losses.adversarial import AdversarialObjective, add_variance_floor
from gpvae_jax.networks.adversaries import LatentAdversary
from gpvae_jax.networks.layers import ResidualNetwork
from gpvae_jax.options import Options
from gpvae_jax.statistics.estimates import Estimate, estimate_from_moments
from gpvae_jax.training import Batch, Outcome, Phase, Player
from gpvae_jax.training.players import Params

SamplerMethod = Literal["avb", "avb-prior", "mean-field", "full-rank"]
_STEPS_PER_REPORT = 100
_AVERAGED_FRACTION = 0.1
_GAUSSIAN_LEARNING_RATE = 0.03
# The sampler's location and scale have further to go than its weights.
_AFFINE_SCALE = 5.0
# Draws of the contrast can lie where the density is vanishingly small, or zero.
_MAX_LOG_RATIO = 30.0


class SamplerOptions(Options, frozen=True):
    """The keywords of `fit_sampler`, with their valid ranges."""

    method: SamplerMethod
    steps: int = pydantic.Field(ge=1, le=10**8)
    batch_size: int = pydantic.Field(ge=16, le=2**18)
    learning_rate: float = pydantic.Field(gt=0)
    width: int = pydantic.Field(ge=1, le=8192)
    blocks: int = pydantic.Field(ge=0, le=64)
    adversary_steps: int = pydantic.Field(ge=1, le=100)
    adversary_learning_rate: float = pydantic.Field(gt=0)
    objective: AdversarialObjective
    tempering: float = pydantic.Field(ge=0, lt=1)
    informed: bool
    moment_gradients: bool


@dataclasses.dataclass(frozen=True)
class Sampler:
    """A fitted sampler.

    Attributes:
        steps: the steps that it has been trained for.
        metrics: estimates from its latest steps. An `adversarial_elbo` is no bound.
    """

    steps: int
    metrics: dict[str, Estimate]
    _draw: Callable[[Key], Array] = dataclasses.field(repr=False)

    def sample(self, key: Key, count: int) -> Float[Array, "count d"]:
        """Draws independent points.

        Args:
            key: one key.
            count: the number of draws.

        Returns:
            An array of shape (count, d).
        """
        return self._draw(jax.random.split(key, count))


class _Problem(NamedTuple):
    params: Params
    players: tuple[Player, ...]
    draw: Callable[[Params, Key], Array]


def fit_sampler(
    key: Key,
    log_density: LogJoint,
    start: int | Gaussian,
    *,
    method: SamplerMethod = "avb",
    steps: int = 6000,
    batch_size: int = 512,
    learning_rate: float = 1.5e-4,
    width: int = 128,
    blocks: int = 2,
    adversary_steps: int = 3,
    adversary_learning_rate: float = 2e-3,
    objective: AdversarialObjective = "logistic",
    tempering: float = 0.3,
    informed: bool = True,
    moment_gradients: bool = True,
    on_progress: Callable[[Sampler], object] | None = None,
) -> Sampler:
    """Fits a sampler q by minimizing KL(q ‖ p), where p ∝ exp(log_density).

    Args:
        key: seeds the weights and the noise.
        log_density: one point of shape (d,) to a scalar. It must be finite everywhere, so
            transform any constrained variable.
        start: d, or a Gaussian on the scale of the answer, such as the prior. An integer stands
            for N(0, I). `avb-prior` uses it as its contrast.
        method: a neural sampler with Adaptive Contrast ("avb") or against the prior
            ("avb-prior"), or a Gaussian, which uses only `steps` and `batch_size`.
        steps: the sampler's updates.
        batch_size: the draws in each.
        learning_rate: the peak of the sampler's schedule.
        width: the width of both networks.
        blocks: their number of residual blocks.
        adversary_steps: the adversary's updates for each of the sampler's.
        adversary_learning_rate: the peak of its schedule.
        objective: its loss, "logistic" or "f-gan".
        tempering: the fraction of the steps over which the target changes from `start` to the
            density. Mass can move between modes only while the barriers are low.
        informed: whether the adversary is also given the log density. The paper's is not.
        moment_gradients: whether Adaptive Contrast's gradient passes through the moments.
        on_progress: called with the current sampler, every hundred steps.

    Returns:
        The sampler, with a moving average of its weights.
    """
    options = SamplerOptions.from_arguments(locals())
    prior = start if isinstance(start, Gaussian) else Gaussian.standard(start)
    at_start = jnp.asarray(log_density(prior.mean))
    if at_start.shape or not jnp.isfinite(at_start):
        raise InputError(f"log_density must give one finite number, and gave {at_start}.")
    init_key, train_key = jax.random.split(key)
    make_problem = (
        _make_adversarial_problem if options.method.startswith("avb") else _make_gaussian_problem
    )
    params, players, draw = make_problem(init_key, jax.vmap(log_density), prior, options)
    phases, draw = [Phase(players, options.steps)], jax.jit(draw)
    report_count = math.ceil(options.steps / _STEPS_PER_REPORT)
    draws_per_report = _STEPS_PER_REPORT * options.batch_size
    schedule = training.Schedule(draws_per_report, options.batch_size, report_count)
    state = training.initial_state(phases, params, averaged=True)
    # The players oscillate around their equilibrium, and the average of their weights does not.
    decay = 1 - 1 / max(_AVERAGED_FRACTION * options.steps, 1)
    for latest, tallies in training.train(
        train_key, phases, state, training.blocks(None, schedule), None, decay
    ):
        metrics = {
            name: estimate_from_moments(*tally, "estimate") for name, tally in tallies.items()
        }
        sampler = Sampler(int(latest.step), metrics, functools.partial(draw, latest.average))
        if on_progress:
            on_progress(sampler)
    return sampler


def _make_gaussian_problem(
    key: Key, log_density: LogJoint, prior: Gaussian, options: SamplerOptions
) -> _Problem:
    d = len(prior.mean)
    family: Posterior = Gaussian(jnp.zeros(d), jnp.full(d, 0.25))
    if options.method == "full-rank":
        family = FullRankGaussian(jnp.zeros(d), 0.5 * jnp.eye(d))

    def draw(params: Params, keys: Key) -> tuple[Array, Array]:
        gaussian = family.with_free_parameters(params["sampler"])
        u, log_prob = jax.vmap(gaussian.sample_and_log_prob)(keys)
        return prior.mean[None] + prior.std[None] * u, log_prob - jnp.log(prior.std).sum()

    def loss(params: Params, _: None, batch: Batch) -> Outcome:
        z, log_prob = draw(params, batch.keys)
        elbo = log_density(z) - log_prob
        return Outcome(-elbo, {"elbo": elbo})

    optimizer = training.default_optimizer(options.steps, _GAUSSIAN_LEARNING_RATE)
    player = Player("sampler", loss, ("sampler",), optimizer)
    return _Problem(
        {"sampler": family.free_parameters()}, (player,), lambda *given: draw(*given)[0]
    )


def _make_adversarial_problem(
    key: Key, log_density: LogJoint, prior: Gaussian, options: SamplerOptions
) -> _Problem:
    d = len(prior.mean)
    network: Any = ResidualNetwork(d, options.width, options.blocks, gain=0.1)
    adversary: Any = LatentAdversary(options.width, options.blocks)

    def draw_normal(keys: Key, size: int) -> Array:
        return jax.vmap(lambda key: jax.random.normal(key, (size,)))(keys)

    def draw(params: Params, keys: Key) -> Array:
        noise, (shift, log_scale) = draw_normal(keys, 2 * d), _AFFINE_SCALE * params["affine"]
        shaped = noise[:, :d] + network.apply(params["sampler"], noise)
        return prior.mean[None] + prior.std[None] * (shift + jnp.exp(log_scale) * shaped)

    def get_log_target(z: Array, step: Array) -> Array:
        beta = jnp.minimum((step + 1) / max(options.tempering * options.steps, 1), 1)
        return beta * log_density(z) + (1 - beta) * jax.vmap(prior.log_prob)(z)

    def get_contrast(z: Array) -> Gaussian:
        contrast = Gaussian(z.mean(axis=0), z.var(axis=0)) if options.method == "avb" else prior
        contrast = contrast if options.moment_gradients else jax.lax.stop_gradient(contrast)
        return jax.tree.map(lambda moment: jnp.broadcast_to(moment, z.shape), contrast)

    def apply_adversary(
        params: Params, step: Array, contrast: Gaussian, *groups: Array
    ) -> list[Array]:
        """T at each group of standardized codes, of which the first is the sampler's."""
        outputs = [adversary.apply(params["adversary"], None, u) for u in groups]
        if not options.informed:
            return outputs
        # As q nears p, the best T nears log p/contrast, which is known up to a constant. With
        # that as a term, the network is left to learn only log q/p.
        fixed = add_variance_floor(jax.lax.stop_gradient(contrast))
        known = [
            get_log_target(fixed.mean + fixed.std * u, step) - fixed.log_prob_of_noise(u)
            for u in groups
        ]
        centre = jax.lax.stop_gradient(known[0].mean())
        hints = [_MAX_LOG_RATIO * jnp.tanh((each - centre) / _MAX_LOG_RATIO) for each in known]
        return [
            output + params["trust"] * hint for output, hint in zip(outputs, hints, strict=True)
        ]

    def adversary_loss(params: Params, _: None, batch: Batch) -> Outcome:
        draw_keys, contrast_keys = split_each(batch.keys)
        z = draw(params, draw_keys)
        contrast = get_contrast(z)
        outputs = apply_adversary(
            params,
            batch.step,
            contrast,
            losses.standardize(z, contrast),
            draw_normal(contrast_keys, d),
        )
        return Outcome(losses.adversary_loss(outputs[0], outputs[1], options.objective))

    def sampler_loss(params: Params, _: None, batch: Batch) -> Outcome:
        z = draw(params, batch.keys)
        contrast = get_contrast(z)
        (output,) = apply_adversary(params, batch.step, contrast, losses.standardize(z, contrast))
        ratio = losses.log_ratio(output, options.objective)
        loss = losses.adaptive_contrast_kl(z, contrast, get_log_target(z, batch.step), ratio)
        return Outcome(loss, {"adversarial_elbo": -loss})

    sampler_key, adversary_key = jax.random.split(key)
    params = {
        "sampler": jax.jit(network.init)(sampler_key, jnp.zeros((1, 2 * d))),
        "affine": jnp.zeros((2, 1, d)),
        "adversary": jax.jit(adversary.init)(adversary_key, None, jnp.zeros((1, d))),
        "trust": jnp.zeros(()),
    }
    optimizer = functools.partial(training.default_optimizer, momentum=0.5)
    update_count = options.adversary_steps
    for_adversary = optimizer(options.steps * update_count, options.adversary_learning_rate)
    for_sampler = optimizer(options.steps, options.learning_rate)
    players = (
        Player("adversary", adversary_loss, ("adversary", "trust"), for_adversary, update_count),
        Player("sampler", sampler_loss, ("sampler", "affine"), for_sampler),
    )
    return _Problem(params, players, draw)
