"""A trained model with what it knows of its data."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from gpvae_jax.data import readers, splits
from gpvae_jax.data.dataset import Dataset, Description
from gpvae_jax.data.hashing import digest_source
from gpvae_jax.data.readers import Data
from gpvae_jax.data.scaling import Scaling, make_scoring_keys
from gpvae_jax.data.source import Rows, Source, gather, gather_sparse
from gpvae_jax.devices import compilation
from gpvae_jax.errors import InputError
from gpvae_jax.keys import Key
from gpvae_jax.methods import Model
from gpvae_jax.predictor.model import ColumnPredictor
from gpvae_jax.runs import training_data
from gpvae_jax.runs.directory import RunDirectory
from gpvae_jax.runs.progress import Progress
from gpvae_jax.runs.settings import Settings


@dataclasses.dataclass(frozen=True)
class Run:
    """What `train` and `load` return.

    Attributes:
        path: its directory, or None if it was trained without one.
        settings: its settings, with every default filled in.
        description: the shape and scaling of its data.
        model: the model at the best epoch, or at the last if `load` was asked for that.
        progress: its history of metrics.
        dataset: its data, if that is still in memory from training.
        predictor: for a table with the likelihood "mixed", once `train` has finished.
    """

    path: Path | None
    settings: Settings
    description: Description = dataclasses.field(repr=False)
    model: Model = dataclasses.field(repr=False)
    progress: Progress = dataclasses.field(repr=False)
    dataset: Dataset | None = dataclasses.field(default=None, repr=False)
    predictor: ColumnPredictor | None = dataclasses.field(default=None, repr=False)

    @property
    def finished(self) -> bool:
        return len(self.progress.history) == self.settings.epochs

    @property
    def directory(self) -> RunDirectory:
        if self.path is None:
            raise InputError("This run has no directory. Train it with an `out` to get one.")
        return RunDirectory(self.path)

    def describe_missing_predictor(self) -> list[str]:
        """A note if the run is of a kind that has a column predictor, but has none."""
        note = (
            "This run has no column predictor, so it gives no anomaly score and imputes less well. "
            "It gets one when train finishes it."
        )
        return [note] if self.description.columns and not self.predictor else []

    def prepare(self, data: Data | Array) -> Array:
        """Converts examples from the data's own units to the scale that `model` takes.

        Args:
            data: anything that `train` reads. Under `jit` or `jax.export` it is an array in the
                shape and units of the training data, whose values are then not checked.

        Returns:
            The examples, along the first axis.
        """
        if isinstance(data, jax.core.Tracer):
            return self.description.prepare_array(data)
        _, parts = self.read(data)
        return self._to_model_scale(np.concatenate([gather(rows) for rows in parts.values()]))

    def restore_units(self, x: Array) -> Array:
        """The inverse of `prepare`, which also works under `jit` and `jax.export`.

        Args:
            x: a batch on the model's scale, such as `model.typical(z)`.

        Returns:
            The batch in the shape and units of the training data.
        """
        return self.description.restore_units(x)

    def examples(self, split: str = "test", limit: int | None = None) -> Array:
        """A split of its own data, on the scale that `model` takes.

        Args:
            split: "train", "valid" or "test".
            limit: the size of a random subset, the same that `evaluate` scores.

        Returns:
            The examples, along the first axis.
        """
        rows = self.own_split(split)
        return self._to_model_scale(rows[splits.draw_fixed_subset(len(rows), limit)])

    def read(self, data: Data, **overrides: Any) -> tuple[Source, dict[str, Rows]]:
        """Reads other data as the training data was read.

        Args:
            data: the examples.
            **overrides: fields of `ReadOptions`, such as `encoding`, where this file differs.

        Returns:
            The source, and its splits in the model's shape and compact form.
        """
        if readers.get_data_location(data) != self.settings.data:
            # A wrong legacy encoding would garble text silently, where UTF-8 raises an error.
            overrides["encoding"] = overrides.get("encoding") or "utf-8"
        options = training_data.make_read_options(self.settings, self.description, **overrides)
        source = readers.read(data, options)
        digest_source(source, with_hashes=False)  # It refuses values that cannot be scored.
        conformed = self.description.conform(source)
        return dataclasses.replace(source, notes=conformed.notes), dict(conformed.splits)

    def own_split(self, name: str) -> Rows:
        """Finds a split of the data that it was trained on.

        Args:
            name: "train", "valid" or "test".

        Returns:
            Rows that are read by an array of indices, in compact form.
        """
        if self.dataset:
            return self.dataset.splits[name]
        if self.path is None:
            raise InputError("This run no longer holds its data. Pass the examples as `data`.")
        source = training_data.read_source(self.path, self.settings, self.description)
        labels = training_data.read_labels(self.directory, source)
        return splits.apply_labels(self.description.conform(source).splits, labels)[name]

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the data only if the run cannot read it again."""
        dataset = None
        if self.dataset and not (self.path and self.settings.data):
            store = gather_sparse if self.dataset.is_sparse else gather
            arrays = {name: store(rows) for name, rows in self.dataset.splits.items()}
            dataset = dataclasses.replace(self.dataset, splits=arrays)
        return vars(self) | {"dataset": dataset}

    def _to_model_scale(self, compact: np.ndarray) -> Array:
        return compilation.get_program(prepare_for_scoring, self.description.scaling)(compact)[0]


def find_run_labels(run: Run, source: Source) -> np.ndarray:
    """The split of the run that each example is in, or `UNKNOWN`."""
    digest = digest_source(source)
    assignment = run.dataset.assignment if run.dataset else None
    if assignment is None and run.path and run.directory.exists():  # A pickle may have neither.
        assignment = training_data.find_assignment(run.directory, source)
    if assignment is None:
        return np.full(len(digest.hashes), splits.UNKNOWN)
    if np.array_equal(digest.hashes, assignment.hashes[: len(digest.hashes)]):
        return assignment.labels[: len(digest.hashes)]  # Exact, even for identical examples.
    return assignment.find_labels(digest.hashes)[0]


def prepare_for_scoring(scaling: Scaling, compact: Array) -> tuple[Array, Key]:
    """Examples on the model's scale, and a key for each that depends only on its contents."""
    data_keys, keys = make_scoring_keys(compact)
    return scaling.prepare(compact, data_keys), keys
