"""Identifies a source, and each of its examples, by contents.

Saved runs store these hashes, so neither definition may change without a migration.
"""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpvae_jax.data.source import MAX_CHANNELS, MAX_FLOAT32_INTEGER, Source, iterate_chunks
from gpvae_jax.errors import InputError


class Digest(NamedTuple):
    """The identity of a source.

    Attributes:
        fingerprint: a hash of all values, their order and their splits.
        hashes: a uint64 for each example, in the order of `Source.split_names`, if requested.
    """

    fingerprint: str
    hashes: np.ndarray


def digest_source(source: Source, with_hashes: bool = True) -> Digest:
    """Reads a source once, and rejects the first value that is infinite, or NaN outside a table.

    Args:
        source: the examples.
        with_hashes: false leaves `Digest.hashes` empty, which is faster.

    Returns:
        Its digest.
    """
    fingerprint = hashlib.sha256()
    hashes = {split: [np.empty(0, np.uint64)] for split in source.split_names}
    for split, rows in sorted(source.splits.items()):
        fingerprint.update(f"{split} {len(rows)}".encode())
        for start, chunk in iterate_chunks(rows):
            is_finite = np.isfinite(chunk.min()) and np.isfinite(chunk.max())
            find_invalid = np.isinf if chunk.ndim <= 2 else lambda x: ~np.isfinite(x)
            if not is_finite and len(invalid := np.argwhere(find_invalid(chunk))):
                row, *inner = invalid[0].tolist()
                raise InputError(
                    f"{source.describe_split(split)} has {chunk[row, *inner]} at index "
                    f"{[start + row, *inner]}. Remove that example or fill in the value."
                )
            fingerprint.update(np.ascontiguousarray(chunk).data)
            if with_hashes:
                hashes[split].append(hash_buffers(_canonicalize(chunk)))
    all_hashes = [part for parts in hashes.values() for part in parts]
    return Digest(fingerprint.hexdigest(), np.concatenate(all_hashes))


def hash_buffers(buffers: Iterable[bytes] | np.ndarray) -> np.ndarray:
    """A uniformly distributed uint64 for each of `buffers`: byte strings or contiguous rows."""
    return np.frombuffer(b"".join([hashlib.sha256(each).digest()[:8] for each in buffers]), "<u8")


def _canonicalize(batch: np.ndarray) -> np.ndarray:
    """One row of float32 bits for each example, the same however the example was stored.

    Rounding to float32 makes the hash robust to the last-digit changes of a round trip to text.
    """
    if batch.ndim == 4 and batch.shape[1] <= MAX_CHANNELS < batch.shape[-1]:
        batch = np.moveaxis(batch, 1, -1)
    batch = batch.reshape(len(batch), -1)
    with np.errstate(over="ignore", invalid="ignore"):
        values = batch.astype("<f4", order="C")
        if batch.dtype.kind == "f":
            values += 0  # Turns −0 into 0.
            values[np.isnan(values)] = np.nan  # NaN has many bit patterns.
        low, high = batch.min(axis=1), batch.max(axis=1)
        # An example of multiples of 1/255 in [0, 1] is the same image as its bytes.
        in_unit_interval = np.flatnonzero((low >= 0) & (high <= 1))
        scaled = 255 * values[in_unit_interval]
        is_8_bit = (np.abs(scaled - np.rint(scaled)) < 1e-3).all(axis=1)
        values[in_unit_interval[is_8_bit]] = np.rint(scaled[is_8_bit])
        bits = values.view("<u4")
        if not np.maximum(-float(low.min()), float(high.max())) <= MAX_FLOAT32_INTEGER:  # Or NaN.
            # float32 would merge values such as timestamps, so their rounding error counts too.
            error = (batch - values.astype(np.float64)).astype("<f4")
            bits = bits ^ error.view("<u4") * (np.abs(values) > MAX_FLOAT32_INTEGER)
    return bits
