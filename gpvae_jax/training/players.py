"""The inputs of the training loop: parameter groups, their phases, and the training state."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from gpvae_jax.keys import Key
from gpvae_jax.statistics.running_moments import Tally

Params = dict[str, Any]
Metrics = dict[str, Tally]


class Batch(NamedTuple):
    """The input of a player's loss.

    Attributes:
        x: the examples.
        keys: one key for each, from the step, the update and its index in the training set.
        shared_key: a key for noise that belongs to no example.
        step: the number of earlier batches.
    """

    x: Array
    keys: Key
    shared_key: Key
    step: Array


def make_batch(x: Array, key: Key, step: int = 0) -> Batch:
    """A batch of `x` outside the training loop, with all its keys derived from `key`."""
    return Batch(x, jax.random.split(key, len(x)), key, jnp.int32(step))


class Outcome(NamedTuple):
    """The output of a player's loss. The loop averages the loss and metrics, ignoring padding.

    Attributes:
        loss: one value for each example.
        metrics: named values, each with one entry for each example or a scalar.
        buffers: the new state without a gradient, or None to keep the old.
    """

    loss: Array
    metrics: Mapping[str, Array] = {}
    buffers: Any = None


@dataclasses.dataclass(frozen=True, eq=False)
class Player:
    """A parameter group, with its loss and its optimizer.

    Attributes:
        name: unique among all phases. It prefixes the metrics `<name>_loss` and
            `<name>_gradient_norm`.
        loss: `(params, buffers, batch)` to an `Outcome`. In `Method.stages` it is a function of
            the method, `(method, batch, objective)`.
        owns: the top-level entries of the parameters that it updates. None is all of them.
        optimizer: any Optax optimizer. In `Method.stages`, None selects the run's.
        steps: its updates on each batch.
        slice_size: the maximum number of examples in one call of its loss. The slices' gradients
            are summed, which changes nothing unless an example's loss depends on the rest of its
            batch. Buffers are updated on each slice, and the last is padded with repeated examples.
        learning_rate_scale: multiplies the learning rate of the run's optimizer.
        momentum: β₁ of the run's optimizer.
    """

    name: str
    loss: Callable[..., Outcome]
    owns: tuple[str, ...] | None = None
    optimizer: optax.GradientTransformation | None = None
    steps: int = 1
    slice_size: int | None = None
    learning_rate_scale: float = 1.0
    momentum: float = 0.9

    def __post_init__(self) -> None:
        if isinstance(self.owns, str):
            raise ValueError(f"owns must be a tuple of names, such as ({self.owns!r},).")
        for name in ("steps",) if self.slice_size is None else ("steps", "slice_size"):
            count = getattr(self, name)
            if not isinstance(count, numbers.Integral) or int(count) < 1:
                raise ValueError(f"{name} must be a whole number from 1 up, not {count!r}.")

    def select_params(self, params: Params) -> Params:
        """Selects its parameter group.

        Args:
            params: all the parameters.

        Returns:
            The entries that it updates.
        """
        return params if self.owns is None else {name: params[name] for name in self.owns}

    def get_optimizer(self) -> optax.GradientTransformation:
        """Its optimizer, which the training loop requires."""
        if self.optimizer is None:
            raise ValueError(f"Player {self.name!r} needs an optimizer.")
        return self.optimizer


@dataclasses.dataclass(frozen=True)
class Phase:
    """A part of training in which the same players alternate.

    Attributes:
        players: they update in this order on each batch.
        steps: the number of batches, by default all that remain. In `Method.stages`, a value
            below 1 is a fraction of training.
        enter: transforms the parameters once, before the first step.
    """

    players: Sequence[Player]
    steps: float = math.inf
    enter: Callable[[Params], Params] | None = None


class State(NamedTuple):
    """All that training carries from one step to the next.

    Attributes:
        step: the number of completed batches.
        params: the trainable parameters.
        buffers: state that has no gradient, such as batch statistics.
        optimizers: each player's optimizer state, by name.
        average: a moving average of `params`, if one is kept.
    """

    step: Array
    params: Params
    buffers: Any
    optimizers: dict[str, optax.OptState]
    average: Params | None


def initial_state(
    phases: Sequence[Phase], params: Params, buffers: Any = None, averaged: bool = False
) -> State:
    """Initializes the optimizer of every player.

    Args:
        phases: the phases of training.
        params: the initial parameters.
        buffers: the initial state that has no gradient.
        averaged: whether to keep a moving average of the parameters.

    Returns:
        The state before the first step.
    """
    players = [player for phase in phases for player in phase.players]
    states = {each.name: each.get_optimizer().init(each.select_params(params)) for each in players}
    if len(states) < len(players):
        raise ValueError(f"Players need distinct names, not {[each.name for each in players]}.")
    return State(jnp.zeros((), jnp.int32), params, buffers, states, params if averaged else None)
