"""The part of training that runs on the devices: a pure function for a block of steps."""

import contextlib
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from gpvae_jax.devices import precision, sharding
from gpvae_jax.keys import Key, example_keys
from gpvae_jax.statistics.running_moments import Tally
from gpvae_jax.training.gradients import compute_mean_gradient
from gpvae_jax.training.players import Batch, Metrics, Player, State

Prepare = Callable[[Array, Key], Array]


class StepOptions(NamedTuple):
    """The static options of a step. `train` describes them."""

    prepare: Prepare | None = None
    average_decay: float = 0.99
    bfloat16: bool = False


class BlockInputs(NamedTuple):
    """The arrays that a block of steps reads.

    Attributes:
        key_data: the raw data of the run's root key.
        state: the state before the first step.
        batches: `x`, `position` and `mask` of a `Block`.
    """

    key_data: Array
    state: State
    batches: tuple[Array, Array, Array]


class BlockOutputs(NamedTuple):
    """The state after a block, its metrics, and whether the losses and weights are finite."""

    state: State
    metrics: Metrics
    is_finite: Array


def run_block(
    players: tuple[Player, ...],
    options: StepOptions,
    inputs: BlockInputs,
    start_row: Array,
    stop_row: Array,
) -> BlockOutputs:
    """Takes a step on each batch from `start_row` up to `stop_row`."""

    @jax.jit  # `eval_shape` and the loop then share one trace.
    def take_step(state: State, x: Array, indices: Array, mask: Array) -> tuple[State, Metrics]:
        step_key = jax.random.fold_in(jax.random.wrap_key_data(inputs.key_data), state.step)
        data_key, *player_keys = jax.random.split(step_key, len(players) + 1)
        if options.prepare:
            x = options.prepare(x, example_keys(data_key, indices))
        metrics: Metrics = {}
        for player, key in zip(players, player_keys, strict=True):
            state, player_metrics = _apply_updates(player, key, state, x, indices, mask)
            metrics |= player_metrics
        return _increment_step(state, options.average_decay), metrics

    def run_row(row: Array, carry: tuple[State, Tally]) -> tuple[State, Tally]:
        state, total = carry
        state, metrics = take_step(state, *jax.tree.map(operator.itemgetter(row), inputs.batches))
        # One merge of stacked metrics takes fewer kernels than one merge for each.
        return state, total.merge(jax.tree.map(lambda *each: jnp.stack(each), *metrics.values()))

    in_bfloat16 = jax.default_matmul_precision(precision.BFLOAT16)
    with in_bfloat16 if options.bfloat16 else contextlib.nullcontext():
        first_batch = jax.tree.map(operator.itemgetter(0), inputs.batches)
        _, names = take_step.eval_shape(inputs.state, *first_batch)
        initial = inputs.state, Tally(*jnp.zeros((3, len(names))))
        state, total = jax.lax.fori_loop(start_row, stop_row, run_row, initial)
    totals = {name: jax.tree.map(operator.itemgetter(i), total) for i, name in enumerate(names)}
    checked = [state.params, [totals[f"{player.name}_loss"].mean for player in players]]
    is_finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(checked)]).all()
    return sharding.replicate(BlockOutputs(state, totals, is_finite))


def _apply_updates(
    player: Player, key: Key, state: State, x: Array, indices: Array, mask: Array
) -> tuple[State, Metrics]:
    def apply_update(state: State, keys: Key) -> tuple[State, Metrics]:
        batch = Batch(x, example_keys(keys[0], indices), keys[1], state.step)
        gradient, outcome = compute_mean_gradient(player, state.params, state.buffers, batch, mask)
        owned = player.select_params(state.params)
        updates, optimizer_state = player.get_optimizer().update(
            gradient, state.optimizers[player.name], owned
        )
        state = state._replace(
            params=state.params | optax.apply_updates(owned, updates),
            buffers=outcome.buffers,
            optimizers=state.optimizers | {player.name: optimizer_state},
        )
        values = {**outcome.metrics, f"{player.name}_loss": outcome.loss}
        metrics = {name: Tally.of(each, mask) for name, each in values.items()}
        # It counts once for each step, or its standard error would be understated.
        norm = Tally.of(optax.tree.norm(gradient), jnp.ones(1, bool))
        return state, metrics | {f"{player.name}_gradient_norm": norm}

    state, metrics = jax.lax.scan(apply_update, state, jax.random.split(key, (player.steps, 2)))
    return state, jax.tree.map(operator.itemgetter(-1), metrics)


def _increment_step(state: State, average_decay: float) -> State:
    step = state.step + 1
    if state.average is None:
        return state._replace(step=step)
    # A lower decay in the first steps keeps the initial weights out of the average.
    rate = jnp.maximum(1 - average_decay, 10 / (step + 9))
    return state._replace(
        step=step, average=optax.incremental_update(state.params, state.average, rate)
    )
