"""The one check that precedes every output: it must not replace data or a run's own files."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gpvae_jax.data.readers.directories import IMAGE_SUFFIXES, list_files
from gpvae_jax.data.readers.named import get_cache_directory
from gpvae_jax.errors import GpvaeError, InputError
from gpvae_jax.paths import PathLike, is_comparison_directory, is_run_directory, to_local_path
from gpvae_jax.runs.directory import RUN_ENTRIES, RunDirectory
from gpvae_jax.runs.settings import Settings

COMPARISON_REPORTS = ("table.csv", "table.md", "table.tex", "report.html")


def check_output(out: PathLike, suffixes: tuple[str, ...], inputs: Iterable[Any]) -> Path:
    """Refuses an output file before any work is done.

    Args:
        out: the file that the user named.
        suffixes: those that the command can write.
        inputs: the command's data and its run's. Whatever is not a path is ignored.

    Returns:
        The local path.
    """
    path = to_local_path(out)
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"`out` must be a file that ends in {' or '.join(suffixes)}, not {path}.")
    protect_inputs(path, [*inputs, *get_cache_directory().glob("datasets/*/*.npy")])
    resolved = path.resolve()
    for entry in (resolved, *resolved.parents):
        directory, name = entry.parent, entry.name.lower()
        if (name in RUN_ENTRIES and is_run_directory(directory)) or (
            name in COMPARISON_REPORTS and is_comparison_directory(directory)
        ):
            raise InputError(
                f"`out` {path} would overwrite a file that belongs to {directory}. "
                "Choose another name."
            )
    return path


def list_data_locations(settings: Settings) -> list[str | None]:
    """The data of a run with these settings, and of the runs whose weights it started from."""
    locations, visited = [settings.data], set()
    with contextlib.suppress(GpvaeError):  # An ancestor may have been deleted.
        while (path := settings.init_from or settings.decoder_from) and path not in visited:
            visited.add(path)
            settings = RunDirectory(Path(path)).read_settings()
            locations.append(settings.data)
    return locations


def protect_inputs(path: Path, inputs: Iterable[Any]) -> None:
    """Refuses to write a file that is one of `inputs`, is read from one, or would then be."""
    for location in inputs:
        if not isinstance(location, str | os.PathLike):
            continue
        source = to_local_path(location)
        files = [source]
        if source.is_dir() and path.exists():
            files = [source / name for name in list_files(source).select(IMAGE_SUFFIXES)]
        # Comparing files, not names, covers links and file systems that ignore case.
        if path.exists() and any(file.exists() and path.samefile(file) for file in files):
            raise InputError(f"Writing {path} would overwrite the data. Choose another `out`.")
        if source.is_dir() and _would_be_listed(path.parent.resolve() / path.name, source):
            raise InputError(
                f"Writing {path} would add an image to the data in {source}, and so change it. "
                "Choose an `out` outside that directory."
            )


def check_overwrite(run_path: Path, settings: Settings) -> None:
    """Refuses to replace a run if that would delete the new run's data or parent."""
    entries = [run_path.resolve() / name for name in RUN_ENTRIES]
    for name in ("data", "init_from", "decoder_from"):
        source = Path(getattr(settings, name) or "")
        is_parent = name != "data" and source == run_path.resolve()
        if is_parent or any(source.is_relative_to(entry) for entry in entries):
            raise InputError(
                f"`overwrite=True` would delete {source}, which this run reads. "
                "Choose another `out`."
            )


def _would_be_listed(path: Path, directory: Path) -> bool:
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        return False
    for parent in path.parents:
        if parent.exists() and parent.samefile(directory):
            return True
        if is_run_directory(parent) or is_comparison_directory(parent):
            return False
    return False
