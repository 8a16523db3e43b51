"""Converts Parquet files and DataFrames, whose columns have types, to a `Table`."""

import dataclasses
import glob
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from gpvae_jax.data.readers.directories import PARQUET_SUFFIXES, list_files
from gpvae_jax.data.readers.tables.cells import TEXT, Table
from gpvae_jax.data.source import SPLIT_BY_ALIAS
from gpvae_jax.errors import InputError

# DuckDB types that NumPy holds exactly, and lists or arrays of numbers.
_NATIVE_TYPE = re.compile(
    r"(DOUBLE|U?(TINY|SMALL|BIG)INT|U?INTEGER)(\[\d*\])?|(FLOAT|BOOLEAN)\[\d*\]"
)
_NULLS = ("nan", "<NA>")


def read_parquet(path: Path) -> Table:
    """Reads the Parquet file at `path`, or the files of that directory in sorted order."""
    import duckdb

    files = _list_parquet_files(path) if path.is_dir() else [path]
    files[0].open("rb").close()  # A missing file raises `OSError`, as a missing text file does.
    literals = [glob.escape(str(file.absolute())) for file in files]  # DuckDB expands patterns.
    has_partitions = any("=" in str(file.relative_to(path)) for file in files)
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("SET enable_progress_bar = false").fetchall()
            query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'"
            metadata = database.execute(query, literals[:1]).fetchall()
            relation = database.read_parquet(
                literals, hive_partitioning=has_partitions, union_by_name=path.is_dir()
            )
            casts = [_make_cast(i, str(sql_type)) for i, sql_type in enumerate(relation.types, 1)]
            arrays = relation.project(", ".join(casts)).fetchnumpy().values()
            columns = zip(relation.columns, arrays, strict=True)
    except duckdb.OutOfMemoryException as error:
        raise MemoryError from error
    except duckdb.Error as error:
        raise InputError(
            f"{path} is not a valid Parquet file: it is empty, truncated or in another format. "
            "Save or download it again."
        ) from error
    index_names = json.loads(metadata[0][0]).get("index_columns", []) if metadata else []
    return _make_table(str(path), columns, tuple(map(str, index_names)), first_row=1)


def convert_dataframe(frame: Any, name: str) -> Table:
    """Converts a DataFrame.

    Args:
        frame: a DataFrame of pandas, Polars, PyArrow or another library that Narwhals supports.
        name: its name in messages.

    Returns:
        Its cells.
    """
    import narwhals

    if hasattr(type(frame), "collect"):
        raise InputError(f"{name} is lazy. Pass the result of its collect().")
    try:
        table = narwhals.from_native(frame, eager_only=True)
    except (TypeError, narwhals.exceptions.NarwhalsError) as error:
        raise InputError(f"Cannot read {name}: {' '.join(str(error).split())}") from error
    arrays = [
        column.to_numpy()
        if column.dtype.is_numeric()
        else np.ma.array(np.fromiter(column.to_list(), object), mask=column.is_null().to_numpy())
        for column in table.iter_columns()
    ]
    converted = _make_table(
        name, zip(map(str, table.columns), arrays, strict=True), (), first_row=0
    )
    types = narwhals.Categorical, narwhals.Enum
    names = tuple(str(name).strip() for name, dtype in table.schema.items() if dtype in types)
    return dataclasses.replace(converted, category_names=names)


def convert_array(array: np.ndarray, name: str) -> Table:
    """Converts a matrix of text or objects, in which None and NaN are missing values."""
    columns = [
        (
            str(index),
            np.ma.array(cells, mask=[each is None or str(each) in _NULLS for each in cells]),
        )
        for index, cells in enumerate(array.T.astype(object))
    ]
    return dataclasses.replace(_make_table(name, columns, (), first_row=0), header=None)


def _list_parquet_files(directory: Path) -> list[Path]:
    names = list_files(directory).select(PARQUET_SUFFIXES)
    # Spark and Delta Lake keep their logs and incomplete files under names with an underscore.
    names = [name for name in names if not re.search(r"(^|/)_", name)]
    words = {word for name in names for word in re.findall("[a-z]+", name.lower())}
    splits = sorted({SPLIT_BY_ALIAS[word] for word in words & SPLIT_BY_ALIAS.keys()})
    if len(splits) > 1:
        raise InputError(
            f"{directory} has Parquet files of several splits ({', '.join(splits)}). Train on the "
            "training files alone, and pass the others to evaluate as `data`."
        )
    if not names:
        raise InputError(f"{directory} holds no complete Parquet file.")
    return [directory / name for name in names]


def _make_cast(number: int, sql_type: str) -> str:
    """The SQL expression that selects column `number`, from 1, in a type that NumPy holds."""
    # Through VARCHAR, a float32 of 0.1 becomes the float64 0.1, as it does in a CSV file.
    cast = "::VARCHAR::DOUBLE" if sql_type == "FLOAT" else "::VARCHAR"
    return f"#{number}{'' if _NATIVE_TYPE.fullmatch(sql_type) else cast} AS c{number}"


def _make_table(
    name: str,
    arrays: Iterable[tuple[str, np.ndarray]],
    index_names: tuple[str, ...],
    first_row: int,
) -> Table:
    names: list[str] = []
    columns: list[np.ndarray] = []
    list_columns = {}
    for column_name, array in arrays:
        if (matrix := _stack_lists(array)) is not None:
            list_columns[column_name] = [f"{column_name}_{i}" for i in range(matrix.shape[1])]
            names += list_columns[column_name]
            columns += list(matrix.T)
            continue
        if array.dtype.kind not in "iuf" or np.ma.is_masked(array):
            cells = np.fromiter(map(str, np.ma.getdata(array).tolist()), object).astype(TEXT)
            array = np.where(np.ma.getmaskarray(array), "", cells)
        names.append(column_name)
        columns.append(np.asarray(array))
    if not columns or not len(columns[0]):
        raise InputError(f"{name} has no rows of data.")
    numbers = first_row + np.arange(len(columns[0]))
    return Table(name, names, numbers, columns, index_names=index_names, list_columns=list_columns)


def _stack_lists(array: np.ndarray) -> np.ndarray | None:
    """A column of numeric lists of one length as a matrix, with NaN for null. Otherwise None."""
    cells = np.ma.getdata(array)
    if not len(cells) or not isinstance(cells[0], list | tuple | np.ndarray):
        return None
    try:
        matrix = np.stack([np.ma.filled(np.asanyarray(cell, float), np.nan) for cell in cells])
    except (TypeError, ValueError):
        return None
    return matrix if matrix.ndim == 2 and matrix.size else None
