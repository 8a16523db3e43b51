"""Converts between the data's own units and the model's scale.

Values have three scales. *Stored* values are in the user's units. *Normalized* values, for which
densities are reported, are the same except that pixels are mapped to [0, 1]. The *model* takes
(normalized − shift) / scale, and the log-Jacobian of that step is added to every score.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
from jax import Array

from gpvae_jax.data.layout import Layout
from gpvae_jax.data.pixels import find_units
from gpvae_jax.data.source import MAX_FLOAT32_INTEGER, Rows, iterate_chunks, select, transform
from gpvae_jax.data.splits import draw_fixed_subset
from gpvae_jax.data.value_summary import ValueSummary
from gpvae_jax.distributions.likelihoods import Support
from gpvae_jax.errors import InputError
from gpvae_jax.keys import Key, content_keys, draw, split_each
from gpvae_jax.statistics.running_moments import Tally

_IMAGES_FOR_STATISTICS = 4096
_MAX_DEVIATIONS = 1e12  # Above this, a squared error over a small variance overflows float32.
_MAX_OUTLIER_FRACTION = 0.1  # Of one image's pixels, outside its range.
_MAX_PIXEL_DISTANCE = 4  # From mid-grey, in ranges. Added noise stays below it.
_BYTE_DTYPES = ("bool", "uint8")
_SCORING_SEED = 0  # Held-out data is binarized and scored with this seed, whatever the run's is.


class Scaling(pydantic.BaseModel, frozen=True):
    """A scaling fitted to the training split. Each tuple has one entry, or one for each column.

    Attributes:
        support: the values that the likelihood takes.
        pixels: whether normalized values are intensities in [0, 1].
        unit: the stored distance from a normalized 0 to a normalized 1.
        two_valued: whether the training split had only two values.
        origin: the stored value of a normalized 0.
        is_declared: whether the user gave `origin` and `unit`, so that they hold for every file.
        dtype: that of the training split. Format 1 did not record it.
        has_byte_levels: whether its compact values are all whole numbers from 0 to 255.
        has_missing: whether it has missing values. The encoder is then told which they are.
        refuses_missing: whether the likelihood cannot take missing values.
        value_range: its least and greatest normalized values. Format 1 did not record them.
        shift: subtracted from normalized values.
        scale: divides what is left.
        input_mean: the mean of what the encoder is given, before it is standardized.
        input_std: its standard deviation.
    """

    support: Support
    pixels: bool
    unit: float
    two_valued: bool
    origin: float = 0.0
    is_declared: bool = False
    dtype: str | None = None
    has_byte_levels: bool = False
    has_missing: bool = False
    refuses_missing: bool = False
    value_range: tuple[float, float] | None = None
    shift: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    input_mean: tuple[float, ...] = (0.0,)
    input_std: tuple[float, ...] = (1.0,)

    @classmethod
    def fit(
        cls,
        train: Rows,
        layout: Layout,
        values: ValueSummary,
        support: Support,
        pixel_range: tuple[float, ...] | None = None,
        refuses_missing: bool = False,
    ) -> "Scaling":
        """Fits one scale to images, and one to each column of other data.

        Args:
            train: the training split, in the model's shape.
            layout: its layout.
            values: its survey.
            support: the values that the likelihood takes.
            pixel_range: the stored values of black and white. None infers them.
            refuses_missing: whether the likelihood cannot take missing values.

        Returns:
            The scaling.
        """
        is_image = layout.kind == "image"
        if pixel_range and support == "counts":
            raise InputError(
                f"`pixel_range={pixel_range!r}` rescales values, but the likelihood takes counts. "
                "Omit it, or choose another `likelihood`."
            )
        is_intensity = values.fits_bytes or values.in_unit_interval
        pixels = is_intensity and support != "counts" and (is_image or support == "8-bit")
        origin, white = pixel_range or (0, 255 if pixels and not values.in_unit_interval else 1)
        unit = white - origin
        low, high = (values.low - origin) / unit, (values.high - origin) / unit
        if is_image:
            train = select(train, draw_fixed_subset(len(train), _IMAGES_FOR_STATISTICS))
        normalized = transform(train, lambda batch: (batch.astype(np.float64) - origin) / unit)
        mean, std = _compute_moments(
            normalized, 1 if is_image else layout.shape[-1], take_log=support == "counts"
        )
        fitted: dict[str, np.ndarray] = {"input_mean": mean, "input_std": std}
        if support == "real":
            fitted = {"shift": mean, "scale": std}
        elif support == "binary" and values.two_valued:
            fitted = {"shift": np.array([low]), "scale": np.array([high - low])}
            fitted |= {"input_mean": (mean - low) / (high - low), "input_std": std / (high - low)}
        return cls(
            support=support,
            pixels=pixels or pixel_range is not None,
            unit=unit,
            two_valued=values.two_valued,
            origin=origin,
            is_declared=pixel_range is not None,
            dtype=train.dtype.name,
            has_byte_levels=pixels
            and values.fits_bytes
            and not (pixel_range or values.has_missing),
            has_missing=values.has_missing,
            refuses_missing=refuses_missing,
            value_range=(low, high),
            **{name: tuple(array.tolist()) for name, array in fitted.items()},
        )

    def compact(self, rows: Rows) -> Rows:
        """Converts rows to the form that is sent to the device, where `prepare` completes them.

        Args:
            rows: examples as stored, in the model's shape.

        Returns:
            Pixels as levels from 0 to 255, bytes as bytes, and other data as float32 on the
            model's scale. An example has the same values in every input dtype.
        """
        if self._is_compact(rows.dtype):
            return rows
        return transform(rows, lambda batch: self._to_compact(*self._find_units(batch), np))

    def check_values(self, rows: Rows, name: str) -> list[str]:
        """Rejects the first example that the likelihood cannot score.

        Args:
            rows: examples as stored, in the model's shape.
            name: their name in messages.

        Returns:
            Notes on the examples that are read in another way than the training split.
        """
        takes_any_byte = self.support != "binary" or (self.pixels and not self.two_valued)
        if self._is_compact(rows.dtype) and takes_any_byte:
            return []
        rescaled_count = clipped_count = 0
        scales = "pixels from 0 to 1 or from 0 to 255"
        pixel_reason = (
            f"the model takes {self.describe_units() if self.is_declared else scales}. Rescale them"
        )
        for start, chunk in iterate_chunks(rows):
            if self.refuses_missing and np.isnan(chunk).any():
                raise InputError(
                    f"{name} has a missing value, so a row's total is unknown. Fill it in, or "
                    "train with `likelihood='negative-binomial'`."
                )
            values, units = self._find_units(chunk)
            normalized = (values - self.origin) / units
            is_rescaled = (units.ravel() != self.unit) & chunk.reshape(len(chunk), -1).any(axis=1)
            rescaled_count += int(is_rescaled.sum())
            takes_any_pixel = self.pixels and self.support != "8-bit" and not self.two_valued
            if takes_any_pixel and 0 <= normalized.min() <= normalized.max() <= 1:
                continue
            invalid, requirement = self._find_invalid_values(normalized)
            # A few out-of-range pixels are clipped when an image is binarized.
            tolerance = _MAX_OUTLIER_FRACTION * (self.support == "binary" and normalized.ndim > 3)
            _require_valid(invalid, tolerance, chunk, start, name, requirement)
            if self.pixels:
                distance = np.abs(normalized - 0.5).reshape(len(chunk), -1)
                is_outlier = distance > np.where(is_rescaled, 1, _MAX_PIXEL_DISTANCE)[:, None]
                is_outlier |= (distance > 1) & ((distance > 1).mean(axis=1, keepdims=True) > 0.5)
                _require_valid(is_outlier, _MAX_OUTLIER_FRACTION, chunk, start, name, pixel_reason)
            clipped_count += int(invalid.sum())
        notes = {
            f"{rescaled_count:,} of {len(rows):,} examples are read as pixels from 0 to "
            f"{1 if self.unit == 255 else 255}, unlike the training split": rescaled_count,
            f"{clipped_count:,} pixels are out of range, and are clipped": clipped_count,
        }
        return [f"{name}: {note}." for note, count in notes.items() if count]

    def prepare(self, compact: Array, keys: Key) -> Array:
        """Converts compact examples to the model's scale.

        Args:
            compact: a batch of the rows that `compact` returns.
            keys: one for each example. For a binary likelihood they binarize grey values, which
                are rounded instead if the training data was binary.

        Returns:
            The batch as floats.
        """
        x = compact.astype(float)
        if self._scales_on_device:
            x = _standardize(x / (255 if self.pixels else 1), self.shift, self.scale)
        if self.support != "binary":
            return x
        threshold = 0.5 if self.two_valued else draw(jax.random.uniform, keys, x.shape)
        return _keep_missing(x, (x > threshold).astype(float))

    def prepare_for_training(self, compact: Array, keys: Key) -> Array:
        """`prepare` for a training batch."""
        return self.prepare(compact, keys)

    def from_stored(self, x: Array) -> Array:
        """Traceable `compact` and `prepare` of a batch `x` in the training split's units."""
        compact = self._to_compact(jnp.asarray(x, float), self.unit, jnp)
        return self.prepare(compact, make_scoring_keys(compact)[0])

    def encoder_input(self, x: Array) -> Array:
        """The encoder's standardized input, for examples `x` on the model's scale."""
        x = jnp.log1p(x) if self.support == "counts" else x
        return _standardize(x, self.input_mean, self.input_std)

    def to_stored_units[T: (np.ndarray, Array)](self, x: T, out: Any = None) -> T:
        """Converts values on the model's scale to the training data's units.

        Args:
            x: a NumPy or JAX array, with columns along the last axis.
            out: a NumPy array to write to, in whose dtype the result is computed.

        Returns:
            `out` if it is given. Otherwise float64 for a NumPy array, and a JAX array for one.
        """
        factor = self.unit * np.array(self.scale, ndmin=x.ndim)
        offset = self.unit * np.array(self.shift, ndmin=x.ndim) + self.origin
        if out is None:
            return x * factor + offset
        np.multiply(x, factor, out=out, dtype=out.dtype)
        return np.add(out, offset, out=out, dtype=out.dtype)

    def log_jacobian(self, shape: tuple[int, ...]) -> float | np.ndarray:
        """What turns a log density of an example of `shape` into a score. For a row, by column."""
        terms = -np.log(self.scale) * (self.support == "real")
        if len(shape) == 1:
            return np.broadcast_to(terms, shape)
        return math.prod(shape) * float(terms.mean())

    def describe_units(self) -> str:
        """The units of the scores, for the user."""
        if not self.pixels:
            return "the data's own units"
        return f"pixels from {self.origin:g} to {self.origin + self.unit:g}, scaled to [0, 1]"

    @property
    def _scales_on_device(self) -> bool:
        return self.pixels or self.dtype in _BYTE_DTYPES

    @property
    def _has_bright_pixels(self) -> bool:
        return self.value_range is None or self.value_range[1] > 0.5

    @property
    def _is_black_and_white(self) -> bool:
        return self.two_valued and self._has_bright_pixels

    def _is_compact(self, dtype: np.dtype) -> bool:
        if dtype != np.uint8 or not self.pixels:
            return dtype == np.uint8 and self._scales_on_device
        if self.is_declared:
            return (self.origin, self.unit) == (0, 255)
        return not self._is_black_and_white

    def _find_units(self, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The batch in float64, and the unit of each example, which broadcasts against it."""
        # In float32, a column such as 1.7e9 ± 10 would lose its variance to rounding.
        values, units = batch.astype(np.float64), np.full(len(batch), self.unit)
        if self.pixels and not self.is_declared:
            is_dim = self.unit == 255 and not self._has_bright_pixels
            is_like_training = self.unit == 255 and batch.dtype.name == self.dtype
            prefers_bytes = batch.dtype.kind in "iu" or is_like_training
            flat = np.nan_to_num(values) if batch.ndim == 2 else values.reshape(len(batch), -1)
            units = find_units(flat, self._is_black_and_white, is_dim, prefers_bytes)
        return values, units.reshape(-1, *[1] * (batch.ndim - 1))

    def _to_compact(self, values: Any, units: np.ndarray | float, xp: ModuleType) -> Any:
        """Stored floating-point values in compact form, computed with NumPy or `jax.numpy`."""
        if self.pixels:
            levels = (values - self.origin) * (255 / units)
            nearest = xp.rint(levels)
            values = xp.where(abs(levels - nearest) < 1e-3, nearest, levels)
        elif not self._scales_on_device:
            values = _standardize(values, self.shift, self.scale, xp)
        return values.astype(np.float32)

    def _find_invalid_values(self, normalized: np.ndarray) -> tuple[np.ndarray, str]:
        """A mask of the values outside the likelihood's support, and what it requires."""
        x = _standardize(normalized, self.shift, self.scale, np)
        if self.support == "real":
            requirement = f"that is over {_MAX_DEVIATIONS:g} standard deviations from the "
            return np.abs(x) > _MAX_DEVIATIONS, requirement + "training data. Remove it"
        if self.support == "binary":
            low = self.origin + self.unit * self.shift[0]
            invalid = np.abs(x - 0.5) > 0.5 + 1e-6
            expected = f"values from {low:g} to {low + self.unit * self.scale[0]:g}"
        elif self.support == "8-bit":
            invalid = np.abs(255 * x - np.rint(255 * x).clip(0, 255)) > 1e-3
            invalid |= not self.pixels
            expected = "whole numbers from 0 to 255"
        else:
            invalid = np.abs(x - np.rint(x).clip(0, MAX_FLOAT32_INTEGER)) > 0
            expected = f"whole numbers from 0 to {MAX_FLOAT32_INTEGER:,}"
        hint = "Correct the data, or train with `likelihood='gaussian'`"
        return invalid, f"the likelihood needs {expected}. {hint}"


def make_scoring_keys(compact: Array) -> Key:
    """For each example of `compact`, its binarization key and its sampling key, by content."""
    return split_each(content_keys(jax.random.key(_SCORING_SEED), compact))


def _keep_missing(x: Array, converted: Array) -> Array:
    return jnp.where(jnp.isnan(x), jnp.nan, converted) if x.ndim == 2 else converted


def _require_valid(
    invalid: np.ndarray, tolerance: float, chunk: np.ndarray, start: int, name: str, reason: str
) -> None:
    """Rejects the first example of which more than a fraction of `tolerance` is invalid."""
    invalid = invalid.reshape(len(chunk), -1)
    if len(rows := np.flatnonzero(invalid.mean(axis=1) > tolerance)):
        values = chunk[rows[0]].ravel()[invalid[rows[0]]].astype(float)
        raise InputError(
            f"{name} has the value {values[np.abs(values).argmax()]:g} in the example at index "
            f"{start + rows[0]}, but {reason}."
        )


def _standardize(x: Any, mean: Sequence[float], std: Sequence[float], xp: ModuleType = jnp) -> Any:
    shift, scale = (xp.broadcast_to(xp.array(each), x.shape) for each in (mean, std))
    return (x - shift) / scale


def _compute_moments(rows: Rows, columns: int, take_log: bool) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of each column's observed values."""
    tally = Tally()
    for _, chunk in iterate_chunks(rows):
        x = chunk.reshape(-1, columns)
        x = np.log1p(np.abs(x)) if take_log else x
        counts = np.maximum(np.count_nonzero(~np.isnan(x), axis=0), 1e-30)  # Never 0 / 0.
        mean = np.nansum(x, axis=0) / counts
        tally = tally.merge(Tally(counts, mean, np.nansum((x - mean) ** 2, axis=0)))
    std = np.sqrt(tally.squares / tally.examples)
    is_constant = std <= 1e-12 * np.abs(tally.mean)
    return tally.mean, np.where(is_constant, 1.0, std)
