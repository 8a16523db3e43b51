"""One column's type, with the parameters that were fitted to the training split."""

import math
from collections.abc import Sequence

import numpy as np
import pydantic

from gpvae_jax.data.columns.declarations import BODY_TYPES, ColumnType
from gpvae_jax.data.source import MIN_TEXT_VALUE
from gpvae_jax.distributions.mixed import ColumnArrays

WHOLE_TYPES = ("integer", "count")
NON_NEGATIVE_TYPES = ("positive", "count")
_MAX_MAGNITUDE = 1e18  # Its square is finite in float32.


class Column(pydantic.BaseModel, frozen=True):
    """`distributions.mixed` defines levels and bodies.

    Attributes:
        name: its name in messages.
        type: those of `BODY_TYPES` have a body, and their levels are point masses.
        levels: the stored values that have a mass, in ascending order.
        labels: how each level is written, if the column is read as categories.
        counts: how often each level occurs, and then how often the body does.
        bounds: the least and greatest amounts, apart from sentinels.
        shift: subtracted from a stored amount.
        scale: divides what is left, which gives the model's scale.
        centre: the mean of asinh x on that scale.
        spread: its standard deviation.
    """

    name: str = ""
    type: ColumnType
    levels: tuple[float, ...] = ()
    labels: tuple[str, ...] | None = None
    counts: tuple[int, ...] = (1,)
    bounds: tuple[float, float] = (0.0, 0.0)
    shift: float = 0.0
    scale: float = 1.0
    centre: float = 0.0
    spread: float = 1.0

    @property
    def has_text(self) -> bool:
        """Whether any level is text that is not a number."""
        return bool(self.labels) and self.levels[-1] >= MIN_TEXT_VALUE

    def to_model_scale(self, values: np.ndarray) -> np.ndarray:
        """Converts stored `values`. A category becomes its index, or −1 if it is unknown."""
        if self.labels is None:
            return np.clip((values - self.shift) / self.scale, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        levels = np.array([*self.levels, np.inf])
        indices = np.searchsorted(levels[:-1], values)
        return np.where(np.isnan(values), np.nan, np.where(levels[indices] == values, indices, -1))

    def find_sentinels(self) -> np.ndarray:
        """Whether each level is a sentinel."""
        levels = np.array(self.levels)
        return (levels != levels.clip(*self.bounds)) & (self.labels is None)

    def count_unsupported(self, values: np.ndarray) -> int:
        """The number of stored `values` that are neither missing, nor a level, nor in the body."""
        is_supported = np.full(len(values), self.type in BODY_TYPES)
        is_supported &= (values == np.rint(values)) | (self.type not in WHOLE_TYPES)
        is_supported &= (values >= 0) | (self.type not in NON_NEGATIVE_TYPES)
        is_supported |= np.isin(values, self.levels)
        if self.labels is None:  # A file may have stored a level as float32.
            with np.errstate(over="ignore"):
                is_supported |= np.isin(np.float32(values), np.float32(self.levels))
        return int(np.count_nonzero(~is_supported & ~np.isnan(values)))

    def restore_values(self, amounts: np.ndarray, as_labels: bool) -> np.ndarray:
        """Makes values exact that were rounded to float32 on the model's scale.

        Args:
            amounts: x · scale + shift, for x on the model's scale.
            as_labels: see `Description.restore_columns`.

        Returns:
            The stored values, or an array of objects for text.
        """
        if self.labels and (as_labels or self.has_text):
            return np.array(self.labels, object)[amounts.astype(int)]
        values = np.maximum(amounts, 0 if self.type in NON_NEGATIVE_TYPES else -np.inf)
        rounded = self.to_model_scale(np.array(self.levels)).astype(np.float32)
        for level, x in zip(self.levels, rounded.tolist(), strict=True):
            values[amounts == x * self.scale + self.shift] = level
        is_whole = ((values == np.rint(values)) & (np.abs(values) < MIN_TEXT_VALUE)).all()
        return values.astype(np.int64) if as_labels and is_whole else values


def stack_columns(columns: Sequence[Column], with_sentinels: bool = True) -> ColumnArrays:
    """The arrays with which the likelihood and the networks compute all `columns` at once.

    Unless `with_sentinels` is true, the sentinels have no mass.
    """

    def stack(values: Sequence[object]) -> np.ndarray:
        return np.array(values, np.float32)

    levels = [column.to_model_scale(np.array(column.levels, float)) for column in columns]
    logits = [
        np.log(np.divide(column.counts[:-1], column.counts[-1] or max(column.counts)))
        - np.where(column.find_sentinels() & (not with_sentinels), np.inf, 0)
        for column in columns
    ]
    return ColumnArrays(
        has_body=np.array([each.type in BODY_TYPES for each in columns]),
        is_ordered=np.array([each.labels is None for each in columns]),
        centre=stack([each.centre for each in columns]),
        spread=stack([each.spread for each in columns]),
        step=stack([(each.type in WHOLE_TYPES) / each.scale for each in columns]),
        minimum=stack(
            [
                -each.shift / each.scale if each.type in NON_NEGATIVE_TYPES else -np.inf
                for each in columns
            ]
        ),
        log_jacobian=stack([-math.log(each.scale) for each in columns]),
        level_column=np.repeat(np.arange(len(columns)), [len(each) for each in levels]),
        level_value=np.concatenate(levels, dtype=np.float32),
        level_logit=np.concatenate(logits, dtype=np.float32),
    )
