"""TensorFlow Datasets by name, prepared once and cached as plain arrays."""

import importlib.util
import os
import re
import subprocess
import sys
import tempfile
import urllib.parse
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
import platformdirs

from gpvae_jax.data.source import SPLITS, Source
from gpvae_jax.errors import InputError, StorageError

ERROR_FILE = "error.txt"  # The subprocess writes the message of an `InputError` to this file.
_FIRST_PYTHON_WITHOUT_TENSORFLOW = (3, 15)
# name/config:version. A dot before a letter indicates a file extension, and does not match.
_TFDS_NAME = re.compile(r"[a-z][a-z0-9_]*(/([\w-]|\.\d)+)?(:[\d.*]+)?")


class Preset(NamedTuple):
    """How a data set's images are made from those of a TensorFlow Datasets builder.

    Attributes:
        builder: the builder's name.
        crop: the side of the central square to keep.
        size: the height and width to resize to.
        channels: 1 converts colour to grey.
        invert: whether to swap black and white.
        gain: the factor by which pixels are multiplied, so that they reach 255.
    """

    builder: str
    crop: int | None = None
    size: tuple[int, int] | None = None
    channels: int | None = None
    invert: bool = False
    gain: int = 1


PRESETS = {
    "mnist": Preset("mnist"),
    "binarized_mnist": Preset("binarized_mnist", gain=255),
    "omniglot": Preset("omniglot", size=(28, 28), channels=1, invert=True),
    "cifar10": Preset("cifar10"),
    "svhn": Preset("svhn_cropped"),
    "celeba": Preset("celeb_a", crop=148, size=(64, 64)),
}


def read_named(name: str, resize: tuple[int, int] | None = None) -> Source:
    """Reads a preset or another image data set, and caches it on first use.

    Args:
        name: one of the `PRESETS`, or a name in TensorFlow Datasets.
        resize: the height and width of every image, which override the preset's.

    Returns:
        Splits of memory-mapped uint8 arrays of shape (examples, height, width, channels).
    """
    if not _TFDS_NAME.fullmatch(name):
        raise make_unknown_name_error(name)
    size = f"@{resize[0]}x{resize[1]}" if resize else ""
    directory = get_cache_directory() / "datasets" / (urllib.parse.quote(name, safe="") + size)
    if not _list_split_files(directory):
        _require_tensorflow(name)
        try:
            directory.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{directory}.lock"):
                if not _list_split_files(directory):  # Another process may have held the lock.
                    _export_in_subprocess(name, resize, directory)
        except OSError as error:
            raise StorageError(
                f"Cannot cache {name} in {directory}: {error.strerror}. "
                "Free disk space, or set GPVAE_CACHE_DIR to another directory."
            ) from error
    try:
        splits = {file.stem: np.load(file, mmap_mode="r") for file in _list_split_files(directory)}
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"The cached copy of {name} is damaged. Delete {directory} to prepare it again."
        ) from error
    return Source(name, splits)


def get_cache_directory() -> Path:
    """The cache directory: GPVAE_CACHE_DIR, or else the platform's default for the user."""
    override = os.environ.get("GPVAE_CACHE_DIR")
    return Path(override).expanduser() if override else platformdirs.user_cache_path("gpvae-jax")


def make_unknown_name_error(name: str) -> InputError:
    """The error for a `name` that is neither a path nor a data set."""
    return InputError(
        f"{name!r} is not a file, a directory or a name in TensorFlow Datasets. "
        f"Check the path for a typo, or use one of {', '.join(PRESETS)}."
    )


def _list_split_files(directory: Path) -> list[Path]:
    return [file for split in (*SPLITS, "all") if (file := directory / f"{split}.npy").exists()]


def _require_tensorflow(name: str) -> None:
    if all(map(importlib.util.find_spec, ("tensorflow", "tensorflow_datasets"))):
        return
    cause = f"Preparing {name} needs TensorFlow Datasets"
    if name not in PRESETS:
        cause = f"{name!r} is not a file or directory, so check the path for a typo.\n{cause}"
    if sys.version_info >= _FIRST_PYTHON_WITHOUT_TENSORFLOW:
        raise InputError(
            f"{cause}, but TensorFlow has no build for Python 3.15 yet. Run the command once on "
            'Python 3.14 after pip install ".[tfds]": the cached arrays then work on any version.'
        )
    raise InputError(f'{cause}: run pip install ".[tfds]" in the gpvae-jax checkout.')


def _export_in_subprocess(name: str, resize: tuple[int, int] | None, directory: Path) -> None:
    """Creates `directory` atomically, with one file for each split."""
    log_path = Path(f"{directory}.log")
    with tempfile.TemporaryDirectory(prefix=".preparing-", dir=directory.parent) as temporary:
        (staged := Path(temporary) / "arrays").mkdir()
        arguments = map(str, [name, staged, log_path, *(resize or ())])
        with log_path.open("wb") as log_file:
            status = subprocess.call(
                [sys.executable, "-m", "gpvae_jax.data.readers.tfds_export", *arguments],
                env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu"},
                stdin=subprocess.DEVNULL,
                stdout=2,  # It prints only progress, and this process's stdout may be JSON.
                stderr=log_file,
            )
        if (staged / ERROR_FILE).exists():
            raise InputError((staged / ERROR_FILE).read_text(encoding="utf-8"))
        if status != 0:
            raise InputError(
                f"TensorFlow Datasets exited with status {status} while preparing {name}. "
                f"The cause is at the end of {log_path}."
            )
        staged.replace(directory)
