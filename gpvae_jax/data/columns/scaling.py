"""Converts a table whose columns have types to the model's scale."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpvae_jax.data.columns.column import Column, stack_columns
from gpvae_jax.data.columns.declarations import Declaration
from gpvae_jax.data.columns.inference import infer_column
from gpvae_jax.data.scaling import Scaling
from gpvae_jax.data.source import Rows, format_names, gather, iterate_chunks, select, transform
from gpvae_jax.data.splits import draw_fixed_subset
from gpvae_jax.distributions.mixed import ColumnArrays
from gpvae_jax.errors import InputError
from gpvae_jax.keys import Key, draw, split_each

_MAX_COLUMNS = 10_000
_VALUES_FOR_INFERENCE, _MIN_ROWS_FOR_INFERENCE = 2**24, 1000
# Training hides cells in this fraction of the rows, and in each at most this fraction.
_MASKED_ROWS, _MAX_MASKED_CELLS = 0.25, 0.6


class ColumnScaling(Scaling, frozen=True):
    """The scaling for the likelihood "mixed". Traced functions take and give a category's index.

    Attributes:
        columns: the type of each column.
    """

    columns: tuple[Column, ...]

    @classmethod
    def infer(
        cls,
        train: Rows,
        names: tuple[str, ...],
        labels: Mapping[int, Mapping[float, str]],
        declarations: Mapping[str, Declaration],
    ) -> "ColumnScaling":
        """Infers the type of each column.

        Args:
            train: the training split, in the model's shape.
            names: those of its columns.
            labels: see `Source`.
            declarations: by name, the types that must not be inferred.

        Returns:
            The scaling.
        """
        if unknown := declarations.keys() - set(names):
            raise InputError(
                f"`types` names {format_names(sorted(unknown))}, but the modelled columns are "
                f"{format_names(names)}."
            )
        if len(names) > _MAX_COLUMNS:
            raise InputError(
                f"`likelihood='mixed'` takes at most {_MAX_COLUMNS:,} columns, not {len(names):,}. "
                "Select fewer with `columns`, or use `likelihood='gaussian'`."
            )
        size = max(_VALUES_FOR_INFERENCE // len(names), _MIN_ROWS_FOR_INFERENCE)
        values = gather(select(train, draw_fixed_subset(len(train), size))).T
        columns = tuple(
            infer_column(name, values[i].astype(float), labels.get(i), declarations.get(name))
            for i, name in enumerate(names)
        )
        return cls(
            support="mixed",
            pixels=False,
            unit=1,
            two_valued=False,
            shift=tuple(column.shift for column in columns),
            scale=tuple(column.scale for column in columns),
            columns=columns,
        )

    @functools.cached_property
    def arrays(self) -> ColumnArrays:
        return stack_columns(self.columns)

    def compact(self, rows: Rows) -> Rows:
        return transform(rows, self._convert_batch)

    def check_values(self, rows: Rows, name: str) -> list[str]:
        """Every value can be scored. The note counts those that no column type allows."""
        counts = np.zeros(len(self.columns), int)
        for _, chunk in iterate_chunks(rows):
            pairs = zip(self.columns, chunk.astype(float).T, strict=True)
            counts += [column.count_unsupported(values) for column, values in pairs]
        names = format_names(self.columns[index].name for index in np.flatnonzero(counts))
        note = (
            f"{name} has values of {names} that their types lack ({counts.sum():,} in all), such "
            "as a new category, a fraction of a count or a negative amount. They score as outliers."
        )
        return [note] if counts.any() else []

    def prepare_for_training(self, compact: Array, keys: Key) -> Array:
        """Hides some cells, so that the encoder can also encode rows that have missing values."""
        row_keys, cell_keys = split_each(keys)
        rates = draw(jax.random.uniform, row_keys, (len(compact), 1)) - (1 - _MASKED_ROWS)
        is_hidden = draw(jax.random.uniform, cell_keys, compact.shape) < rates * (
            _MAX_MASKED_CELLS / _MASKED_ROWS
        )
        return jnp.where(is_hidden, jnp.nan, compact)

    def encoder_input(self, x: Array) -> Array:
        return jnp.vectorize(self.arrays.make_features, signature="(n)->(m)")(x)

    def _convert_batch(self, batch: np.ndarray) -> np.ndarray:
        pairs = zip(self.columns, batch.astype(float).T, strict=True)
        converted = [column.to_model_scale(values) for column, values in pairs]
        return np.stack(converted, axis=1, dtype=np.float32)
