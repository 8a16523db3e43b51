"""The order of the examples, and their transfer to the devices."""

import concurrent.futures
import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from gpvae_jax.devices import sharding

# A block is long enough to hide the cost of a dispatch, and short enough to react to Ctrl-C. On the
# CPU that cost is a page fault for all of a step's scratch memory, as long as one or two steps.
_BLOCK_VALUES, _MAX_BLOCK_VALUES = 2**22, 2**26
_MIN_BLOCK_STEPS, _MAX_BLOCK_STEPS = 24, 256


class Block(NamedTuple):
    """The batches of consecutive steps, padded to one shape so that the loop compiles once.

    Attributes:
        x: the examples, with shape (steps, batch, ...), or None without data.
        position: each example's index in the training set.
        mask: false for the padding, which repeats real examples.
        steps: the steps that the block holds. Rows past the last are padding.
    """

    x: Any
    position: Array
    mask: Array
    steps: range


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Every example once an epoch, in an order that depends only on the seed and the epoch.

    Attributes:
        examples: the size of the training set.
        batch_size: the examples in a step, on all devices.
        epochs: the number of passes over the data.
        seed: seeds the order.
    """

    examples: int
    batch_size: int
    epochs: int
    seed: int = 0

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.examples / self.batch_size)

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def batches(self, epoch: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Lays out an epoch's batches.

        Args:
            epoch: counted from 0.
            rows: the number of batches to pad to.

        Returns:
            The indices, and a mask that is false for padding. Both are (rows, batch).
        """
        # RandomState, unlike Generator, promises the same stream in every NumPy release.
        order = np.random.RandomState([self.seed, epoch]).permutation(self.examples)
        size = min(self.batch_size, self.examples)
        column = np.arange(sharding.pad_batch_size(size))
        slot = np.arange(rows)[:, None] * size + column
        mask = (slot < self.examples) & (column < size)
        return order[slot % self.examples].astype(np.int32), mask


def blocks(data: Any, schedule: Schedule, start: int = 0, stream: bool = False) -> Iterator[Block]:
    """Groups the batches of a schedule into blocks on the devices.

    Args:
        data: the training examples: an array, or anything with a `shape` that can be indexed by
            an array of indices. None gives blocks without examples, for a loss of noise alone.
        schedule: their order.
        start: the first step that is still to run.
        stream: read each block from `data` while the one before it trains. Otherwise all of
            `data` is put on the devices first. The blocks are the same either way.

    Yields:
        The blocks from the one that holds step `start` to the end of training.
    """
    if stream:
        yield from _stream_blocks(data, schedule, start)
        return
    is_resident = isinstance(data, Array) and data.sharding == sharding.get_sharding()
    if data is not None and not is_resident:
        data = sharding.put_on_devices(data[np.arange(schedule.examples)])
    take = jax.jit(lambda data, indices: data[indices], out_shardings=sharding.get_sharding(1))
    for indices, mask, steps in _iterate_indices(schedule, np.shape(data)[1:], start):
        indices, mask = sharding.put_on_devices((indices, mask), 1)
        yield Block(None if data is None else take(data, indices), indices, mask, steps)


def _stream_blocks(data: Any, schedule: Schedule, start: int) -> Iterator[Block]:
    def read_block(indices: np.ndarray, mask: np.ndarray, steps: range) -> Block:
        x = data[indices.ravel()].reshape(*indices.shape, *data.shape[1:])
        return Block._make([*sharding.put_on_devices((x, indices, mask), 1), steps])

    with concurrent.futures.ThreadPoolExecutor(1) as reader:
        layouts = _iterate_indices(schedule, data.shape[1:], start)
        futures = (reader.submit(read_block, *layout) for layout in layouts)
        current = next(futures, None)
        while current:
            prefetched = next(futures, None)
            yield current.result()
            current = prefetched


def _iterate_indices(
    schedule: Schedule, example_shape: tuple[int, ...], start: int
) -> Iterator[tuple[np.ndarray, np.ndarray, range]]:
    per_epoch = schedule.steps_per_epoch
    batch_values = schedule.batch_size * math.prod(example_shape)
    max_length = min(max(_BLOCK_VALUES // batch_values, _MIN_BLOCK_STEPS), _MAX_BLOCK_STEPS)
    max_length = max(min(max_length, _MAX_BLOCK_VALUES // batch_values), 1)
    block_count = math.ceil(per_epoch / max_length)
    length = math.ceil(per_epoch / block_count)
    for epoch in range(start // per_epoch, schedule.epochs):
        indices, mask = schedule.batches(epoch, block_count * length)
        for row in range(0, per_epoch, length):
            rows = slice(row, row + length)
            steps = range(epoch * per_epoch, (epoch + 1) * per_epoch)[rows]
            if steps.stop > start:
                yield indices[rows], mask[rows], steps
