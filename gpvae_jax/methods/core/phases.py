"""Binds a method's phases to a run, so that the training loop can run them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import optax

from gpvae_jax.errors import InputError
from gpvae_jax.methods.core.method import Method, Objective
from gpvae_jax.methods.core.model import Model
from gpvae_jax.training import Batch, Outcome, Phase, Player

_DROPOUT_STREAM = 2**31 - 1


def bind_phases(
    model: Model,
    objective: Objective,
    step_count: int,
    make_optimizer: Callable[[Player, int], optax.GradientTransformation],
    slice_size: int | None = None,
) -> tuple[Phase, ...]:
    """Gives the phases of a method their lengths, optimizers and pure losses.

    Args:
        model: the model, which may have shapes in place of its weights.
        objective: how the ELBO's terms are weighted.
        step_count: the length of training.
        make_optimizer: `(player, its number of updates)` to its optimizer.
        slice_size: that of each player that has none.

    Returns:
        Phases for `training.train`, without the players that have nothing to train.
    """
    method, phases, remaining = model.method, [], step_count
    trainable = set(model.params) - ({"decoder"} if method.parts.frozen_decoder else set())
    for phase in method.stages():
        length = round(min(phase.steps * (step_count if phase.steps < 1 else 1), remaining))
        players = tuple(
            dataclasses.replace(
                player,
                loss=functools.partial(_apply_loss, method, player.loss, objective),
                owns=tuple(sorted(owned)),
                optimizer=make_optimizer(player, max(length * player.steps, 1)),
                slice_size=player.slice_size or slice_size,
            )
            for player in phase.players
            if (owned := trainable.intersection(_get_checked_names(model, player)))
        )
        phases.append(Phase(players, length, phase.enter))
        remaining -= length
    if remaining:
        raise InputError(
            f"The phases of {type(method).__name__} cover {step_count - remaining:,} of "
            f"{step_count:,} steps. Give the last Phase no steps, so that it runs to the end."
        )
    return tuple(phases)


def _get_checked_names(model: Model, player: Player) -> tuple[str, ...]:
    """The submodules that `player` owns. A misspelt name would leave weights untrained."""

    def check_submodule(method: Method, name: str) -> None:
        # A submodule without weights, such as the linear trunk, is not among the parameters.
        if not isinstance(getattr(method, name, None), nn.Module):
            raise InputError(
                f"The player {player.name!r} owns {name!r}, but the method has only "
                f"{', '.join(model.params)}. Correct the player's owns."
            )

    for name in set(player.owns or ()) - model.params.keys():
        check = functools.partial(check_submodule, name=name)
        jax.eval_shape(functools.partial(Model.apply, function=check), model)
    return player.owns or tuple(model.params)


def _apply_loss(
    method: Method,
    loss: Callable[..., Outcome],
    objective: Objective,
    params: Any,
    buffers: Any,
    batch: Batch,
) -> Outcome:
    outcome, buffers = method.apply(
        {"params": params, **buffers},
        batch,
        objective,
        method=loss,
        mutable=list(buffers),
        # The slices of a batch have one `shared_key`, but must not have one dropout mask.
        rngs={"dropout": jax.random.fold_in(batch.keys[0], _DROPOUT_STREAM)},
    )
    return outcome._replace(buffers=buffers)
