"""Checkpoints, through Orbax.

A checkpoint is one atomic directory with the training state, the best weights so far, and the
progress as JSON, so the three never disagree. Arrays are saved by name and without a sharding,
which lets them open on any number of devices. Orbax is imported where it is used, so that the first
step of training does not wait for it.
"""

import contextlib
import dataclasses
import errno
import logging
import os
import re
import shutil
import sys
import threading
import traceback
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gpvae_jax.errors import InputError, StorageError

Arrays = dict[str, np.ndarray]
# The older one is there in case the newer is damaged.
_RETAINED_COUNT = 2
_JOIN_TIMEOUT_SECONDS = 5
# Failures of the system, not of a checkpoint. TensorStore reports them inside a long message.
_SYSTEM_ERRORS = (
    *map(os.strerror, [errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS]),
    *map(os.strerror, [errno.ENFILE, errno.EMFILE, errno.ENOMEM, errno.EAGAIN, errno.EIO]),
    *("RESOURCE_EXHAUSTED", "bad_alloc", "can't start new thread"),
)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """What was restored, and the newer steps that were skipped because they are damaged."""

    step: int
    arrays: Mapping[str, Arrays]
    progress: dict[str, Any]
    damaged: tuple[int, ...]


def flatten_by_name(tree: Any) -> Arrays:
    """The leaves of a pytree on the host, each under its path. Orbax refuses empty ones."""
    return {
        _format_path(path): np.asarray(_unwrap_key(leaf))
        for path, leaf in jax.tree.leaves_with_path(tree)
        if np.size(leaf)
    }


def fill_template(template: Any, arrays: Arrays, allow_missing: bool = False) -> Any:
    """`template` with `arrays` as its leaves. With `allow_missing`, absent ones are kept."""

    def get_array(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
        if 0 in leaf.shape:
            return np.empty(leaf.shape, leaf.dtype)
        array: Any = arrays.get(_format_path(path), leaf if allow_missing else None)
        if array is not None and array is not leaf and _is_key(leaf):
            array = jax.random.wrap_key_data(array, dtype=leaf.dtype)
        if array is None or array.shape != leaf.shape:
            saved = "is not there" if array is None else f"has shape {array.shape}"
            raise InputError(
                f"The saved weights do not fit this model: it needs {_format_path(path)} of shape "
                f"{leaf.shape}, which {saved}. Use the networks and optimizer that were saved."
            )
        return array

    return jax.tree.map_with_path(get_array, template)


def save(
    run_directory: Path, step: int, trees: Mapping[str, Any], progress: dict[str, Any]
) -> None:
    """Saves named pytrees. With several hosts, every one must call it."""
    import orbax.checkpoint as ocp

    arrays = {name: flatten_by_name(tree) for name, tree in trees.items()}
    record = {
        "checksums": {name: _compute_checksum(each) for name, each in arrays.items()},
        **progress,
    }
    items = {name: ocp.args.PyTreeSave(each) for name, each in arrays.items()}
    options = ocp.CheckpointManagerOptions(
        max_to_keep=_RETAINED_COUNT, enable_async_checkpointing=False, cleanup_tmp_directories=True
    )
    try:
        with (
            _suppress_tracebacks(),
            ocp.CheckpointManager(_get_directory(run_directory), options=options) as manager,
        ):
            arguments = ocp.args.Composite(progress=ocp.args.JsonSave(record), **items)
            manager.save(step, args=arguments, force=True)
    except (OSError, ValueError) as error:  # TensorStore reports a failed write as ValueError.
        cause = _find_system_error(error) or _summarize_error(error)
        raise StorageError(
            f"Cannot save a checkpoint in {run_directory}: {cause}.\n"
            "Earlier checkpoints are intact. Fix that, and repeat the command to resume."
        ) from error


def list_steps(run_directory: Path) -> list[int]:
    """The steps that have a checkpoint, from the oldest."""
    try:  # `glob` would report an unreadable directory as empty, and the run would start anew.
        return sorted(
            int(path.name)
            for path in _get_directory(run_directory).iterdir()
            if path.name.isdigit()
        )
    except FileNotFoundError:
        return []


def restore(run_directory: Path, *names: str) -> Checkpoint | None:
    """The named pytrees of the newest checkpoint that is intact, or None if none was saved.

    Raises:
        StorageError: if none is intact, or if the system lacks the resources to read one.
    """
    failures: dict[int, str] = {}

    def try_read(step: int) -> Checkpoint | None:
        try:
            with _suppress_tracebacks():
                arrays, progress = _read(_get_directory(run_directory) / str(step), names)
        except ImportError:
            raise
        except Exception as error:  # Damage surfaces as any error of Orbax, TensorStore or JSON.
            if cause := _find_system_error(error):
                raise StorageError(
                    f"Cannot read the checkpoint at step {step} of {run_directory}: {cause}.\n"
                    "Nothing was changed. Fix that, and repeat the command."
                ) from error
            failures[step] = _summarize_error(error)
            return None
        return Checkpoint(step, arrays, progress, tuple(each for each in failures if each > step))

    for step in reversed(list_steps(run_directory)):
        if checkpoint := try_read(step):
            # Reading works now, so only a checkpoint that fails a second time is damaged.
            return next(filter(None, map(try_read, list(failures))), checkpoint)
    if failures:
        raise StorageError(
            f"Every checkpoint in {run_directory} is damaged ({failures[max(failures)]}). "
            "Restore the run from a copy."
        )
    return None


def move_damaged(run_directory: Path, step: int) -> None:
    """Moves a damaged checkpoint out of the way, without deleting it."""
    target = run_directory / "damaged"
    target.mkdir(exist_ok=True)
    (_get_directory(run_directory) / str(step)).rename(
        target / f"{step}-{len(list(target.iterdir()))}"
    )


def delete_all(run_directory: Path) -> None:
    """Deletes every checkpoint, including damaged and incomplete ones, and no other file."""
    for parent in (_get_directory(run_directory), run_directory / "damaged"):
        for path in parent.glob("*/"):
            if re.fullmatch(r"\d+(-\d+|\.orbax-checkpoint-tmp.*)?", path.name):
                path.unlink() if path.is_symlink() else shutil.rmtree(path)
        with contextlib.suppress(OSError):  # It is absent, or has files of the user.
            parent.rmdir()


def _read(directory: Path, names: tuple[str, ...]) -> tuple[dict[str, Arrays], dict[str, Any]]:
    import orbax.checkpoint as ocp
    from etils import epath

    # Handlers, unlike a manager, do not wait for other hosts, which may have met other damage.
    progress = dict(ocp.JsonCheckpointHandler().restore(epath.Path(directory / "progress")))
    checksums = progress.pop("checksums")
    handler = ocp.PyTreeCheckpointHandler()
    arrays = {name: handler.restore(epath.Path(directory / name)) for name in names}
    if any(_compute_checksum(each) != checksums[name] for name, each in arrays.items()):
        raise ValueError("The arrays are not those that were saved.")
    return arrays, progress


def _find_system_error(error: BaseException) -> str | None:
    """The system's failure among an error and its causes, if there is one."""
    text = "".join(traceback.format_exception(error, limit=0))
    if "MemoryError" in text:
        return os.strerror(errno.ENOMEM)
    return next((message for message in _SYSTEM_ERRORS if message in text), None)


def _summarize_error(error: Exception) -> str:
    return str(error).partition("\n")[0][:200].rstrip(".")


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _unwrap_key(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _get_directory(run_directory: Path) -> Path:
    return run_directory.resolve() / "checkpoints"


def _format_path(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _compute_checksum(arrays: Arrays) -> int:
    """TensorStore checks its own metadata, but not the values."""
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.asarray(arrays[name]).tobytes(), checksum)
    return checksum


@contextlib.contextmanager
def _suppress_tracebacks() -> Iterator[None]:
    """Hides the tracebacks of the failures that are raised here with a message.

    After a failure, TensorStore's other operations report to an event loop that Orbax has closed.
    They finish at any later time, so their filter then stays in place.
    """
    previous_hook, earlier_threads = sys.unraisablehook, set(threading.enumerate())

    def filter_unraisable(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            previous_hook(unraisable)

    sys.unraisablehook = filter_unraisable
    loggers = [logging.getLogger(name) for name in ("absl", "asyncio")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
        sys.unraisablehook = previous_hook
    except Exception:
        for thread in set(threading.enumerate()) - earlier_threads:
            if type(thread).__module__.startswith("orbax"):  # It is about to log its own failure.
                threading.Thread.join(thread, _JOIN_TIMEOUT_SECONDS)  # Its own `join` raises.
        raise
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
