"""The range and granularity of the training values, from which their meaning is inferred."""

import dataclasses
import math

import numpy as np

from gpvae_jax.data.source import Rows, iterate_chunks


@dataclasses.dataclass(frozen=True)
class ValueSummary:
    """Statistics of one split's values.

    Attributes:
        low: the least value.
        high: the greatest.
        is_integral: whether all are integers.
        two_valued: whether each is `low` or `high`, and those differ.
        has_variation: whether any two examples differ.
        has_missing: whether any value is missing.
        zero_fraction: the fraction of the values that are zero.
    """

    low: float
    high: float
    is_integral: bool
    two_valued: bool
    has_variation: bool
    has_missing: bool
    zero_fraction: float

    @property
    def in_unit_interval(self) -> bool:
        return self.low >= 0 and self.high <= 1

    @property
    def fits_bytes(self) -> bool:
        return self.is_integral and self.low >= 0 and self.high <= 255


def summarize_values(rows: Rows) -> ValueSummary:
    """Summarizes the values of `rows` in one pass."""
    levels, first = set[float](), rows[np.arange(1)]
    is_integral, at_extremes, has_variation, has_missing, zero_count = True, True, False, False, 0
    for _, chunk in iterate_chunks(rows):
        has_variation = has_variation or bool((chunk != first).any())
        if np.isnan(chunk.min()):
            chunk, has_missing = chunk[~np.isnan(chunk)], True
        if chunk.size:
            low, high = chunk.min(), chunk.max()
            levels |= {float(low), float(high)}
            at_extremes = at_extremes and bool(((chunk == low) | (chunk == high)).all())
        is_integral = is_integral and (chunk.dtype.kind != "f" or (chunk == np.rint(chunk)).all())
        zero_count += chunk.size - int(np.count_nonzero(chunk))
    return ValueSummary(
        low=min(levels, default=0),
        high=max(levels, default=0),
        is_integral=bool(is_integral),
        two_valued=at_extremes and len(levels) == 2,
        has_variation=has_variation and bool(levels),
        has_missing=has_missing,
        zero_fraction=zero_count / math.prod(rows.shape),
    )
