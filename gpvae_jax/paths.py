"""Paths that users give, and the directories that this library writes."""

import os
import re
from pathlib import Path

from gpvae_jax.errors import InputError

PathLike = str | os.PathLike[str]
COMPARISON_MARKER = ".comparison"
# `Path` collapses "gs://" to "gs:/". A scheme of one letter is a Windows drive.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")


def to_local_path(path: PathLike) -> Path:
    """Expands `~`, and refuses a URL, which `Path` would treat as a relative directory.

    Args:
        path: a path from the user.

    Returns:
        The local path.
    """
    if _URL.match(text := os.fspath(path)):
        raise InputError(f"{text} is a URL. Give a local path, or mount the bucket.")
    return Path(path).expanduser()


def is_run_directory(path: Path) -> bool:
    """Whether `train` wrote, or began to write, this directory."""
    names = ("settings.json", ".lock")
    return (path / "data.json").is_file() and any((path / name).is_file() for name in names)


def is_comparison_directory(path: Path) -> bool:
    """Whether `compare` wrote this directory."""
    return (path / COMPARISON_MARKER).is_file()
