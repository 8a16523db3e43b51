"""Finds a run's training data and its splits again."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from gpvae_jax.data import readers, splits
from gpvae_jax.data.columns.declarations import parse_declarations
from gpvae_jax.data.dataset import Description
from gpvae_jax.data.hashing import Digest, digest_source
from gpvae_jax.data.source import ReadOptions, Source, select
from gpvae_jax.data.splits import Assignment
from gpvae_jax.errors import InputError
from gpvae_jax.runs import migrations
from gpvae_jax.runs.components import list_custom_components
from gpvae_jax.runs.directory import RunDirectory
from gpvae_jax.runs.settings import Settings, TrainOptions

_READ_SETTINGS = {"columns", "drop", "header", "encoding", "resize"}
# A binary or constant column may be text or numbers.
_IS_CATEGORY = {"category": True, "binary": None, "constant": None}


def make_read_options(
    settings: TrainOptions, description: Description | None, **overrides: Any
) -> ReadOptions:
    """The options for a reader.

    Args:
        settings: those of a run.
        description: its data, whose inferred format is then repeated. None for a new run.
        **overrides: fields of `ReadOptions`. A value of None is ignored.

    Returns:
        The options.
    """
    given = {name: value for name, value in overrides.items() if value is not None}
    options = ReadOptions(**settings.model_dump(include=_READ_SETTINGS) | given)
    if description:
        return description.complete_options(options)
    declarations = parse_declarations(settings.types).items()
    is_category = {name: _IS_CATEGORY.get(each.type, False) for name, each in declarations}
    return dataclasses.replace(options, categories=allows_mixed(settings), is_category=is_category)


def allows_mixed(options: TrainOptions) -> bool:
    """Whether a table's likelihood is "mixed", or may default to it.

    A fixed variance, custom networks and custom methods are written for one number in each column.
    """
    if options.likelihood or options.types:
        return options.likelihood in ("mixed", None)
    custom = list_custom_components(options) & {"method", "trunk", "decoder", "likelihood"}
    return options.variance is None and not custom


def read_source(path: Path, settings: Settings, description: Description) -> Source:
    """Reads the data of the run at `path`, and refuses it if it has changed."""
    location = settings.data
    if location is None:
        raise InputError(f"{path} was trained on an array in memory. Pass it as data.")
    if Path(location).is_absolute() and not Path(location).exists():
        raise InputError(
            f"The data of {path} is no longer at {location}. Give other `data`, or "
            "repeat the train command with the new path, which the run then remembers."
        )
    options = make_read_options(settings, description, format_1=settings.format_version == 1)
    source = readers.read(location, options)
    if digest_source(source, with_hashes=False).fingerprint != description.fingerprint:
        raise InputError(
            f"{location} has changed since {path} was trained, so its splits are lost. "
            "Restore it, or name the examples to score with `data`."
        )
    return source


def read_labels(directory: RunDirectory, source: Source) -> np.ndarray:
    """The split label of each example of `source`, which must be the run's own data."""
    settings, description = directory.read_settings(), directory.read_description()
    if settings.format_version == 1:
        return migrations.redraw_labels(source, settings, description)
    return directory.read_assignment().labels[: sum(description.sizes.values())]


def find_assignment(directory: RunDirectory, source: Source) -> Assignment | None:
    """The examples that a run has seen, and their splits.

    Args:
        directory: the run.
        source: any data. Format 1 stored no assignment, so it is drawn again from the run's
            data: from the start of `source` if that is the same, or else from its saved location.

    Returns:
        The assignment, or None for a run of format 1 whose data is lost.
    """
    settings, description = directory.read_settings(), directory.read_description()
    if settings.format_version > 1:
        return directory.read_assignment()
    original, digest = _take_prefix(source, sum(description.sizes.values()))
    if digest is None or digest.fingerprint != description.fingerprint:
        with contextlib.suppress(InputError):
            original = read_source(directory.path, settings, description)
            return Assignment(digest_source(original).hashes, read_labels(directory, original))
        return None
    return Assignment(digest.hashes, read_labels(directory, original))


def _take_prefix(source: Source, count: int) -> tuple[Source, Digest | None]:
    """The source without the last training examples that exceed `count` examples in all."""
    name = source.split_names[0]
    rows = source.splits[name]
    kept = count - (len(splits.get_stored_labels(source)) - len(rows))
    if not 0 < kept <= len(rows):
        return source, None
    parts = {**source.splits, name: select(rows, np.arange(kept))}
    prefix = dataclasses.replace(source, splits=parts, groups=None)
    return prefix, digest_source(prefix)
