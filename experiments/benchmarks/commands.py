"""The wall time of each command, with an empty compilation cache and with a warm one.

    python -m experiments.benchmarks.commands

The data are made images of MNIST's size and number.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

_WARM_RUNS = 3
# `gpvae train`, made to leave when its first block of steps is about to run.
_UNTIL_FIRST_STEP = """
import os, sys
from gpvae_jax import cli
from gpvae_jax.devices import compilation

program = compilation.get_program
compilation.get_program = lambda *fixed: lambda *given: (
    program(*fixed).lower(*given).compile(), os._exit(0)
)
cli.main(sys.argv[1:])
"""
_COMMANDS = [
    "--help",
    "train images.npz --epochs 1 --out first-step-{n}",
    "train few.npy --epochs 1 --out run-{n}",
    "evaluate run-0",
    "evaluate run-0 --data images.npz --limit 2000",
    "evaluate run-0 --refine 8",
    "evaluate run-0 --ais --limit 8",
    "encode run-0 few.npy",
    "sample run-0",
    "sample run-0 --count 100000 --out samples.npy",
]


def seconds(command: str, directory: str) -> float:
    start = ["-c", _UNTIL_FIRST_STEP] if "first-step" in command else ["-m", "gpvae_jax"]
    environment = os.environ | {"GPVAE_CACHE_DIR": directory}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, *start, *command.split()],
        cwd=directory,
        env=environment,
        check=True,
        capture_output=True,
    )
    return time.perf_counter() - began


def main() -> None:
    images = np.random.default_rng(0).integers(0, 256, (70_000, 28, 28), np.uint8)
    print("| `gpvae …` | first run, s | later runs, s (range) |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        np.savez_compressed(
            Path(directory, "images.npz"), x_train=images[10_000:], x_test=images[:10_000]
        )
        np.save(Path(directory, "few.npy"), images[:1000])
        for command in _COMMANDS:
            cold, *warm = (seconds(command.format(n=n), directory) for n in range(_WARM_RUNS + 1))
            shown = command.removesuffix("-{n}")
            spread = f"{statistics.median(warm):.2f} ({min(warm):.2f} to {max(warm):.2f})"
            print(f"| `{shown}` | {cold:.2f} | {spread} |", flush=True)


if __name__ == "__main__":
    main()
