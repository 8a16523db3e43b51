"""Reads, splits and scales the data of a run."""

import numpy as np

from gpvae_jax.data import readers, splits
from gpvae_jax.data.columns.declarations import parse_declarations
from gpvae_jax.data.columns.scaling import ColumnScaling
from gpvae_jax.data.dataset import Dataset, Description
from gpvae_jax.data.hashing import digest_source
from gpvae_jax.data.layout import Layout
from gpvae_jax.data.readers import Data
from gpvae_jax.data.scaling import Scaling
from gpvae_jax.data.source import Rows, Source, transform
from gpvae_jax.data.splits import Assignment
from gpvae_jax.data.value_summary import summarize_values
from gpvae_jax.errors import InputError
from gpvae_jax.options import format_option
from gpvae_jax.runs import training_data
from gpvae_jax.runs.components import CustomComponents
from gpvae_jax.runs.directory import RunDirectory
from gpvae_jax.runs.model_builder import get_support
from gpvae_jax.runs.settings import TrainOptions
from gpvae_jax.workflows.progress import Reporter
from gpvae_jax.workflows.train.configuration import find_parent
from gpvae_jax.workflows.train.defaults import choose_likelihood
from gpvae_jax.workflows.train.warm_start import check_compatible, find_parent_assignment

type _OptionalRun = RunDirectory | None


def prepare_dataset(
    data: Data,
    options: TrainOptions,
    saved: _OptionalRun,
    components: CustomComponents,
    reporter: Reporter,
) -> Dataset:
    """Reads, splits and scales the data.

    Args:
        data: the user's data. None reads `options.data`.
        options: from `merge_options`.
        saved: the run that is being resumed. What it decided about the data is not decided again.
        components: the custom components.
        reporter: shows notes on how the data is read.

    Returns:
        The data, with its description.
    """
    parent = find_parent(options, saved)
    is_format_1 = saved is not None and saved.read_settings().format_version == 1
    # Reused weights need the columns and image format that they were trained on.
    source = _read_source(data, options, saved if is_format_1 else parent, is_format_1)
    reporter.notify(*source.notes)
    digest = digest_source(source, with_hashes=not saved or is_format_1)
    if saved:
        saved.check_data(digest.fingerprint, options.data)
        description = saved.read_description()
        if is_format_1:
            assignment = Assignment(digest.hashes, training_data.read_labels(saved, source))
        else:
            assignment = saved.read_assignment()
    else:
        assignment = _assign_splits(source, digest.hashes, options, parent, reporter)
        parts = splits.apply_labels(source.splits, assignment.labels)
        if parent:  # Reused weights are meaningful only on the scale that they were trained on.
            check_compatible(parent, options, components)
            layout, scaling = parent.read_description().layout, parent.read_description().scaling
        else:
            layout, scaling = _infer_schema(source, parts["train"], options, components)
        sizes = {name: len(rows) for name, rows in parts.items()}
        description = Description(
            fingerprint=digest.fingerprint, sizes=sizes, layout=layout, scaling=scaling
        )
    scaling, conformed = description.scaling, description.conform(source)
    if scaling.two_valued and scaling.support == "real" and not components.likelihood:
        reporter.notify(f"{source.name} has only two values, which suits `likelihood='bernoulli'`.")
    reporter.notify(*conformed.notes[len(source.notes) :])
    compact = splits.apply_labels(conformed.splits, assignment.labels)
    if scaling.has_byte_levels and not parent:
        compact["train"] = transform(compact["train"], lambda batch: batch.astype(np.uint8))
    return Dataset(description, compact, assignment, source.is_sparse)


def _read_source(
    data: Data, options: TrainOptions, reference: _OptionalRun, is_format_1: bool
) -> Source:
    read_options = training_data.make_read_options(
        options,
        reference.read_description() if reference else None,
        group_by=options.group_by,
        format_1=is_format_1,
    )
    source = readers.read(options.data if data is None else data, read_options)
    if (options.columns or options.drop) and not (source.columns or source.positional_columns):
        raise InputError(
            f"{source.name} has no named columns, so `columns` and `drop` cannot apply."
        )
    if options.group_by is not None and source.groups is None:
        raise InputError(f"{source.name} has no column or array {options.group_by!r} to group by.")
    shape = next(iter(source.splits.values())).shape
    if options.resize and shape[1:3] != options.resize:
        raise InputError(
            f"`resize` is for image directories and named data sets, not {source.name}."
        )
    return source


def _assign_splits(
    source: Source,
    hashes: np.ndarray,
    options: TrainOptions,
    parent: _OptionalRun,
    reporter: Reporter,
) -> Assignment:
    split_by = options.split_by
    ancestors = (
        find_parent_assignment(parent, source, hashes, split_by, reporter) if parent else None
    )
    labels = splits.assign_splits(source, hashes, split_by, options.held_out, ancestors)
    assignment = Assignment(hashes, labels)
    assignment = assignment.extend(ancestors) if ancestors else assignment
    reporter.notify(*splits.describe_duplicates(source, hashes, assignment))
    return assignment


def _infer_schema(
    source: Source, train: Rows, options: TrainOptions, components: CustomComponents
) -> tuple[Layout, Scaling]:
    """What the data means, from the training split alone."""
    values = summarize_values(train)
    if len(train) > 1 and not values.has_variation:
        raise InputError(
            f"The {len(train):,} training examples of {source.name} are all identical, so there "
            "is nothing to learn. Check how they were saved."
        )
    layout = Layout.infer(source, train, values, options.layout)
    likelihood = choose_likelihood(options, source, layout, values)
    if likelihood in ("mixed", "multinomial") and layout.kind != "table":
        raise InputError(
            f"{format_option('likelihood', likelihood)} and `types` are for tables, but "
            f"{source.name} has examples of shape {layout.shape}. Add `layout='table'`."
        )
    arranged = layout.arrange(train, source.name)
    if likelihood == "mixed":
        declarations = parse_declarations(options.types)
        return layout, ColumnScaling.infer(
            arranged, layout.column_names, source.labels, declarations
        )
    support = get_support(likelihood, components)
    has_total = likelihood == "multinomial"
    return layout, Scaling.fit(arranged, layout, values, support, options.pixel_range, has_total)
