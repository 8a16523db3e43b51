"""Estimates the memory that training needs, and refuses a model that would not fit."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from gpvae_jax.devices import memory
from gpvae_jax.errors import InputError
from gpvae_jax.methods import Model
from gpvae_jax.runs.settings import Settings
from gpvae_jax.training import Phase, Player
from gpvae_jax.training.players import make_batch

_MAX_PARAMETERS = 2 * 10**9
# Peak copies of the weights, as measured: the weights and Adam's moments before and after a block,
# the gradient, the best weights, and on the host those of a checkpoint that is being written.
_DEVICE_COPIES, _HOST_COPIES = 10, 7
# Peak activations, as a multiple of those that the forward pass saves. Measured at about 1.
_ACTIVATION_COPIES = 1.25
# Activations of a smaller batch are negligible, and finding their size takes a trace.
_MIN_TRACED_VALUES = 2**20
_MIN_LAYER_WIDTH = 256


def check_footprint(
    abstract_model: Model, phases: Sequence[Phase], settings: Settings, example_count: int
) -> float:
    """Refuses a run that would not fit, and names the option that lowers its memory.

    Args:
        abstract_model: a model with shapes in place of its weights.
        phases: its players.
        settings: those of the run.
        example_count: the size of the training set.

    Returns:
        The estimated peak bytes on a device.
    """
    batch_size = min(settings.batch_size, example_count)
    parts, parameters = abstract_model.method.parts, sum(abstract_model.count_parameters().values())
    smaller_model = _suggest_smaller_model(settings, parts.shape)
    weight_bytes, available = _count_bytes(abstract_model), memory.get_device_memory()
    is_cpu = jax.default_backend() == "cpu"
    state_bytes = weight_bytes * (_DEVICE_COPIES + _HOST_COPIES * is_cpu)
    subject = f"Training {parameters:,} parameters"
    memory.require_memory(state_bytes, available, subject, smaller_model)
    if parameters > _MAX_PARAMETERS:
        raise InputError(f"{subject} is past the limit of {_MAX_PARAMETERS:,}. {smaller_model}")
    width = max(math.prod(parts.shape), parts.latent_dim, _MIN_LAYER_WIDTH)
    if batch_size * width < _MIN_TRACED_VALUES:
        return state_bytes
    size = math.ceil(batch_size / (1 if is_cpu else jax.device_count()))
    saved_bytes = max(
        _measure_activations(abstract_model, player, min(size, player.slice_size or size))
        for phase in phases
        for player in phase.players
    )
    required = state_bytes + _ACTIVATION_COPIES * saved_bytes
    subject = f"{subject} on batches of {batch_size:,}"
    memory.require_memory(required, available, subject, "Lower `batch_size`.")
    return required


def _measure_activations(abstract_model: Model, player: Player, batch_size: int) -> int:
    """The bytes that the forward pass of a player's loss saves for the backward pass."""

    def trace_residuals(model: Model) -> Any:
        batch = make_batch(jnp.zeros((batch_size, *model.method.parts.shape)), jax.random.key(0))

        def compute_loss(owned: Any) -> jax.Array:
            return player.loss(model.params | owned, model.buffers, batch).loss

        return jax.vjp(compute_loss, player.select_params(model.params))[1]

    return _count_bytes(jax.eval_shape(trace_residuals, abstract_model))


def _count_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _suggest_smaller_model(settings: Settings, shape: tuple[int, ...]) -> str:
    options = []
    if math.prod(shape) > 10_000:
        is_image = settings.layout == "image"
        options.append("smaller images (`resize`)" if is_image else "fewer `columns`")
    if "covariance=full" in settings.method:
        options.append("covariance=diagonal in `method`")
    if settings.latent_dim > _MIN_LAYER_WIDTH:
        options.append("a lower `latent_dim`")
    return f"Use {', '.join(options) or 'a lower `encoder_width`'}, or a smaller `method`."
