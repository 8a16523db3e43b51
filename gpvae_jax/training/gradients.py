"""The gradient of a player's loss on a batch, computed whole or in slices."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax
from jax import Array

from gpvae_jax.devices.micro_batches import scan_slices
from gpvae_jax.training.players import Batch, Outcome, Params, Player


def compute_mean_gradient(
    player: Player, params: Params, buffers: Any, batch: Batch, mask: Array
) -> tuple[Params, Outcome]:
    """The gradient of the mean loss where `mask` is true, and an outcome with the next buffers."""
    weights = mask / mask.sum()
    if not player.slice_size or player.slice_size >= len(mask):
        return _compute_weighted_gradient(player, params, buffers, batch, weights)

    def accumulate(carry: Any, examples: Any, slice_mask: Array) -> tuple[Any, Outcome]:
        (total, buffers), (x, keys, weights) = carry, examples
        gradient, outcome = _compute_weighted_gradient(
            player, params, buffers, batch._replace(x=x, keys=keys), weights * slice_mask
        )
        metrics = {
            name: jnp.broadcast_to(each, weights.shape) for name, each in outcome.metrics.items()
        }
        return (optax.tree.add(total, gradient), outcome.buffers), Outcome(outcome.loss, metrics)

    initial = optax.tree.zeros_like(player.select_params(params)), buffers
    (gradient, buffers), outcome = scan_slices(
        accumulate, initial, (batch.x, batch.keys, weights), player.slice_size
    )
    return gradient, outcome._replace(buffers=buffers)


def _compute_weighted_gradient(
    player: Player, params: Params, buffers: Any, batch: Batch, weights: Array
) -> tuple[Params, Outcome]:
    def compute_loss(owned: Params) -> tuple[Array, Outcome]:
        outcome = player.loss(params | owned, buffers, batch)
        chex.assert_equal_shape([outcome.loss, weights])
        return jnp.sum(weights * outcome.loss), outcome

    gradient, outcome = jax.grad(compute_loss, has_aux=True)(player.select_params(params))
    return gradient, outcome._replace(buffers=buffers) if outcome.buffers is None else outcome
