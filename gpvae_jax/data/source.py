"""What every reader returns: examples in their own units, not yet split or scaled.

A missing value is NaN.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
import pydantic

# 1024×1024×4: far above the images that a VAE with dense layers can hold.
MAX_VALUES_PER_EXAMPLE = 2**22
MAX_CHANNELS = 4
MAX_FLOAT32_INTEGER = 2**24  # float32 represents every integer up to this exactly.
# A category that is text is stored as this plus a hash of the text, which is the same in any file.
MIN_TEXT_VALUE = 2**52
STREAMING_HINT = "Save the examples as .npy, which is streamed."
SPLITS = ("train", "valid", "test")
SPLIT_BY_ALIAS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "val", "validation"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_CHUNK_VALUES = 2**21


class Rows(Protocol):
    """Examples that are read by index. A NumPy array is one, in memory or mapped from a file."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: np.ndarray, /) -> np.ndarray: ...


@dataclasses.dataclass(frozen=True)
class LazyRows:
    """Rows that `fetch` produces on demand."""

    fetch: Callable[[np.ndarray], np.ndarray]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: np.ndarray, /) -> np.ndarray:
        return self.fetch(index)


@dataclasses.dataclass(frozen=True)
class SparseRows:
    """The rows of a SciPy CSR `matrix`, which are made dense when they are read."""

    matrix: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.matrix.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: np.ndarray, /) -> np.ndarray:
        return self.matrix[index].toarray()


class ImageFormat(pydantic.BaseModel, frozen=True):
    """How image files become arrays.

    Attributes:
        channels: 1 or 3.
        bits: the depth that every image is converted to. None keeps each file's own levels.
        background: the 8-bit grey level behind transparent pixels.
    """

    channels: int
    bits: int | None = 8
    background: int = 255


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """Options that override what a reader would infer.

    Attributes:
        columns: the columns of a table to model, in order.
        drop: columns to exclude.
        match_by_index: whether a table that lacks the names in `columns` is matched by index.
        categories: whether a table's columns may be read as categories.
        is_category: columns that are modelled, and whether as categories. None infers that.
        known_labels: by column, the categories that are never read as missing values.
        keep_empty_rows: whether a row of only separators is a row of missing values, or skipped.
        header: whether a first row of numbers names the columns. None infers it.
        encoding: the text encoding of a table.
        group_by: the column, array or image property that fills `Source.groups`.
        resize: the height and width for image files.
        image_format: how to decode image files. None infers it from the training images.
        format_1: read as run format 1 did, so that its runs find their data and splits again.
    """

    columns: Sequence[str] | None = None
    drop: Sequence[str] = ()
    match_by_index: bool = False
    categories: bool = False
    is_category: Mapping[str, bool | None] = dataclasses.field(default_factory=dict)
    known_labels: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    keep_empty_rows: bool = False
    header: bool | None = None
    encoding: str = "utf-8"
    group_by: str | None = None
    resize: tuple[int, int] | None = None
    image_format: ImageFormat | None = None
    format_1: bool = False


@dataclasses.dataclass(frozen=True)
class Source:
    """The contents of a file, directory or named data set.

    Attributes:
        name: its name in messages.
        splits: some of "train", "valid" and "test", or "all" alone where it has no splits.
        columns: the names of a table's modelled columns, if it has a header.
        passthrough_columns: text and identifiers for each example of a source without splits.
            `encode` copies them to its output.
        notes: sentences for the user about what was excluded or converted.
        positional_columns: the generated names of the modelled columns, if it has no header.
        row_indices: each example's row in a table, counting the empty records that were skipped.
        groups: the group of each example that can be held out.
        image_format: how image files were decoded.
        labels: by the index of each column that is read as categories, the text of its values.
        cells: all the columns of a table without splits, as they were read.
        is_sparse: whether the examples are a sparse matrix.
    """

    name: str
    splits: Mapping[str, Rows]
    columns: tuple[str, ...] | None = None
    passthrough_columns: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    positional_columns: tuple[str, ...] | None = None
    row_indices: np.ndarray | None = None
    groups: np.ndarray | None = None
    image_format: ImageFormat | None = None
    labels: Mapping[int, Mapping[float, str]] = dataclasses.field(default_factory=dict)
    cells: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    is_sparse: bool = False

    @property
    def split_names(self) -> list[str]:
        """The keys of `splits`, in the order in which examples are numbered."""
        return [name for name in ("all", *SPLITS) if name in self.splits]

    def describe_split(self, name: str) -> str:
        """How messages refer to the split `name`."""
        return self.name if name == "all" else f"The {name} split of {self.name}"


def select(rows: Rows, indices: np.ndarray) -> Rows:
    """A lazy view of `rows` at `indices`."""
    return LazyRows(lambda index: rows[indices[index]], (len(indices), *rows.shape[1:]), rows.dtype)


def transform(rows: Rows, function: Callable[[np.ndarray], np.ndarray]) -> Rows:
    """A lazy view of `rows` that applies `function` to each batch that is read."""
    first = function(rows[np.arange(1)])
    return LazyRows(lambda index: function(rows[index]), (len(rows), *first.shape[1:]), first.dtype)


def iterate_chunks(rows: Rows) -> Iterator[tuple[int, np.ndarray]]:
    """Yields the start index and the values of consecutive chunks of `rows`, of a few megabytes."""
    size = max(1, _CHUNK_VALUES // math.prod(rows.shape[1:]))
    for start in range(0, len(rows), size):
        yield start, rows[np.arange(start, min(start + size, len(rows)))]


def gather(rows: Rows) -> np.ndarray:
    """All `rows` as one array, without an intermediate copy."""
    array = np.empty(rows.shape, rows.dtype)
    for start, chunk in iterate_chunks(rows):
        array[start : start + len(chunk)] = chunk
    return array


def gather_sparse(rows: Rows) -> Rows:
    """All `rows` of a table as one sparse matrix."""
    from scipy import sparse

    chunks = [sparse.csr_array(chunk) for _, chunk in iterate_chunks(rows)]
    return SparseRows(sparse.vstack(chunks, format="csr"))


def count_bytes(rows: Rows) -> int:
    """The memory that `rows` take as one array."""
    return math.prod(rows.shape) * rows.dtype.itemsize


def format_names(names: Iterable[str], limit: int = 6) -> str:
    """The first `limit` of `names` in quotation marks, and the number of the others."""
    quoted = [repr(name if len(name) <= 40 else name[:39] + "…") for name in names]
    more = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more
