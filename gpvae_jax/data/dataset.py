"""A source that is split and scaled for a model, and the description of it that a run saves."""

import collections
import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pydantic
from jax import Array

from gpvae_jax.data.columns.column import Column
from gpvae_jax.data.columns.declarations import BODY_TYPES
from gpvae_jax.data.columns.scaling import ColumnScaling
from gpvae_jax.data.layout import Layout
from gpvae_jax.data.scaling import Scaling
from gpvae_jax.data.source import ImageFormat, ReadOptions, Rows, Source, format_names
from gpvae_jax.data.splits import Assignment
from gpvae_jax.errors import InputError


class Description(pydantic.BaseModel, frozen=True):
    """The schema of a run's training data, without any of its values.

    Attributes:
        fingerprint: a hash that identifies the data.
        sizes: the number of examples in each split.
        layout: the shape of an example.
        scaling: the conversion from the data's units to the model's scale.
    """

    fingerprint: str
    sizes: dict[str, int]
    layout: Layout
    scaling: ColumnScaling | Scaling

    @property
    def columns(self) -> dict[str, Column]:
        """By name, the type of each column under the likelihood "mixed". Otherwise it is empty."""
        columns = self.scaling.columns if isinstance(self.scaling, ColumnScaling) else ()
        return dict(zip(self.layout.column_names, columns, strict=False))

    def describe_columns(self) -> str:
        """Lines that list the modelled columns by type. Each starts with a line break."""
        names_by_type = collections.defaultdict(list)
        for name, column in self.columns.items():
            masses = column.levels if column.type in BODY_TYPES else ()
            listed = ", ".join(f"{mass:.10g}" for mass in masses)
            kind = f"{column.type}, with a mass at {listed}" if masses else column.type
            names_by_type[f"\n  {kind}: "].append(name)
        lines = [kind + format_names(names, 30) for kind, names in sorted(names_by_type.items())]
        if lines:
            more = f"\n  and {len(lines) - 30:,} more types" * (len(lines) > 30)
            return f"\nModelled columns (`types` overrides them):{''.join(lines[:30])}{more}"
        names = self.layout.columns
        return f"\nModelled columns: {format_names(names, 30)}." if names else ""

    def complete_options(self, options: ReadOptions) -> ReadOptions:
        """`options`, completed so that a reader repeats what it inferred from the training data."""
        layout, image_format = self.layout, self.layout.image_format
        if image_format is None and layout.kind == "image" and layout.shape[-1] in (1, 3):
            bits = 8 if self.scaling.pixels and not self.scaling.is_declared else None
            image_format = ImageFormat(channels=layout.shape[-1], bits=bits)
        if options.format_1 and image_format:
            image_format = image_format.model_copy(update={"bits": 8})
        columns = layout.columns or layout.positional_columns or options.columns
        if columns is None and layout.kind == "table":
            columns = layout.column_names
        pairs = zip(columns or (), self.columns.values(), strict=False)
        labels = {name: column.labels or () for name, column in pairs}
        return dataclasses.replace(
            options,
            categories=any(labels.values()),
            is_category={name: bool(each) for name, each in labels.items()},
            known_labels=labels,
            columns=columns,
            drop=() if layout.columns or layout.positional_columns else options.drop,
            match_by_index=layout.columns is None,
            image_format=image_format,
        )

    def conform(self, source: Source) -> Source:
        """Checks a source against this schema, and converts it.

        Args:
            source: examples that `digest_source` has accepted.

        Returns:
            The source in the model's shape and compact form, with notes appended to its own.
        """
        splits, notes = {}, list(source.notes)
        for split, rows in source.splits.items():
            arranged = self.layout.arrange(rows, source.name)
            notes += self.scaling.check_values(arranged, source.describe_split(split))
            splits[split] = self.scaling.compact(arranged)
        return dataclasses.replace(source, splits=splits, notes=tuple(notes))

    def prepare_array(self, x: Array) -> Array:
        """Converts examples to the model's shape and scale, under `jax.jit` or `jax.export` too.

        The result equals that of `Run.prepare` up to the precision of `x`. Values are not checked,
        and pixels are not rescaled between the ranges 0 to 1 and 0 to 255.

        Args:
            x: a batch in the shape and units of the training split. Its size may be symbolic.

        Returns:
            The batch on the model's scale. A binary likelihood binarizes grey values with noise
            that depends only on each example's contents.
        """
        return self.scaling.from_stored(self.layout.to_model_shape(x, "x"))

    def restore_units[T: (np.ndarray, Array)](self, x: T) -> T:
        """Inverts `prepare_array`, apart from binarization.

        Args:
            x: a batch in the model's shape and scale. Its size may be symbolic.

        Returns:
            The batch in the shape and units of the training split: float64 for a NumPy array, and
            a JAX array for a JAX array.
        """
        return self.layout.to_stored_shape(self.scaling.to_stored_units(x))

    def require_numbers(self, path: Path) -> None:
        """Refuses to write the `.npy` file `path` if a modelled column has text."""
        if names := [name for name, column in self.columns.items() if column.has_text]:
            raise InputError(
                f"{path.name} cannot hold the text of {format_names(names)}. Write a .csv file."
            )

    def restore_examples(self, examples: np.ndarray) -> np.ndarray:
        """`restore_columns` of `examples` in the model's shape, as an array in the stored one."""
        if self.columns:
            examples = np.stack(self.restore_columns(examples), axis=1)
        return self.layout.to_stored_shape(examples)

    def restore_columns(self, examples: np.ndarray, as_labels: bool = False) -> list[np.ndarray]:
        """Each column of `examples`, which come from `restore_units`, with its exact values.

        Args:
            examples: a batch in the units of the training split, with the indices of categories.
            as_labels: whether to prepare them for a text file: all categories become their
                labels, and whole numbers become integers.

        Returns:
            An array for each of `layout.column_names`. That of a column of text holds objects.
        """
        arrays = examples.reshape(len(examples), -1).T
        pairs = zip(self.columns.values(), arrays, strict=False)
        return [column.restore_values(array, as_labels) for column, array in pairs] or [*arrays]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The "train", "valid" and "test" splits in compact form, with their description."""

    description: Description
    splits: Mapping[str, Rows]
    assignment: Assignment
    is_sparse: bool = False
