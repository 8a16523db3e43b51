"""The meaning and order of an example's axes."""

import math
from typing import Literal

import numpy as np
import pydantic
from jax import Array

from gpvae_jax.data.source import MAX_CHANNELS, ImageFormat, Rows, Source, transform
from gpvae_jax.data.splits import draw_fixed_subset
from gpvae_jax.data.value_summary import ValueSummary
from gpvae_jax.errors import InputError

Kind = Literal["table", "image", "sequence"]
_MIN_IMAGE_SIDE = 8
_MAX_IMAGE_COLUMN_RATIO = 10


class Layout(pydantic.BaseModel, frozen=True):
    """An example's shape in the model, and in the training data.

    Attributes:
        kind: a table's row is (columns,), an image (height, width, channels), and a sequence
            (time, features).
        shape: the model's shape.
        stored_shape: the shape in the training data.
        columns: the names of a table's columns, if it had a header.
        positional_columns: the generated names of those that are modelled, if it had none.
        image_format: how image files were decoded.
    """

    kind: Kind
    shape: tuple[int, ...]
    stored_shape: tuple[int, ...]
    columns: tuple[str, ...] | None = None
    positional_columns: tuple[str, ...] | None = None
    image_format: ImageFormat | None = None

    @classmethod
    def infer(cls, source: Source, rows: Rows, values: ValueSummary, kind: Kind | None) -> "Layout":
        """Infers the layout of a source.

        Args:
            source: the data.
            rows: its training split, as stored.
            values: the summary of `rows`.
            kind: the kind of example. None infers it from `rows`.

        Returns:
            The layout.
        """
        shape = stored = rows.shape[1:]
        kind = kind or _infer_kind(rows, values)
        if kind == "table":
            shape = (math.prod(stored),)
        elif kind == "image" and len(stored) == 2:
            shape = (*stored, 1)
        elif len(stored) != (3 if kind == "image" else 2):
            raise InputError(
                f"{source.name} has examples of shape {stored}, which `layout={kind!r}` cannot "
                "take. Reshape them, or flatten them with `layout='table'`."
            )
        elif kind == "image" and stored[0] <= MAX_CHANNELS < stored[-1]:
            shape = (*stored[1:], stored[0])
        return cls(
            kind=kind,
            shape=shape,
            stored_shape=stored,
            columns=source.columns,
            positional_columns=source.positional_columns,
            image_format=source.image_format,
        )

    @property
    def column_names(self) -> tuple[str, ...]:
        """A name for each value of a flattened example."""
        names = self.columns or self.positional_columns
        return names or tuple(f"x{index}" for index in range(math.prod(self.shape)))

    def arrange(self, rows: Rows, name: str) -> Rows:
        """A lazy view of `rows` in the model's shape. Error messages call them `name`."""
        if rows.shape[1:] == self.shape:
            return rows
        return transform(rows, lambda batch: self.to_model_shape(batch, name))

    def to_model_shape[T: (np.ndarray, Array)](self, batch: T, name: str) -> T:
        """A stored `batch` in the model's shape. Error messages call it `name`."""
        shape: tuple[int, ...] = batch.shape[1:]
        if self._is_channels_first(shape):
            return batch.transpose(0, 2, 3, 1)
        if shape in (self.shape, self.stored_shape) or (*shape, 1) == self.shape:
            return batch.reshape(batch.shape[0], *self.shape)
        raise InputError(
            f"{name} has examples of shape {shape}, but the model takes {self.stored_shape}. "
            "Give it data of that shape, with examples along the first axis."
        )

    def to_stored_shape[T: (np.ndarray, Array)](self, batch: T) -> T:
        """A `batch` in the model's shape, in the shape of the training data."""
        if self._is_channels_first(self.stored_shape):
            return batch.transpose(0, 3, 1, 2)
        return batch.reshape(batch.shape[0], *self.stored_shape)

    def _is_channels_first(self, shape: tuple[int, ...]) -> bool:
        return self.kind == "image" and self.shape != shape == (self.shape[-1], *self.shape[:-1])


def _infer_kind(rows: Rows, values: ValueSummary) -> Kind:
    stored = rows.shape[1:]
    if len(stored) != 2:
        return "table" if len(stored) < 2 else "image"
    if stored[0] == stored[1] or (values.fits_bytes and rows.dtype.itemsize == 1):
        return "image"
    if min(stored) < _MIN_IMAGE_SIDE:
        return "sequence"
    if values.in_unit_interval or values.fits_bytes:
        return "image"
    # The columns of an image share one unit, and the features of a sequence seldom do.
    maxima = np.abs(rows[draw_fixed_subset(len(rows), 256)].astype(float)).max(axis=(0, 1))
    has_one_unit = maxima.max() <= _MAX_IMAGE_COLUMN_RATIO * maxima[maxima > 0].min()
    return "image" if has_one_unit else "sequence"
