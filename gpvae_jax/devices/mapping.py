"""Runs one compiled function over many inputs, in chunks that all the devices share."""

import collections
import concurrent.futures
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import numpy as np

from gpvae_jax.devices import compilation, precision, sharding

# The output values of one decoder pass. A CPU is fastest while they stay in its cache, and an
# accelerator when it is given many.
_CPU_VALUES_PER_PASS, _ACCELERATOR_VALUES_PER_PASS = 2**16, 2**22
_MIN_PASS_SIZE, _MAX_PASS_SIZE = 16, 4096


def get_pass_size(values_per_item: int) -> int:
    """How many items of this size to compute at once, over all the devices."""
    is_cpu = jax.default_backend() == "cpu"
    budget = _CPU_VALUES_PER_PASS if is_cpu else _ACCELERATOR_VALUES_PER_PASS
    size = min(max(budget // values_per_item, _MIN_PASS_SIZE), _MAX_PASS_SIZE)
    return 2 ** int(math.log2(size)) * jax.device_count()


def iterate_chunks(
    function: Callable[..., Any],
    constants: tuple[Hashable, ...],
    shared: Any,
    load_chunk: Callable[[np.ndarray], Any],
    count: int,
    max_chunk_size: int,
) -> Iterator[tuple[slice, Any]]:
    """Computes `function(*constants, shared, chunk)` at full precision, for equal chunks.

    Args:
        function: its outputs have one row for each input of the chunk.
        constants: static arguments.
        shared: a pytree of which every device gets a copy.
        load_chunk: an array of indices to the pytree of their inputs.
        count: the number of inputs.
        max_chunk_size: the maximum number of inputs in a chunk.

    Yields:
        The indices of each chunk, and its outputs on the host.
    """
    # Two calls overlap each other's dispatch. Several devices must get their calls in one order.
    thread_count = 2 if jax.device_count() == 1 else 1
    chunk_count = max(math.ceil(count / max(max_chunk_size, 1)), thread_count)
    size = sharding.pad_batch_size(math.ceil(count / chunk_count))
    shared = sharding.put_on_devices(shared)
    program = compilation.get_program(
        run_chunk, function, constants, owner=jax.tree.structure(shared)
    )

    def load_padded(start: int) -> Any:
        chunk = load_chunk(np.minimum(np.arange(start, start + size), count - 1))
        # For one device, the program's own transfer is faster.
        return chunk if jax.device_count() == 1 else sharding.put_on_devices(chunk, 0)

    def compute(start: int, chunk: Any) -> tuple[slice, Any]:
        outputs = jax.device_get(compiled(shared, chunk))
        return slice(start, start + size), jax.tree.map(lambda x: x[: count - start], outputs)

    # Compiled in this thread, since the caller's JAX settings do not reach the others.
    first_chunk = load_padded(0)
    compiled = program.lower(shared, first_chunk).compile()
    pending: collections.deque[concurrent.futures.Future[Any]] = collections.deque()
    with concurrent.futures.ThreadPoolExecutor(thread_count) as executor:
        for start in range(0, count, size):
            chunk = load_padded(start) if start else first_chunk
            if len(pending) == thread_count:
                yield pending.popleft().result()
            pending.append(executor.submit(compute, start, chunk))
        yield from (future.result() for future in pending)


def run_chunk(
    function: Callable[..., Any], constants: tuple[Hashable, ...], shared: Any, chunk: Any
) -> Any:
    """The program that `iterate_chunks` compiles."""
    with jax.default_matmul_precision(precision.SCORING):
        return sharding.replicate(function(*constants, shared, chunk))
