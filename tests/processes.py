"""The command line in a process of its own, on simulated CPU devices."""

import os
import subprocess
import sys
import time

import numpy as np

from gpvae_jax.runs import checkpoints


def start(*arguments, devices=1, limit=None, **environment):
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    prefix = ["bash", "-c", f'ulimit {limit} && exec "$@"', "bash"] if limit else []
    return subprocess.Popen(
        [*prefix, sys.executable, "-m", "gpvae_jax", *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, status=0):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == status, output
    return output


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.005)


def saved_arrays(run):
    arrays = checkpoints.restore(run, "state", "best").arrays
    return {
        (tree, name): array for tree, leaves in arrays.items() for name, array in leaves.items()
    }


def assert_same_run(first, second):
    np.testing.assert_equal(saved_arrays(first), saved_arrays(second))
    assert (first / "metrics.jsonl").read_text() == (second / "metrics.jsonl").read_text()
