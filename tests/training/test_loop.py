import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, strategies

from gpvae_jax import losses, training
from gpvae_jax.errors import DivergedError
from gpvae_jax.training import Outcome, Phase, Player, Schedule, Tally

DATA = np.arange(10, dtype=np.float32)[:, None]
KEY = jax.random.key(0)


def make_distance_loss(name, target):
    def loss(params, _, batch):
        return Outcome(0.5 * (params[name] - target(params, batch)) ** 2 * jnp.ones(len(batch.x)))

    return loss


def run_training(phases, params, schedule, buffers=None, averaged=False, stream=False):
    state = training.initial_state(phases, params, buffers, averaged)
    return list(training.train(KEY, phases, state, training.blocks(DATA, schedule, stream=stream)))


@given(strategies.integers(1, 700), strategies.integers(1, 40), strategies.integers(0, 30))
def test_every_example_is_seen_once_an_epoch_from_any_start(examples, batch_size, start):
    data, schedule = np.arange(examples)[:, None], Schedule(examples, batch_size, epochs=2)

    def steps_from(start):
        return {
            step: np.asarray(block.x)[row, :, 0][np.asarray(block.mask)[row]].tolist()
            for block in training.blocks(data, schedule, start, stream=True)
            for row, step in enumerate(block.steps)
            if step >= start
        }

    steps = steps_from(0)
    assert list(steps) == list(range(schedule.steps))
    assert max(map(len, steps.values())) == min(batch_size, examples)
    seen = np.concatenate(list(steps.values())).reshape(2, examples)
    np.testing.assert_array_equal(np.sort(seen), [np.arange(examples)] * 2)
    assert steps_from(start) == {step: batch for step, batch in steps.items() if step >= start}


def test_padding_counts_in_neither_the_gradient_nor_the_metrics():
    def loss(params, _, batch):
        return Outcome(0.5 * (params["a"] - batch.x[:, 0]) ** 2, {"x": batch.x[:, 0]})

    schedule = Schedule(10, 4, epochs=1)
    ((state, metrics),) = run_training(
        [Phase((Player("a", loss, ("a",), optax.sgd(1.0)),), 3)], {"a": 0.0}, schedule
    )
    positions, _ = schedule.batches(0, 3)
    assert state.params["a"] == pytest.approx(positions[2, :2].mean())
    assert metrics["x"] == pytest.approx((10, 4.5, 82.5))
    # At a rate of 1, each gradient is the distance from the previous batch's mean to this one's.
    means = [0, positions[0].mean(), positions[1].mean(), positions[2, :2].mean()]
    assert metrics["a_gradient_norm"][:2] == pytest.approx((3, np.abs(np.diff(means)).mean()))


@pytest.mark.parametrize("slice_size", [1, 3])
def test_slices_change_neither_the_weights_nor_the_metrics(slice_size):
    def loss(params, calls, batch):
        noise = jax.vmap(jax.random.normal)(batch.keys) + jax.random.normal(batch.shared_key)
        errors = params["a"] * batch.x[:, 0] - noise
        return Outcome(errors**2, {"error": errors, "shared": params["a"]}, calls + 1)

    def trained(size):
        player = Player("a", loss, ("a",), optax.sgd(0.01), slice_size=size)
        ((state, metrics),) = run_training([Phase((player,), 2)], {"a": 1.0}, Schedule(10, 7, 1), 0)
        return (state.params, metrics), state.buffers

    (whole, _), (sliced, calls) = trained(None), trained(slice_size)
    chex.assert_trees_all_close(sliced, whole, rtol=1e-4)
    assert calls == 2 * math.ceil(7 / slice_size)


@pytest.mark.parametrize("name", ["steps", "slice_size"])
@pytest.mark.parametrize("count", [0, 2.5])
def test_a_player_refuses_what_is_no_count(name, count):
    with pytest.raises(ValueError, match=f"{name} must be a whole number"):
        Player("a", make_distance_loss("a", None), ("a",), optax.sgd(1.0), **{name: count})


def test_players_alternate_and_change_only_their_own():
    first = Player(
        "a", make_distance_loss("a", lambda params, _: params["b"]), ("a",), optax.sgd(0.5), steps=2
    )
    second = Player(
        "b", make_distance_loss("b", lambda params, _: params["a"]), ("b",), optax.sgd(0.1)
    )
    params = {"a": 0.0, "b": 8.0, "c": 1.0}
    ((state, _),) = run_training([Phase((first, second), 1)], params, Schedule(10, 10, 1))
    assert state.params == pytest.approx({"a": 6, "b": 7.8, "c": 1})


def test_phases_buffers_and_the_average_survive_a_restart_within_a_block():
    def counting(params, count, batch):
        return Outcome(-params["a"] * jnp.ones(len(batch.x)), buffers=count + 1)

    phases = [
        Phase((Player("slow", counting, ("a",), optax.sgd(1.0)),), 3),
        Phase(
            (Player("fast", counting, ("a",), optax.sgd(10.0)),),
            7,
            lambda params: {"a": -params["a"]},
        ),
    ]
    schedule = Schedule(10, 2, epochs=2)
    states = [state for state, _ in run_training(phases, {"a": 0.0}, schedule, 0, averaged=True)]
    assert [(int(s.step), float(s.params["a"]), int(s.buffers)) for s in states] == [
        (3, 3, 3),
        (5, 17, 5),
        (10, 67, 10),
    ]
    assert 57 < states[-1].average["a"] < 67
    *_, (resumed, _) = training.train(KEY, phases, states[0], training.blocks(DATA, schedule, 3))
    chex.assert_trees_all_equal(resumed, states[-1])


def test_streaming_changes_nothing_and_noise_is_fresh_on_every_update():
    def noisy(params, seen, batch):
        noise = jax.vmap(jax.random.normal)(batch.keys)
        loss = (params["a"] - batch.x[:, 0] - noise) ** 2
        return Outcome(loss, buffers=jnp.concatenate([seen[len(noise) :], noise]))

    phases = [Phase((Player("a", noisy, ("a",), optax.adam(0.1), steps=2),), 4)]
    resident, streamed = (
        run_training(phases, {"a": 0.0}, Schedule(10, 5, 2), jnp.zeros(40), stream=stream)
        for stream in (False, True)
    )
    chex.assert_trees_all_equal(resident, streamed)
    assert len(np.unique(resident[-1][0].buffers)) == 40


def test_a_state_that_is_not_finite_is_never_yielded():
    loss = make_distance_loss("a", lambda _, batch: jnp.where(batch.step == 3, jnp.nan, 1.0))
    phases = [Phase((Player("a", loss, ("a",), optax.sgd(0.1)),), 6)]
    state = training.initial_state(phases, {"a": 0.0})
    loop = training.train(KEY, phases, state, training.blocks(DATA, Schedule(10, 5, 3)))
    assert next(loop)[0].step == 2
    with pytest.raises(DivergedError, match="steps 3 to 4"):
        next(loop)


def test_tallies_merge_without_cancelling():
    values = 1e4 + jnp.arange(8.0)
    halves = [Tally.of(values, jnp.arange(8) < 3), Tally.of(values, jnp.arange(8) >= 3)]
    np.testing.assert_allclose(Tally().merge(halves[0]).merge(halves[1]), [8, 10003.5, 42])


@pytest.mark.parametrize("covariance", ["diagonal", "low-rank", "full"])
def test_weight_decay_excludes_biases_distribution_parameters_and_gp_weights(covariance):
    matrix = jnp.ones((2, 2))
    gp_weights = optax.tree.ones_like(losses.GPWeights.init(KEY, 2, 3, covariance))
    params = {"kernel": matrix, "bias": jnp.ones(2), "prior": {"means": matrix}, "gp": gp_weights}
    optimizer = training.default_optimizer(1, learning_rate=0.1, weight_decay=1.0)
    updates, _ = optimizer.update(optax.tree.zeros_like(params), optimizer.init(params), params)
    assert [name for name, update in updates.items() if optax.tree.norm(update)] == ["kernel"]
