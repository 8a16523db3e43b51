"""Trains the seeds of one design, in turn or as one program under `vmap`."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from gpvae_jax import training
from gpvae_jax.devices import memory, sharding
from gpvae_jax.errors import DivergedError, Interrupted
from gpvae_jax.runs.directory import BusyError
from gpvae_jax.training.loop import Segment, iterate_segments
from gpvae_jax.training.steps import BlockInputs, BlockOutputs, StepOptions, run_block
from gpvae_jax.workflows.train.signals import defer_signals
from gpvae_jax.workflows.train.trainer import Trainer, time_iterations

type OnFailure = Callable[[Trainer, Exception], object]


def is_together_default() -> bool:
    """One seed leaves an accelerator idle, but already fills a CPU and its cache."""
    return jax.default_backend() != "cpu"


def train_seeds(trainers: Sequence[Trainer], stream: bool | None, on_failure: OnFailure) -> None:
    """Trains runs that share a plan. Those that are at the same step train together.

    Args:
        trainers: one for each seed.
        stream: as for `train`.
        on_failure: called for a run that diverges or is locked. The others continue.
    """
    required, subject = trainers[0].plan.required_bytes, f"Training {len(trainers)} seeds at once"
    available = memory.get_device_memory()
    memory.require_memory(len(trainers) * required, available, subject, "Use `together=False`.")
    with contextlib.ExitStack() as locks:
        opened = []
        for trainer in trainers:
            with _catch_failure(trainer, on_failure):
                locks.enter_context(trainer.open())
                opened.append(trainer)
        get_step = operator.attrgetter("step")
        for step, members in itertools.groupby(sorted(opened, key=get_step), get_step):
            group = list(members)
            if len(group) > 1 and step < group[0].schedule.steps:
                _fit_together(group, stream, on_failure)
                continue
            for trainer in group:
                with _catch_failure(trainer, on_failure):
                    trainer.fit(stream)


def run_seed_blocks(
    players: Any, options: StepOptions, inputs: list[BlockInputs], start_row: Array, stop_row: Array
) -> list[BlockOutputs]:
    """`run_block` for each of `inputs`, under `vmap`."""
    run = functools.partial(run_block, players, options, start_row=start_row, stop_row=stop_row)
    stacked = jax.vmap(run)(jax.tree.map(lambda *leaves: jnp.stack(leaves), *inputs))
    outputs = [jax.tree.map(operator.itemgetter(index), stacked) for index in range(len(inputs))]
    return sharding.replicate(outputs)


def iterate_seed_outputs(
    keys: Sequence[Array],
    phases: Sequence[training.Phase],
    states: Sequence[training.State],
    blocks: Sequence[Iterator[training.Block]],
    options: StepOptions,
) -> Iterator[tuple[Segment, list[BlockOutputs]]]:
    """`training.train` for several seeds at the same step. One that diverges stops no other."""
    key_data, states = sharding.put_on_devices(([*map(jax.random.key_data, keys)], states))
    segments = [iterate_segments(phases, each, int(states[0].step)) for each in blocks]
    for seed_segments in zip(*segments, strict=True):
        inputs = list(map(Segment.make_inputs, seed_segments, key_data, states))
        outputs = seed_segments[0].dispatch(run_seed_blocks, options, inputs)
        states = [each.state for each in outputs]
        yield seed_segments[0], jax.block_until_ready(outputs)


def _fit_together(trainers: list[Trainer], stream: bool | None, on_failure: OnFailure) -> None:
    first, plan, active = trainers[0], trainers[0].plan, trainers
    first.reporter.notify(first.describe_run())
    data, stream = plan.load_data(stream)
    results = iterate_seed_outputs(
        [each.key for each in trainers],
        plan.phases,
        [each.snapshot.state for each in trainers],
        [training.blocks(data, each.schedule, first.step, stream) for each in trainers],
        plan.step_options,
    )
    with (
        defer_signals() as get_signal,
        first.reporter.track("Training", plan.schedule.steps, first.step) as update,
    ):
        for (segment, outputs), seconds in time_iterations(results):
            pending, active = active, []
            for trainer in pending:
                with _catch_failure(trainer, on_failure), trainer.handle_divergence():
                    state, metrics = segment.read_outputs(outputs[trainers.index(trainer)])
                    trainer.advance(state, metrics, seconds / len(trainers))
                    active.append(trainer)
            if not active:
                return
            update(active[0].step, active[0].describe_progress())
            signal_number = get_signal()
            for trainer in active:
                trainer.save_if_due(signal_number)
            if signal_number:
                raise Interrupted(active[0].describe_interruption(), signal_number)


@contextlib.contextmanager
def _catch_failure(trainer: Trainer, on_failure: OnFailure) -> Iterator[None]:
    try:
        yield
    except (BusyError, DivergedError) as error:
        on_failure(trainer, error)
