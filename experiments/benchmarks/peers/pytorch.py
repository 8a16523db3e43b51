"""The rounds of PyTorch, as usually written and tuned.

Tuned is channels-last, with fused AdamW and the best of several chunk sizes. Pooled also keeps
freed memory. All hold the data standardized on the device, which is faster than a `DataLoader`.
"""

import ctypes
import functools
import platform
import timeit
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from experiments.benchmarks.case import (
    CHAINS,
    CHECKED_EXAMPLES,
    IWAE_SAMPLES,
    LEARNING_RATE,
    WEIGHT_DECAY,
    Case,
    Round,
)
from experiments.benchmarks.peers import estimators
from experiments.benchmarks.peers.models import MODELS, VAE, assert_same

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_USUAL_BATCH = 128


def set_up(case: Case, tuned: bool = False, pooled: bool = False, compiled: bool = False) -> Round:
    if pooled and platform.libc_ver()[0] == "glibc":
        _keep_freed_memory()
    layout = torch.channels_last if tuned and case.is_image else torch.contiguous_format
    ours = dict(np.load(case.reference))
    model = MODELS[case.method](ours, case).to(DEVICE)
    model = model.to(memory_format=layout) if case.is_image else model
    x = examples(case, layout).to(DEVICE)
    few = x[:CHECKED_EXAMPLES]
    # Our reference has full precision, and on a GPU cuDNN would use TF32.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        model.check(few, ours)
        codes = few.new_ones(len(few), len(model.mean.bias))
        assert_same(model.log_joint(few, codes), ours["log_joint"])
    if compiled:  # This mode adds CUDA graphs.
        mode = "reduce-overhead" if x.is_cuda else None
        model.compile_parts(functools.partial(torch.compile, mode=mode))
    if case.task == "train":
        optimizers = [
            torch.optim.AdamW(owned, LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=tuned or None)
            for owned in model.players()
        ]
        return lambda: [_epoch(model, optimizers, x, case) for _ in range(case.seeds)]
    return _scoring(model.requires_grad_(False), x, case, tuned)


def examples(case: Case, layout: torch.memory_format = torch.contiguous_format) -> Tensor:
    """The case's data on the model's scale, with the channels first.

    It frees no large array. That would make glibc keep more of what is freed later, which can
    halve PyTorch's times, and which a script that loads a whole data set does not get.
    """
    mapped = torch.from_numpy(np.load(case.standardized, mmap_mode="c"))
    return mapped.movedim(-1, 1).clone(memory_format=layout)


def _keep_freed_memory() -> None:
    """What another allocator would do: a step then pays no page faults for its activations."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


def _epoch(model: VAE, optimizers: list[torch.optim.Optimizer], x: Tensor, case: Case) -> float:
    total = x.new_zeros(())
    for index in torch.randperm(len(x), device=DEVICE).split(case.batch_size):
        losses = model.losses(x[index])
        for optimizer in optimizers:
            with torch.autocast(DEVICE.type, torch.bfloat16, case.bfloat16):
                loss = next(losses).mean()
            owned = optimizer.param_groups[0]["params"]
            optimizer.zero_grad()
            loss.backward(inputs=owned)
            nn.utils.clip_grad_norm_(owned, 1.0)
            optimizer.step()
            total += loss.detach()
    return total.item()


def _scoring(model: VAE, x: Tensor, case: Case, tuned: bool) -> Round:
    def in_chunks(work: Callable[..., Tensor], size: int, **options: int) -> Tensor:
        return torch.cat([work(model, chunk, **options) for chunk in x.split(size)]).cpu()

    codes = (32, 64, 128, 256, 1024) if case.is_image and not x.is_cuda else (1024, 4096, 16_384)
    if case.task == "infer":
        return functools.partial(in_chunks, _code, case.batch_size)
    if case.task == "sample":
        sizes = codes if tuned else [1024]
        return _fastest([functools.partial(in_chunks, _sample, size) for size in sizes])
    rounds: list[Round] = []
    if case.task != "ais":
        # The usual way takes one image at a time with all its draws, or a batch of rows.
        splits = [(1 if case.is_image else _USUAL_BATCH, IWAE_SAMPLES)]
        if tuned:
            splits += [(min(size, len(x)), max(size // len(x), 1)) for size in codes]
        work = estimators.iwae if case.task != "encode" else _encode
        ways = [functools.partial(in_chunks, work, size, draws=n) for size, n in set(splits)]
        rounds.append(_fastest(ways))
    if case.task in ("ais", "gaps"):
        sizes = sorted({min(size // CHAINS, len(x)) for size in codes}) if tuned else [_USUAL_BATCH]
        short: list[Round] = [
            functools.partial(in_chunks, estimators.ais, n, temperatures=4) for n in sizes
        ]
        size = sizes[short.index(_fastest(short))]
        rounds.append(functools.partial(in_chunks, estimators.ais, size))
        if case.task == "gaps":
            rounds.append(functools.partial(in_chunks, estimators.fitted_elbo, size))
    return lambda: [each() for each in rounds]


@torch.inference_mode()
def _code(model: VAE, x: Tensor) -> Tensor:
    mean, variance, _ = model.encode(x)
    return mean + variance.sqrt() * torch.randn_like(mean)


@torch.inference_mode()
def _encode(model: VAE, x: Tensor, draws: int) -> Tensor:
    mean, variance, _ = model.encode(x)
    return torch.column_stack([mean, variance.sqrt(), estimators.iwae(model, x, draws)])


@torch.inference_mode()
def _sample(model: VAE, like: Tensor) -> Tensor:
    mean = model.decoder(torch.randn(len(like), len(model.mean.bias), device=DEVICE))
    return mean + model.variance.sqrt() * torch.randn_like(mean)


def _fastest(ways: Sequence[Round]) -> Round:
    if len(ways) == 1:
        return ways[0]
    return min(ways, key=lambda way: min(timeit.repeat(way, number=1, repeat=2)))
