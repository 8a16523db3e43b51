"""Lists the files of a data directory."""

import functools
import unicodedata
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gpvae_jax.errors import InputError
from gpvae_jax.paths import is_comparison_directory, is_run_directory

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif"),
    *(".tif", ".tiff", ".pbm", ".pgm", ".ppm"),
)
PARQUET_SUFFIXES = (".parquet",)


class Listing(NamedTuple):
    """A directory, and the sorted relative paths of its files and hidden directories."""

    directory: Path
    names: list[str]

    def select(self, suffixes: tuple[str, ...]) -> list[str]:
        """The names that have one of `suffixes` and are not hidden."""
        return [
            name
            for name in self.names
            if name.lower().endswith(suffixes) and not PurePosixPath(name).name.startswith(".")
        ]


def list_files(directory: Path) -> Listing:
    """Searches a directory recursively. Runs and comparisons inside it are not data.

    Args:
        directory: its links are followed, unless they lead to an ancestor.

    Returns:
        The listing.
    """
    try:
        names = [path.relative_to(directory).as_posix() for path in _walk(directory)]
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename}: {error.strerror}. Check the path and its permissions."
        ) from error
    # Some file systems store names in Unicode form NFD, which would change the order.
    return Listing(directory, sorted(names, key=functools.partial(unicodedata.normalize, "NFC")))


def _walk(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (resolved := directory.resolve()) in ancestors:
        return
    for path in directory.iterdir():
        if not path.is_dir() or path.name.startswith("."):
            yield path
        elif not is_run_directory(path) and not is_comparison_directory(path):
            yield from _walk(path, (*ancestors, resolved))
