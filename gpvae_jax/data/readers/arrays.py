"""Reads `.npy` and `.npz` files, arrays and sparse matrices. Nothing is ever unpickled."""

import math
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np

from gpvae_jax.data.readers.named_arrays import read_mapping
from gpvae_jax.data.source import (
    MAX_VALUES_PER_EXAMPLE,
    STREAMING_HINT,
    ReadOptions,
    Rows,
    Source,
    SparseRows,
)
from gpvae_jax.devices.memory import get_host_memory, require_memory
from gpvae_jax.errors import InputError

_SPARSE_KEYS = {"format", "shape", "data"}


def read_array_file(path: Path, options: ReadOptions) -> Source:
    """Maps a `.npy` file into memory, or reads an `.npz` file.

    Args:
        path: the file. Its contents, not its suffix, determine the format.
        options: only `group_by` applies.

    Returns:
        The source.
    """
    try:
        with path.open("rb") as file:
            _read_shape(file, path.stat().st_size)
        contents = np.load(path, mmap_mode="r")
        if isinstance(contents, np.ndarray):
            return read_array(contents, str(path))
        with contents:
            return _read_archive(contents, path, options)
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. {STREAMING_HINT}") from None
    except (ValueError, EOFError, KeyError, BadZipFile, zlib.error, TokenError) as error:
        raise InputError(f"{path} {_describe_load_error(path, error)}.") from None


def read_array(values: Any, name: str) -> Source:
    """Checks an array or a sparse matrix of examples.

    Args:
        values: the examples, along the first axis. A sparse matrix is densified batch by batch.
        name: its name in messages.

    Returns:
        A source without splits.
    """
    rows: Rows
    if hasattr(values, "tocsr"):
        matrix = values.tocsr()
        matrix.check_format()  # An index out of range would corrupt memory.
        rows = SparseRows(matrix)
    else:
        try:
            rows = np.asarray(values)
        except ValueError:
            raise InputError(f"{name} has examples of unequal shapes. Pad or crop them.") from None
    if rows.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {rows.dtype} values. Convert them to real numbers.")
    if not rows.shape or 0 in rows.shape:
        raise InputError(f"{name} has shape {rows.shape}, so it holds no examples.")
    if np.ma.is_masked(values):
        rows = np.where(values.mask, np.nan, values.data)
    if math.prod(rows.shape[1:]) > MAX_VALUES_PER_EXAMPLE:
        raise InputError(
            f"{name} has examples of shape {rows.shape[1:]}, over the limit of "
            f"{MAX_VALUES_PER_EXAMPLE:,} values. Crop or downsample them."
        )
    return Source(name, {"all": rows}, is_sparse=hasattr(values, "tocsr"))


def _read_archive(archive: Any, path: Path, options: ReadOptions) -> Source:
    shapes = {}
    for key, member in zip(archive.files, archive.zip.infolist(), strict=True):
        with archive.zip.open(member) as file:
            shapes[key] = _read_shape(file, member.file_size)
    size = sum(member.file_size for member in archive.zip.infolist())
    require_memory(size, get_host_memory(), f"Reading {path}", STREAMING_HINT)
    if shapes.keys() >= _SPARSE_KEYS:
        from scipy import sparse

        return read_array(sparse.load_npz(path), str(path))
    return read_mapping(archive, shapes, str(path), options, lambda x, name, _: read_array(x, name))


def _read_shape(file: IO[bytes], file_size: int) -> tuple[int, ...] | None:
    """The shape in a `.npy` header, checked against `file_size` before anything is allocated."""
    formats = np.lib.format
    if file.read(len(formats.MAGIC_PREFIX)) != formats.MAGIC_PREFIX:
        return None
    is_version_1 = file.read(2).startswith(b"\x01")
    read_header = formats.read_array_header_1_0 if is_version_1 else formats.read_array_header_2_0
    shape, _, dtype = read_header(file)
    is_complete = 0 <= math.prod(shape) * dtype.itemsize <= file_size - file.tell()
    if not (is_complete or dtype.hasobject) or max(shape, default=0) >= 2**63:
        raise EOFError
    return shape


def _describe_load_error(path: Path, error: Exception) -> str:
    with path.open("rb") as file:
        prefix = file.read(64).lstrip()
    if prefix.startswith(b"<"):
        return "is a web page, not an array. Download it again"
    if prefix.startswith(b"\x80"):
        return "is a pickle, which is never opened. Save its numbers with numpy.save"
    if not prefix.startswith((b"\x93NUMPY", b"PK")):
        return "is empty, truncated or not a NumPy file. Save or download it again"
    if "object" in str(error).lower():
        return "holds Python objects, which are never unpickled. Save them as numbers"
    return "is truncated or damaged. Save or download it again"
