"""Puts estimates into the missing cells of the user's table, in the form in which it was given."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpvae_jax.data.dataset import Description
from gpvae_jax.data.readers.tables.cells import TEXT, is_text
from gpvae_jax.data.source import Source, gather
from gpvae_jax.data.writers import write_csv
from gpvae_jax.errors import InputError


def fill_input(data: Any, source: Source, description: Description, estimates: np.ndarray) -> Any:
    """Fills a copy of the user's data.

    Args:
        data: what the user gave.
        source: what was read from it.
        description: the run's schema.
        estimates: a value for every modelled cell, from `to_stored_units`.

    Returns:
        A DataFrame for a DataFrame, a dictionary of columns for a table's file, or else an array.
    """
    if not source.cells:
        return _fill_array(source, description, estimates)
    if isinstance(data, np.ndarray):
        filled = data.astype(object)
        indices = {name: index for index, name in enumerate(source.cells)}
        for name, is_missing, values in _iterate_fills(source, description, estimates):
            filled[is_missing, indices[name]] = values
        return filled
    if hasattr(type(data), "columns"):
        return _fill_dataframe(data, source, description, estimates)
    text = _fill_text(source, description, estimates)
    stored, fills = gather(source.splits["all"]), _iterate_fills(source, description, estimates)
    for index, (name, is_missing, values) in enumerate(fills):
        if index not in source.labels:
            stored[is_missing, index] = values
            text[name] = stored[:, index]
    return text


def write_filled(
    path: Path,
    source: Source,
    description: Description,
    copies: np.ndarray,
    errors: np.ndarray | None,
    are_draws: bool,
) -> None:
    """Writes the filled table.

    Args:
        path: a `.npy` file for the modelled columns, or a `.csv` file for all of them.
        source: the user's table.
        description: the run's schema.
        copies: `estimates` as for `fill_input`, along the first axis.
        errors: for each modelled cell, the value of a column NAME_uncertainty.
        are_draws: whether to number the copies, by a column "draw" or by a first axis.
    """
    if path.suffix.lower() == ".npy":
        arrays = np.stack([_fill_array(source, description, each) for each in copies])
        with path.open("wb") as file:
            np.save(file, arrays if are_draws else arrays[0])
        return
    tables = [_fill_text(source, description, each) for each in copies]
    columns = {name: np.concatenate([each[name] for each in tables]) for name in tables[0]}
    extra = {"draw": np.arange(len(copies)).repeat(copies.shape[1])} if are_draws else {}
    if errors is not None:
        pairs = zip(_get_names(source, description), errors.T.astype(np.float32), strict=True)
        extra = {f"{name}_uncertainty": each for name, each in pairs}
    for name, values in extra.items():
        while name in columns:
            name += "_"
        columns[name] = values
    write_csv(path, columns, with_header=bool(extra) or not source.positional_columns)


def _get_names(source: Source, description: Description) -> tuple[str, ...]:
    return source.columns or source.positional_columns or description.layout.column_names


def _gather_stored(source: Source) -> np.ndarray:
    return np.concatenate([gather(source.splits[name]) for name in source.split_names])


def _iterate_fills(
    source: Source, description: Description, estimates: np.ndarray, as_labels: bool = False
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yields each modelled column's name, the mask of its missing cells, and their values."""
    is_missing = np.isnan(_gather_stored(source)).reshape(estimates.shape).T
    types = list(description.columns.values())
    columns = description.restore_columns(estimates, as_labels)
    for index, name in enumerate(_get_names(source, description)):
        values = columns[index][is_missing[index]]
        if as_labels and index in source.labels:  # This file may write True as true.
            levels = dict(zip(types[index].labels or (), types[index].levels, strict=True))
            values = np.array(
                [source.labels[index].get(levels[each], each) for each in values], object
            )
        yield name, is_missing[index], values


def _fill_array(source: Source, description: Description, estimates: np.ndarray) -> np.ndarray:
    stored = _gather_stored(source)
    flat = stored.reshape(estimates.shape)
    for index, (_, is_missing, values) in enumerate(_iterate_fills(source, description, estimates)):
        flat[is_missing, index] = values
    return stored


def _fill_text(
    source: Source, description: Description, estimates: np.ndarray
) -> dict[str, np.ndarray]:
    """All the columns as text, with decimal points."""
    cells = source.cells or dict(
        zip(
            _get_names(source, description),
            _gather_stored(source).reshape(estimates.shape).T,
            strict=True,
        )
    )
    text = {name: column.astype(TEXT) for name, column in cells.items()}
    for name, column in cells.items():
        if not is_text(column):
            text[name][np.isnan(column)] = ""
    fills = _iterate_fills(source, description, estimates, as_labels=True)
    for index, (name, is_missing, values) in enumerate(fills):
        if index not in source.labels:
            text[name] = np.strings.replace(text[name], ",", ".")
        text[name][is_missing] = values.astype(TEXT)
    return text


def _fill_dataframe(
    data: Any, source: Source, description: Description, estimates: np.ndarray
) -> Any:
    import narwhals

    frame = narwhals.from_native(data, eager_only=True)
    names = {str(name).strip(): name for name in frame.columns}
    filled = []
    fills = (_iterate_fills(source, description, estimates, each) for each in (False, True))
    for (name, is_missing, values), (*_, labels) in zip(*fills, strict=True):
        if not is_missing.any():
            continue
        if name not in names:
            raise InputError(f"{name!r} is part of a column of lists. Give it a column of its own.")
        column = frame.get_column(names[name])
        cell_type = type(next(iter(column[np.flatnonzero(~is_missing)[:1]].to_list()), 0.0))
        if cell_type is str or values.dtype == object:
            values = labels.astype(str)
            if not set(values) <= set(column.drop_nulls().unique().to_list()):
                column = column.cast(narwhals.String)  # A categorical dtype would refuse them.
        elif cell_type in (bool, int) and (values == np.rint(values)).all():
            values = values.astype(cell_type)
        elif column.dtype == narwhals.Float32:
            values = values.astype(np.float32)
        else:
            column = column.cast(narwhals.Float64)
        filled.append(column.scatter(np.flatnonzero(is_missing).tolist(), values.tolist()))
    return frame.with_columns(filled).to_native()
