"""Settings of the whole process, which the command may choose and the library may not."""

import contextlib
import re
import sys
from pathlib import Path

import jax

from gpvae_jax.data.readers.named import get_cache_directory
from gpvae_jax.errors import InputError

HOST_OPTIONS = ("distributed", "coordinator", "processes", "process_id")
CACHE_FAILURE = re.compile(r"Error \w+ persistent compilation cache entry for '(.+?)'")


def enable_compilation_cache() -> None:
    """Keeps compiled programs between commands, unless the user has set JAX's cache herself."""
    if jax.config.jax_compilation_cache_dir is None:
        directory = get_cache_directory() / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Prints a warning in one line. A failure of the compilation cache is repaired instead."""
    if not (match := CACHE_FAILURE.match(str(message))):
        print(f"gpvae: {message}", file=sys.stderr)
        return
    # A failed write leaves a truncated entry, which JAX would never replace.
    for entry in Path(jax.config.jax_compilation_cache_dir).glob(f"{match[1]}-*-cache"):
        with contextlib.suppress(OSError):
            entry.unlink()


def join_hosts(
    distributed: bool = False,
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
) -> None:
    """Joins other hosts only when asked, so that the tasks of an array job stay independent."""
    if not distributed:
        if (coordinator, processes, process_id) != (None, None, None):
            raise InputError("--coordinator, --processes and --process-id need --distributed.")
        return
    try:
        jax.distributed.initialize(coordinator, processes, process_id)
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot join the other hosts: {str(error).splitlines()[0]}\nOutside Slurm and Cloud "
            "TPU, give --coordinator HOST:PORT, --processes and --process-id."
        ) from None
