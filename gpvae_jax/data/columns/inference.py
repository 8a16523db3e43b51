"""Infers a column's type, point masses and transform from its training values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpvae_jax.data.columns.column import NON_NEGATIVE_TYPES, WHOLE_TYPES, Column
from gpvae_jax.data.columns.declarations import BODY_TYPES, ColumnType, Declaration
from gpvae_jax.errors import InputError

_MAX_LEVELS = 2000
_MAX_ORDINAL_LEVELS = 12
_MIN_LEVEL_COUNT = 3
_MAX_POINT_MASSES = 4
_MIN_MASS_FRACTION = 0.03
_MIN_SPIKE_RATIO = 5  # Of a point mass's count to the mean count of the values beside it.
_MIN_SENTINEL_GAP = 10  # Between a sentinel and the other values, in their ranges.
_QUANTILE_COUNT = 256
# The scale of asinh in standard deviations. The first is nearly linear, and the last logarithmic.
_SCALE_FACTORS = 4.0 ** np.arange(1, -7, -1)
_MIN_TRANSFORM_GAIN = 0.5  # In nats. A transform bends linear relations, and blunts anomalies.


def infer_column(
    name: str,
    values: np.ndarray,
    labels: Mapping[float, str] | None = None,
    declared: Declaration | None = None,
) -> Column:
    """Fits one column.

    Args:
        name: its name in messages.
        values: its stored values in the training split, with NaN for missing ones.
        labels: the text of each value, if the column was read as categories.
        declared: its type, if that must not be inferred.

    Returns:
        The column.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not len(distinct):
        raise InputError(
            f"The column {name!r} has no value in the training split. Leave it out (`drop`)."
        )
    if declared and declared.type == "category" and labels is None:
        labels = {value: f"{value:.15g}" for value in distinct.tolist()}
    is_sentinel = _find_sentinels(distinct) & (labels is None)
    is_mass = _find_point_masses(distinct, counts) | (is_sentinel & (counts > 1))
    if declared and declared.point_masses:
        is_mass = np.isin(distinct, declared.point_masses)
    is_body = ~(is_mass | is_sentinel)
    if declared:
        _check_declaration(name, declared, distinct, distinct[is_body])
    column_type = (
        declared.type
        if declared
        else _infer_type(distinct, counts, distinct[is_body], bool(labels))
    )
    if column_type not in BODY_TYPES:
        limit = {"constant": 1, "binary": 2}.get(column_type, _MAX_LEVELS)
        if len(distinct) > limit:
            raise InputError(
                f"The column {name!r} has {len(distinct):,} values, over the limit of {limit:,} "
                f"for the type {column_type}. Declare another in `types`, or `drop` the column."
            )
        is_mass, is_body = np.ones_like(is_mass), ~is_sentinel
    body_count = max(int(counts[~is_mass].sum()), 1) * (column_type in BODY_TYPES)
    fitted: dict[str, Any] = {}
    if labels:
        fitted["labels"] = [labels[value] for value in distinct.tolist()]
    else:
        is_body |= ~is_body.any()
        fitted = _fit_transform(distinct[is_body], counts[is_body], column_type)
        fitted["bounds"] = distinct[~is_sentinel][[0, -1]].tolist()
    return Column(
        name=name,
        type=column_type,
        levels=distinct[is_mass].tolist(),
        counts=(*counts[is_mass].tolist(), body_count),
        **fitted,
    )


def _check_declaration(
    name: str, declared: Declaration, distinct: np.ndarray, body: np.ndarray
) -> None:
    is_invalid = (body != np.rint(body)) & (declared.type in WHOLE_TYPES)
    is_invalid |= (body < 0) & (declared.type in NON_NEGATIVE_TYPES)
    if is_invalid.any():
        problem = f"the value {body[is_invalid][0]:g}"
    elif absent := set(declared.point_masses) - set(distinct.tolist()):
        problem = f"no value {absent.pop():g} in the training split"
    else:
        return
    raise InputError(
        f"`types` declares the column {name!r} as {declared.type}, but it has {problem}. "
        "Declare another type, or correct the data."
    )


def _infer_type(
    distinct: np.ndarray, counts: np.ndarray, body: np.ndarray, is_text: bool
) -> ColumnType:
    if len(distinct) <= 2:
        return "constant" if len(distinct) == 1 else "binary"
    if is_text:
        return "category"
    is_whole, is_positive = (body == np.rint(body)).all(), (body >= 0).all()
    # Consecutive whole numbers with a rare one are likely to go on beyond the training split.
    is_consecutive = is_whole and np.median(np.diff(distinct)) == 1
    is_repeated = (counts.min() if is_consecutive else np.median(counts)) >= _MIN_LEVEL_COUNT
    if len(distinct) <= _MAX_ORDINAL_LEVELS and is_repeated:
        return "ordinal"
    if is_whole:
        return "count" if is_positive else "integer"
    return "positive" if is_positive else "real"


def _find_sentinels(distinct: np.ndarray) -> np.ndarray:
    """Marks the least and the greatest value if it is far from all others, as −999 is."""
    is_sentinel = np.zeros(len(distinct), bool)
    if len(distinct) >= 5:
        gaps = np.diff(distinct)[[0, -1]]
        is_sentinel[[0, -1]] = gaps > _MIN_SENTINEL_GAP * (distinct[-2] - distinct[1])
    return is_sentinel


def _find_point_masses(distinct: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Marks the frequent values that are zero, or far more frequent than their neighbours."""
    if len(distinct) < 2:
        return np.zeros(len(distinct), bool)
    padded = np.pad(counts, 2, mode="reflect")
    neighbours = (padded[:-4] + padded[1:-3] + padded[3:-1] + padded[4:]) / 4
    is_mass = (counts > _MIN_SPIKE_RATIO * neighbours) | (distinct == 0)
    is_mass &= counts >= max(_MIN_MASS_FRACTION * counts.sum(), _MIN_LEVEL_COUNT)
    is_mass[np.argsort(-counts * is_mass, stable=True)[_MAX_POINT_MASSES:]] = False
    return is_mass


def _fit_transform(
    distinct: np.ndarray, counts: np.ndarray, column_type: ColumnType
) -> dict[str, float]:
    """The shift and scale under which asinh x is most like a Gaussian, and its two moments."""
    is_whole = column_type in WHOLE_TYPES
    # Quantiles leave out the most extreme values, and cost the same for any number of rows.
    ranks = (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT * counts.sum()
    ends = np.cumsum(counts)
    indices = np.searchsorted(ends, ranks)
    sample = distinct[indices]
    shifts = sample[[_QUANTILE_COUNT // 2, 0, -1], None, None]
    if is_whole:  # Spread over its bin, a repeated number cannot be given an unbounded density.
        sample = sample + 0.5 - (ends[indices] - ranks) / counts[indices]
    std = (sample - shifts[0, 0]).std() or np.ptp(distinct) or abs(distinct[0]) or 1.0
    scales = std * _SCALE_FACTORS[: None if column_type in BODY_TYPES else 1, None]
    if is_whole:  # Dividing by a power of two keeps whole numbers exact.
        shifts, scales = np.rint(shifts), np.exp2(np.rint(np.log2(scales)))
    x = (sample - shifts) / scales
    centres, spreads = np.arcsinh(x).mean(axis=-1), np.arcsinh(x).std(axis=-1)
    spreads = np.where(spreads > 0, spreads, 1 / _SCALE_FACTORS[0])
    scores = -np.log(spreads * scales.T) - 0.5 * np.log1p(x**2).mean(axis=-1)
    scores[0, 0] += _MIN_TRANSFORM_GAIN
    best = np.unravel_index(scores.argmax(), scores.shape)
    return {
        "shift": shifts[best[0]].item(),
        "scale": scales[best[1]].item(),
        "centre": centres[best],
        "spread": spreads[best],
    }
