"""Tables, from text files, Parquet files and DataFrames."""

from pathlib import Path

from gpvae_jax.data.readers.tables.columns import select_columns
from gpvae_jax.data.readers.tables.text import read_text
from gpvae_jax.data.readers.tables.typed import read_parquet
from gpvae_jax.data.source import STREAMING_HINT, ReadOptions, Source
from gpvae_jax.errors import InputError


def read_table(path: Path, options: ReadOptions) -> Source:
    """Reads a table's numbers and categories, and keeps its other columns as text.

    Args:
        path: a text file, a Parquet file, or a directory of Parquet files.
        options: by default, identifiers, dates and free text are not modelled.

    Returns:
        A source without splits.
    """
    try:
        is_parquet = path.suffix.lower() == ".parquet" or path.is_dir()
        table = read_parquet(path) if is_parquet else read_text(path, options)
        return select_columns(table, options)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. {STREAMING_HINT}") from None
