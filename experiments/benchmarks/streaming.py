"""How an epoch's time and memory grow with the data, resident and streamed. Linux only.

    python -m experiments.benchmarks.streaming

Each case trains the VAE for one epoch on made 28×28 images, in a process of its own.
"""

import argparse
import concurrent.futures
import multiprocessing
import re
import tempfile
import threading
import time
from pathlib import Path

import numpy as np


def private_megabytes() -> float:
    """Memory that is the process's own, which the pages of a mapped file are not."""
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def train(data: Path, stream: bool) -> tuple[float, float]:
    """The seconds of the epoch, with its tracing, and the peak private memory."""
    import jax

    from gpvae_jax import train

    jax.config.update("jax_compilation_cache_dir", str(data.parent / "compiled"))
    memory = [0.0]

    def watch() -> None:
        while True:
            memory.append(private_megabytes())
            time.sleep(0.1)

    threading.Thread(target=watch, daemon=True).start()
    with tempfile.TemporaryDirectory() as out:
        run = train(data, out, method="vae", epochs=1, stream=stream, quiet=True)
    return run.progress.seconds, max(memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=60_000, help="in the smaller file")
    small = parser.parse_args().images
    spawn = multiprocessing.get_context("spawn")
    # The first case only fills the compilation cache.
    cases = [(small, False), (small, False), (10 * small, False), (10 * small, True)]
    with tempfile.TemporaryDirectory() as directory:
        for number, (count, stream) in enumerate(cases):
            data = Path(directory) / "images.npy"
            np.save(data, np.random.default_rng(0).integers(0, 256, (count, 28, 28), np.uint8))
            with concurrent.futures.ProcessPoolExecutor(1, spawn) as process:
                seconds, megabytes = process.submit(train, data, stream).result()
            if number:
                where = "streamed" if stream else "resident"
                print(f"{count:,} images, {where}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
