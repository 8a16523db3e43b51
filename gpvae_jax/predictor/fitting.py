"""Trains a column predictor."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from gpvae_jax import training
from gpvae_jax.data.columns.scaling import ColumnScaling
from gpvae_jax.devices import compilation, sharding
from gpvae_jax.keys import content_keys, draw
from gpvae_jax.predictor.gaussian import fit_covariance
from gpvae_jax.predictor.model import ColumnPredictor, compute_targets, predict_linearly
from gpvae_jax.predictor.networks import MEMBER_COUNT, ColumnNetworks, Prediction
from gpvae_jax.training import Batch, Outcome, Phase, Player, Schedule

_STEPS, _MIN_EPOCHS, _BATCH_SIZE = 1500, 3, 128
_LEARNING_RATE, _WEIGHT_DECAY, _AVERAGE_DECAY = 1e-2, 0.1, 0.98
_MAX_HIDDEN_FRACTION = 0.3
_HUBER_DELTA = 2.0
_FOLD_COUNT = 8  # Each member of the ensemble holds out one fold of the rows.
_MAX_VALIDATION_ROWS = 1024
_VALIDATION_COUNT = 15
_PRIOR_GAUSSIAN_WEIGHT, _PRIOR_ROWS = 0.3, 3
_MIN_ERROR = 0.05  # In standard deviations, so that an exact relation cannot dominate a score.


def fit_predictor(
    scaling: ColumnScaling,
    rows: np.ndarray,
    max_epochs: int,
    seed: int,
    on_block: Callable[[], object],
) -> ColumnPredictor:
    """Fits the networks and the Gaussian, and weights them by their errors on held-out rows.

    Args:
        scaling: has the types of the columns.
        rows: compact rows, in a random order.
        max_epochs: the most passes over them.
        seed: seeds the weights and the noise.
        on_block: called after each block of steps.

    Returns:
        The predictor.
    """
    epochs = max(math.ceil(_STEPS * _BATCH_SIZE / len(rows)), _MIN_EPOCHS)
    schedule = Schedule(len(rows), _BATCH_SIZE, min(epochs, max_epochs), seed)
    networks, moments = ColumnNetworks(scaling.arrays), _compute_moments(scaling, rows)
    describe = compilation.jit_for_one_call(functools.partial(_describe_rows, networks, moments))
    all_targets, is_held_out = jax.device_get(describe(rows[: _FOLD_COUNT * _MAX_VALIDATION_ROWS]))
    indices = np.flatnonzero(is_held_out.any(axis=0) | (len(rows) < 100))[:_MAX_VALIDATION_ROWS]
    params, amounts = _train_networks(networks, moments, rows, indices, schedule, on_block)

    covariances = np.stack([fit_covariance(each) for each in all_targets.swapaxes(0, 1)])
    targets = all_targets[indices]
    linear = predict_linearly(covariances, targets)
    errors, differences = (np.ma.masked_invalid(targets - amounts), linear - amounts)
    prior = _PRIOR_ROWS * (errors**2).mean(axis=0) + 1e-9
    weights = ((errors * differences).sum(axis=0) + _PRIOR_GAUSSIAN_WEIGHT * prior) / (
        np.sum(differences**2, axis=0, where=~errors.mask) + prior
    )
    weights = weights.filled(_PRIOR_GAUSSIAN_WEIGHT).clip(0, 1)
    typical_errors = abs(errors - weights * differences).mean(axis=0).filled(1)
    typical_errors += _compute_min_errors(scaling, moments)
    return ColumnPredictor(scaling.arrays, params, moments, covariances, weights, typical_errors)


def _train_networks(
    networks: ColumnNetworks,
    moments: np.ndarray,
    rows: np.ndarray,
    validation_indices: np.ndarray,
    schedule: Schedule,
    on_block: Callable[[], object],
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The weights, and their predicted amounts for the validation rows.

    A column that is noise overfits long before another has converged, so each group of columns
    keeps the weights from its own best step.
    """
    best, groups = networks.init(schedule.seed), networks.groups
    optimizer = training.default_optimizer(schedule.steps, _LEARNING_RATE, _WEIGHT_DECAY)
    loss = functools.partial(_compute_loss, networks, moments)
    phases = [Phase([Player("predictor", loss, optimizer=optimizer)])]
    initial = jax.jit(functools.partial(training.initial_state, phases, averaged=True))(best)
    key, blocks = jax.random.key(schedule.seed), training.blocks(rows, schedule)
    validate = compilation.get_program(_validate, networks)
    validation = sharding.put_on_devices((moments, rows[validation_indices]))
    best_losses, next_step = np.full(groups.max() + 1, np.inf), 0.0
    best_amounts = np.zeros((len(validation_indices), 2, len(groups)))
    for state, _ in training.train(key, phases, initial, blocks, None, _AVERAGE_DECAY):
        on_block()
        if (step := int(state.step)) < min(next_step, schedule.steps):
            continue
        next_step = step + schedule.steps / _VALIDATION_COUNT
        params, (losses, amounts) = jax.device_get(
            (state.average, validate(state.average, *validation))
        )
        losses = np.bincount(groups, losses)
        is_better = losses <= best_losses
        best_losses[is_better] = losses[is_better]
        best_amounts = np.where(is_better[groups], amounts, best_amounts)
        best = {name: np.where(is_better[:, None, None], params[name], best[name]) for name in best}
    return best, best_amounts


def _compute_moments(scaling: ColumnScaling, rows: np.ndarray) -> np.ndarray:
    bounds = [each.to_model_scale(np.array(each.bounds)) for each in scaling.columns]
    low, high = np.array(bounds, np.float32).T
    amounts = np.ma.array(rows, float, mask=~((rows >= low) & (rows <= high)))
    mean, std = amounts.mean(axis=0).filled(0), amounts.std(axis=0).filled(0)
    return np.array([low, high, mean, np.where(std > 0, std, 1)], np.float32)


def _compute_min_errors(scaling: ColumnScaling, moments: np.ndarray) -> np.ndarray:
    """At least half a step, since a whole number or level that is off by one is no anomaly."""
    steps = scaling.arrays.step.copy()
    for index, column in enumerate(scaling.columns):
        if column.type == "ordinal" and len(column.levels) > 1:
            steps[index] = np.median(np.diff(column.levels)) / column.scale
    _, _, mean, std = moments
    units = np.stack([std, np.hypot(1, mean) * scaling.arrays.spread])
    return np.maximum(steps / 2 / units, _MIN_ERROR)


def _describe_rows(networks: ColumnNetworks, moments: Any, x: Array) -> tuple[Array, Array]:
    """The targets of `x`, and for each member the rows that it holds out, by their contents."""
    folds = jax.random.key_data(content_keys(jax.random.key(0), x))[:, 0] % _FOLD_COUNT
    targets = jax.vmap(functools.partial(compute_targets, networks.columns, moments))(x)
    return targets, folds[None] == jnp.arange(MEMBER_COUNT)[:, None]


def _compute_cell_losses(
    networks: ColumnNetworks, predictions: Prediction, targets: Array, x: Array
) -> Array:
    """The loss for each member, row and column. It is 0 where there is no target."""

    def compute_row(prediction: Prediction, targets: Array, x: Array) -> Array:
        errors = jnp.where(jnp.isnan(targets), 0, prediction.amounts - jnp.nan_to_num(targets))
        surprisal = networks.compute_surprisal(prediction.probabilities, x)
        regression = optax.huber_loss(errors, delta=_HUBER_DELTA).sum(axis=0)
        return jnp.where(networks.columns.is_amount | jnp.isnan(x), regression, surprisal)

    return jax.vmap(jax.vmap(compute_row), (0, None, None))(predictions, targets, x)


def _compute_loss(
    networks: ColumnNetworks, moments: np.ndarray, params: Any, buffers: None, batch: Batch
) -> Outcome:
    """Hides more cells from the networks, so that they learn to do without any of them."""
    noise = draw(jax.random.uniform, batch.keys, (len(batch.x), batch.x.shape[1] + 1))
    inputs = jnp.where(noise[:, 1:] < _MAX_HIDDEN_FRACTION * noise[:, :1], jnp.nan, batch.x)
    targets, is_held_out = _describe_rows(networks, moments, batch.x)
    losses = _compute_cell_losses(networks, networks.apply(params, inputs), targets, batch.x)
    return Outcome(jnp.sum(losses.sum(axis=-1), axis=0, where=~is_held_out))


def _validate(networks: ColumnNetworks, params: Any, moments: Array, x: Array) -> Any:
    """Each column's total loss and each row's amounts, from the member that held the row out."""
    predictions = networks.apply(params, x)
    targets, is_held_out = _describe_rows(networks, moments, x)
    losses = _compute_cell_losses(networks, predictions, targets, x)
    amounts = predictions.amounts[is_held_out.argmax(axis=0), jnp.arange(len(x))]
    return sharding.replicate((losses.sum(axis=(0, 1), where=is_held_out[..., None]), amounts))
