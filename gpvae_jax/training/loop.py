"""The training loop. It knows no method, and writes no file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from gpvae_jax.devices import compilation, sharding
from gpvae_jax.errors import DivergedError
from gpvae_jax.keys import Key
from gpvae_jax.training.batches import Block
from gpvae_jax.training.players import Metrics, Phase, State
from gpvae_jax.training.steps import BlockInputs, BlockOutputs, Prepare, StepOptions, run_block


class Segment(NamedTuple):
    """The steps of one dispatch: those of a block that lie in one phase."""

    phase: Phase
    block: Block
    steps: range
    starts_phase: bool

    def make_inputs(self, key_data: Array, state: State) -> BlockInputs:
        """The inputs of `run_block`, after the phase's `enter` if these are its first steps."""
        if self.starts_phase and self.phase.enter:
            params = self.phase.enter(state.params)
            state = state._replace(params=params, average=state.average and params)
        return BlockInputs(key_data, state, (self.block.x, self.block.position, self.block.mask))

    def dispatch(self, function: Callable[..., Any], options: StepOptions, inputs: Any) -> Any:
        """Compiles and calls `function`, which has the signature of `run_block`."""
        program = compilation.get_program(function, tuple(self.phase.players), options)
        offset = self.block.steps.start
        return program(inputs, *np.int32([self.steps.start - offset, self.steps.stop - offset]))

    def read_outputs(self, outputs: BlockOutputs) -> tuple[State, Metrics]:
        """The state, and the metrics on the host. It raises `DivergedError` if not finite."""
        metrics, is_finite = jax.device_get((outputs.metrics, outputs.is_finite))
        if not is_finite:
            steps = f"steps {self.steps.start + 1} to {self.steps.stop}"
            raise DivergedError(f"The loss or a weight stopped being finite in {steps}.")
        return outputs.state, jax.tree.map(float, metrics)


def iterate_segments(
    phases: Sequence[Phase], blocks: Iterable[Block], step: int
) -> Iterator[Segment]:
    """Splits `blocks` at the boundaries of `phases`, from `step` on."""
    for block in blocks:
        phase_start = 0.0
        for phase in phases:
            stop = int(min(phase_start + phase.steps, block.steps.stop))
            if step < stop:
                yield Segment(phase, block, range(step, stop), step == phase_start)
                step = stop
            phase_start += phase.steps


def train(
    key: Key,
    phases: Sequence[Phase],
    state: State,
    blocks: Iterable[Block],
    prepare: Prepare | None = None,
    average_decay: float = 0.99,
    bfloat16: bool = False,
) -> Iterator[tuple[State, Metrics]]:
    """Trains from `state`. A block is one dispatch, and the host waits only between blocks.

    Args:
        key: the root of all the noise in training.
        phases: the phases of training.
        state: an `initial_state`, or one that was yielded before.
        blocks: the batches from `state.step` on.
        prepare: `(examples as stored, their keys)` to `Batch.x`.
        average_decay: the fraction of `state.average` that each step keeps.
        bfloat16: run matrix products and convolutions in bfloat16. The weights, densities and
            reductions stay float32.

    Yields:
        The state and the metrics after each block.

    Raises:
        DivergedError: instead of yielding a state that is not finite.
    """
    options = StepOptions(prepare, average_decay, bfloat16)
    key_data, state = sharding.put_on_devices((jax.random.key_data(key), state))
    for segment in iterate_segments(phases, blocks, int(state.step)):
        outputs = segment.dispatch(run_block, options, segment.make_inputs(key_data, state))
        state, metrics = segment.read_outputs(outputs)
        yield state, metrics
