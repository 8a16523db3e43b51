"""Times the contenders on one case.

Each contender has its own process. They alternate, one round each, so that drift in the
machine's speed affects them equally.
"""

import concurrent.futures
import contextlib
import functools
import importlib
import multiprocessing
import os
import pkgutil
import resource
import time
from typing import Any

import numpy as np

from experiments.benchmarks.case import Case, Round

OURS = "gpvae-jax"
_CONTENDERS: dict[str, tuple[str, dict[str, Any]]] = {
    OURS: ("ours", {}),
    "usual": ("peers.pytorch", {}),
    "tuned": ("peers.pytorch", {"tuned": True}),
    "pooled": ("peers.pytorch", {"tuned": True, "pooled": True}),
    "compiled": ("peers.pytorch", {"tuned": True, "pooled": True, "compiled": True}),
    "pythae": ("peers.in_pythae", {}),
    "our vae": ("ours", {"method": "vae"}),
    "our sa:4": ("ours", {"method": "sa:4"}),
    "our together": ("ours", {"together": True}),
}
PEERS = [name for name in _CONTENDERS if name != OURS]
_IN_PYTORCH = {"train": ("vae", "gpvae", "avb"), "refine": ()}
_IN_PYTHAE = {"train": ("vae", "iaf:2", "aae"), "iwae": ("vae",)}
# Long enough for the threads of the process before to stop spinning.
_PAUSE_SECONDS = 0.03


def list_peers(case: Case) -> list[str]:
    """Those that can do the case. A method that PyTorch lacks here is compared with our VAE."""
    in_pytorch = case.method in _IN_PYTORCH.get(case.task, ("vae", "gpvae"))
    is_plain = not case.bfloat16 and case.seeds == 1
    is_supported = dict.fromkeys(["usual", "tuned", "pooled", "compiled"], in_pytorch) | {
        "pythae": case.method in _IN_PYTHAE.get(case.task, ()) and is_plain,
        "our vae": not in_pytorch and case.method != "vae",
        "our sa:4": case.task == "infer",
        "our together": case.seeds > 1,
    }
    return [name for name, supported in is_supported.items() if supported]


def time_contenders(case: Case, peers: list[str], rounds: int) -> dict[str, dict[str, Any]]:
    """For each contender, the quartiles of a unit's milliseconds and of their ratio to ours."""
    names = [OURS, *peers]
    with contextlib.ExitStack() as stack:
        processes = {name: stack.enter_context(start_process()) for name in names}
        loading = [processes[name].submit(_import_contender, name) for name in peers]
        processes[OURS].submit(call_by_name, "ours:write_reference", case).result()
        concurrent.futures.wait(loading)
        timings = np.array(
            [
                [processes[name].submit(_time_round, name, case).result() for name in names]
                for _ in range(rounds + 1)
            ]
        )
        operations = {
            name: processes[name]
            .submit(call_by_name, "ours:operation_count", case, options.get("method"))
            .result()
            for name, (module, options) in _CONTENDERS.items()
            if name in names and module == "ours"
        }
    seconds = timings[1:, :, 0]
    return {
        name: {
            "milliseconds": _compute_quartiles(1000 * seconds[:, column] / case.units),
            "ratio": _compute_quartiles(seconds[:, column] / seconds[:, 0]),
            "compile_seconds": round(max(timings[0, column, 0] - seconds[:, column].min(), 0), 1),
            "peak_megabytes": round(timings[-1, column, 1]),
            "operations": operations.get(name),
        }
        for column, name in enumerate(names)
    }


def start_process() -> concurrent.futures.Executor:
    # Otherwise JAX would allocate most of a GPU's memory, and leave the peers none.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def call_by_name(function: str, *arguments: Any, **options: Any) -> Any:
    """Calls by name, so that only a contender's own process imports its framework."""
    return pkgutil.resolve_name(f"experiments.benchmarks.{function}")(*arguments, **options)


def _import_contender(contender: str) -> None:
    importlib.import_module(f"experiments.benchmarks.{_CONTENDERS[contender][0]}")


@functools.cache
def _get_round(contender: str, case: Case) -> Round:
    module, options = _CONTENDERS[contender]
    return call_by_name(f"{module}:set_up", case, **options)


def _time_round(contender: str, case: Case) -> tuple[float, float]:
    """The seconds of one round, and the process's peak memory in MB."""
    work = _get_round(contender, case)
    time.sleep(_PAUSE_SECONDS)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _compute_quartiles(values: np.ndarray) -> list[float]:
    return [float(f"{each:.4g}") for each in np.percentile(values, [25, 50, 75])]
