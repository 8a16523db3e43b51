"""Detects whether an image is stored from 0 to 1 or from 0 to 255.

A run accepts both. Each example is classified separately, so that none can change another's result.
"""

import numpy as np

# Noise and resampling push pixels this far past 1, on the scale of 0 to 1.
_UNIT_LIMIT = 1.5
_MAX_UNIT_MAGNITUDE = 2


def find_units(batch: np.ndarray, is_binary: bool, is_dim: bool, prefers_bytes: bool) -> np.ndarray:
    """The stored value of white for each example: 1 or 255.

    Args:
        batch: flattened examples.
        is_binary: whether the model's images have only black and white, so that none is dim.
        is_dim: whether they are bytes in the lower half of the range, so that 1 is never white.
        prefers_bytes: whether an example of only 0 and 1 is a dim one of bytes.

    Returns:
        One value for each example.
    """
    if not is_dim and (is_binary or not prefers_bytes) and 0 <= batch.min() <= batch.max() <= 1:
        return np.ones(len(batch))  # The usual case, which skips the slower checks.
    magnitude = np.abs(batch)
    large_count = np.count_nonzero(magnitude > _UNIT_LIMIT / (1 + is_dim), axis=1)
    is_bytes = 2 * large_count > np.count_nonzero(batch, axis=1)
    is_bytes |= magnitude.mean(axis=1) > _MAX_UNIT_MAGNITUDE
    if not is_binary:
        is_bytes |= (batch == np.rint(batch)).all(axis=1) & (prefers_bytes | (large_count > 0))
    return np.where(is_bytes, 255.0, 1.0)
