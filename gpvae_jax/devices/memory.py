"""Compares the memory that a job needs with what this process may still allocate."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import psutil

from gpvae_jax.errors import InputError

_CPU_DATA_BYTES = 2**28
_CGROUP_ROOT, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def get_host_memory() -> int:
    """The bytes available, under any limit of `ulimit`, a container or a Slurm job."""
    return max(min(psutil.virtual_memory().available, *_iterate_limits(), 2**63), 0)


def get_device_memory() -> int:
    """The bytes that one device offers. On a CPU, that is the host's available memory."""
    statistics = _get_device_statistics()
    return statistics["bytes_limit"] if statistics else get_host_memory()


def get_data_budget() -> int:
    """The bytes of data that may stay on a device, beside the model and its activations."""
    statistics = _get_device_statistics()
    return statistics["bytes_limit"] // 4 if statistics else _CPU_DATA_BYTES


def require_memory(required: float, available: int, subject: str, remedy: str) -> None:
    """Refuses a job that would exhaust the memory.

    Args:
        required: the estimated bytes.
        available: the bytes that may be allocated.
        subject: what needs them, as the subject of a sentence.
        remedy: a sentence that names the option which lowers `required`.
    """
    if required > available:
        raise InputError(
            f"{subject} needs about {required / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB is available. {remedy}"
        )


def _get_device_statistics() -> dict[str, int] | None:
    import jax  # Readers check the host's memory without JAX.

    return jax.local_devices()[0].memory_stats()


def _iterate_limits() -> Iterator[int]:
    process = psutil.Process()
    if not psutil.LINUX:
        return
    usage = process.memory_info()
    for resource, used in [(psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)]:
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield limit - used
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        # The controller is "memory" in cgroup v1, and empty in v2. A parent's limit applies too.
        file_name = "memory.limit_in_bytes" if controller else "memory.max"
        for directory in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # No such limit, or "max".
                limit = int((_CGROUP_ROOT / controller / directory / file_name).read_text())
                yield limit - usage.rss
