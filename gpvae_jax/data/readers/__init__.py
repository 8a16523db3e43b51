"""Selects the reader for a path, a data set's name or an object in memory."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpvae_jax.data.readers import arrays, named, named_arrays, tables
from gpvae_jax.data.readers.directories import IMAGE_SUFFIXES, PARQUET_SUFFIXES, Listing, list_files
from gpvae_jax.data.readers.tables import columns, text, typed
from gpvae_jax.data.source import ReadOptions, Source, count_bytes, gather
from gpvae_jax.errors import InputError
from gpvae_jax.paths import to_local_path

# A path, a data set's name, an array, a sparse matrix, a DataFrame, a mapping of splits to
# those, or a `Source`.
Data = Any
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_FILE_SUFFIXES = (".npy", ".npz", *_TEXT_SUFFIXES, *PARQUET_SUFFIXES)
_MAX_PRELOADED_BYTES = 2**28  # Images up to this total size are decoded only once.
_DEFAULT_OPTIONS = ReadOptions()


def get_data_location(data: Data) -> str | None:
    """The absolute path or the name of `data`, or None if it is only in memory."""
    if not isinstance(data, str | os.PathLike):
        return None
    path = to_local_path(data)
    return str(path.resolve()) if data != "digits" and path.exists() else str(data)


def read(data: Data, options: ReadOptions = _DEFAULT_OPTIONS) -> Source:
    """Reads data of any supported form.

    Args:
        data: see `Data`.
        options: what the reader should not infer.

    Returns:
        The examples in their own units.
    """
    if isinstance(data, Source):
        return data
    if isinstance(data, Mapping):
        shapes = {key: getattr(value, "shape", None) for key, value in data.items()}
        return named_arrays.read_mapping(data, shapes, "the mapping", options, _read_object)
    if not isinstance(data, str | os.PathLike):
        return _read_object(data, "the array", options)
    if data == "digits":
        from sklearn.datasets import load_digits  # scikit-learn is slow to import.

        return Source("digits", {"all": (load_digits().images / 16).astype(np.float32)})
    path = to_local_path(data)
    if path.is_dir():
        return _read_listing(list_files(path), options)
    suffix, inner_suffix = path.suffix.lower(), Path(path.stem).suffix.lower()
    if suffix in text.DECOMPRESSORS and inner_suffix in _TEXT_SUFFIXES:
        suffix = inner_suffix
    if not path.exists():
        if suffix in _FILE_SUFFIXES or path.is_absolute():
            raise InputError(f"There is no file or directory {path}. Check the path.")
        return named.read_named(str(data), options.resize)
    if suffix in (".npy", ".npz"):
        return arrays.read_array_file(path, options)
    if suffix in IMAGE_SUFFIXES:
        return _read_listing(Listing(path.parent, [path.name]), options)
    if suffix in _FILE_SUFFIXES:
        return tables.read_table(path, options)
    raise InputError(
        f"{path} has an unsupported format. Give an image, a directory of images, or a file that "
        f"ends in {', '.join(_FILE_SUFFIXES)}."
    )


def _read_object(value: Any, name: str, options: ReadOptions) -> Source:
    if hasattr(type(value), "columns") and not options.format_1:
        table = typed.convert_dataframe(value, name.replace("the array", "the DataFrame"))
        return columns.select_columns(table, options)
    if isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind in "OUT":
        return columns.select_columns(typed.convert_array(value, name), options)
    return arrays.read_array(value, name)


def _read_listing(listing: Listing, options: ReadOptions) -> Source:
    if listing.select(PARQUET_SUFFIXES) and not listing.select(IMAGE_SUFFIXES):
        return tables.read_table(listing.directory, options)
    from gpvae_jax.data.readers.images import read_images  # Pillow is slow to import.

    source = read_images(listing, options)
    if sum(map(count_bytes, source.splits.values())) > _MAX_PRELOADED_BYTES:
        return source
    splits = {name: gather(rows) for name, rows in source.splits.items()}
    return dataclasses.replace(source, splits=splits)
