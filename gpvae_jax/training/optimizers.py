"""The default optimizer and its learning rate schedule."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from gpvae_jax.losses import GPWeights

_WARMUP_FRACTION = 0.05
_MIN_WARMUP_STEPS = 50
# These hold the parameters of distributions, for which zero is no simpler than any other value.
_UNDECAYED = {"likelihood", "prior"}


def default_optimizer(
    steps: int, learning_rate: float, weight_decay: float = 0.0, momentum: float = 0.9
) -> optax.GradientTransformation:
    """AdamW on gradients clipped to norm 1, with a linear warm-up and decay of the rate.

    Args:
        steps: the number of updates, after which the rate is zero.
        learning_rate: the peak of the schedule.
        weight_decay: applies to weight matrices, except those of priors, likelihoods and Λ.
        momentum: Adam's β₁.

    Returns:
        The optimizer.
    """
    schedule = make_learning_rate_schedule(steps, learning_rate)
    return optax.chain(
        optax.stateless(_clip_gradient),
        optax.adamw(schedule, momentum, 0.99, weight_decay=weight_decay, mask=_make_decay_mask),
    )


def make_learning_rate_schedule(steps: int, peak: float) -> optax.Schedule:
    """Rises linearly to `peak`, and then falls linearly to zero at `steps`."""
    warmup = max(int(_WARMUP_FRACTION * steps), min(_MIN_WARMUP_STEPS, steps // 3), 1)

    def get_learning_rate(step: Any) -> jax.Array:
        rising, falling = (step + 1) / warmup, (steps - step) / max(steps - warmup, 1)
        return peak * jnp.clip(jnp.minimum(rising, falling), 0, 1)

    return get_learning_rate


def _clip_gradient(gradient: Any, _: Any) -> Any:
    """`optax.clip_by_global_norm(1)` as one multiplication, which XLA fuses into Adam's passes."""
    return optax.tree.scale(1 / jnp.maximum(optax.tree.norm(gradient), 1), gradient)


def _make_decay_mask(params: Any) -> Any:
    """It excludes `GPWeights`, which the weight KL already regularizes."""

    def is_decayed(path: jax.tree_util.KeyPath, node: Any) -> Any:
        if isinstance(node, GPWeights):
            return jax.tree.map(lambda _: False, node)
        names = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
        return node.ndim >= 2 and _UNDECAYED.isdisjoint(names)

    return jax.tree.map_with_path(is_decayed, params, is_leaf=lambda n: isinstance(n, GPWeights))
