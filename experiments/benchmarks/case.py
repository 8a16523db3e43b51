"""What is timed. Every contender gets the same data, weights and amount of work."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

LEARNING_RATE = 1e-4
WEIGHT_DECAY = 0.3
IWAE_SAMPLES = 100
# The shortest schedule at which our pilot run takes the share that it does by default.
TEMPERATURES, CHAINS, LEAPFROG_STEPS = 240, 4, 5
FIT_STEPS, FIT_DRAWS = 50, 4
REFINE_STEPS = 8
CHECKED_EXAMPLES = 4

# One round of work. It returns when the work is done, not when it is queued.
Round = Callable[[], object]

# The examples of 28×28 pixels in a round, which then takes long enough to time.
_EXAMPLES = {
    "iwae": 256,
    "encode": 256,
    "refine": 256,
    "ais": 16,
    "gaps": 16,
    "sample": 16_384,
}
# A round of training is an epoch. A shorter one would not fill a block of steps, as real data does.
_LEAST_BATCHES = 24
TASKS = ("train", "infer", *_EXAMPLES)


@dataclasses.dataclass(frozen=True)
class Case:
    """A task for a method, on images (height, width, channels) or a table (columns,).

    "train" is a training step of each seed, and "infer" one draw of a batch's codes. The other
    tasks are the workflows: `evaluate` alone or with `--refine`, `--ais` or `--gaps`, `encode` and
    `sample`.
    """

    task: str
    method: str
    shape: tuple[int, ...]
    batch_size: int = 128
    bfloat16: bool = False
    seeds: int = 1
    directory: Path = Path()

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3

    @property
    def is_batched(self) -> bool:
        return self.task not in _EXAMPLES

    @property
    def units(self) -> int:
        """The batches or the examples in a round. Times are given for one of them."""
        cost = math.prod(self.shape) / 784 if self.is_image else 1 / 16
        if self.is_batched:
            return max(round(3072 / cost / max(self.batch_size, 32)), _LEAST_BATCHES)
        return 2 ** round(math.log2(_EXAMPLES[self.task] / cost))

    @property
    def examples(self) -> int:
        return self.units * (self.batch_size if self.is_batched else 1)

    @property
    def reference(self) -> Path:
        """Our weights, and our results for given examples and noise, for the peers to reproduce."""
        return self.directory / "reference.npz"

    @property
    def standardized(self) -> Path:
        """The data as our model sees it, for the peers."""
        return self.directory / "standardized.npy"

    def data(self, count: int) -> np.ndarray:
        random, shape = np.random.default_rng(0), (count, *self.shape)
        if self.is_image:
            return random.integers(0, 256, shape, np.uint8)
        return random.standard_normal(shape, np.float32)
