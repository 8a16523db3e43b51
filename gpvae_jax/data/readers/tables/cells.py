"""A table's cells, and how they are parsed as numbers or categories."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gpvae_jax.data.hashing import hash_buffers
from gpvae_jax.data.source import MIN_TEXT_VALUE

# Variable-width strings. In a fixed-width array, one long cell would widen all the others.
TEXT = np.dtypes.StringDType()
MISSING_VALUES = {"", "-", "?", ".", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"}
# Among categories, "none", "-" and "na" are likely to be answers.
_MISSING_LABELS = {"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>"}
# Written CSV files escape text such as "=A1" with an apostrophe.
FORMULA_ESCAPE = r"'(?=\s*[-=+@])"
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
GROUPED_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([,.'\s]\d{3})+([,.]\d+)?")
# A row's line number in its file, and its cells.
Row = tuple[int, Sequence[str]]


@dataclasses.dataclass(frozen=True)
class Table:
    """A table's cells, before its columns are selected.

    Attributes:
        name: its name in messages.
        header: the column names, if it has any.
        line_numbers: each row's line in a text file, or its number in any other table.
        columns: arrays of `TEXT`, or of numbers if the table stores types.
        delimiter: the separator between the cells of a text file.
        row_indices: see `Source`.
        index_names: the columns that pandas saved from its index.
        category_names: the columns whose type in a DataFrame is categorical.
        list_columns: the columns that each column of lists was expanded to.
        notes: see `Source`.
    """

    name: str
    header: Sequence[str] | None
    line_numbers: np.ndarray
    columns: Sequence[np.ndarray]
    delimiter: str | None = None
    row_indices: np.ndarray | None = None
    index_names: tuple[str, ...] = ()
    category_names: tuple[str, ...] = ()
    list_columns: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def describe_cell(self, row_index: int, name: str) -> str:
        """The location, for a message, of the cell at `row_index` in the column `name`."""
        unit = "line" if self.delimiter else "row"
        return f"{unit} {self.line_numbers[row_index]}, column {name!r}"

    def expand_names(self, names: Sequence[str]) -> list[str]:
        """`names`, with each column of lists replaced by the columns that it was expanded to."""
        return [each for name in names for each in self.list_columns.get(name, [name])]


def parse_number(cell: str) -> float:
    """The value of `cell`, or NaN. `float` alone would parse the label "2024_01" as a number."""
    try:
        return float(cell.replace("_", "?").replace(",", ".").replace("−", "-"))
    except ValueError:
        return _BOOLEAN_VALUES.get(cell.strip().lower(), math.nan)


def parse_column(cells: np.ndarray) -> np.ndarray:
    """The float64 values of `cells`, with NaN for text that is not a number."""
    if not is_text(cells):
        return cells.astype(np.float64)
    return np.fromiter(map(parse_number, cells.tolist()), np.float64, len(cells))


def parse_categories(
    table: Table, cells: np.ndarray, known: Iterable[str] = ()
) -> tuple[np.ndarray, dict[float, str]]:
    """Converts a column of categories to numbers that do not depend on its other cells.

    Args:
        table: the table. In one that stores types, only a null or empty cell is missing.
        cells: one of its columns.
        known: labels that are not missing values, even if they look like one.

    Returns:
        For each cell a number's value, a hash of text, or NaN. Then the text of each value.
    """
    texts = cells.astype(TEXT).tolist()
    missing = (_MISSING_LABELS if table.delimiter else {"", "nan"}).difference(known)
    values, labels = {}, {}
    for text in sorted(set(texts), reverse=True):
        label = re.sub(f"^{FORMULA_ESCAPE}", "", text).strip()
        value = parse_number(label)
        if not abs(value) < MIN_TEXT_VALUE:
            value = MIN_TEXT_VALUE + float(hash_buffers([label.encode()])[0] % MIN_TEXT_VALUE)
        elif not is_text(cells):
            label = f"{value:.15g}"
        values[text] = math.nan if label in missing else value
        labels[value] = label
    return np.fromiter(map(values.__getitem__, texts), np.float64, len(texts)), labels


def find_invalid_cells(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The indices of the `cells` that are not missing, but whose `values` are not finite."""
    indices = np.flatnonzero(~np.isfinite(values))
    texts = np.strings.lower(np.strings.strip(cells[indices].astype(TEXT))).tolist()
    return indices[[text not in MISSING_VALUES for text in texts]]


def is_number(cell: str) -> bool:
    """Whether `cell` is written as a number, even in a format that is rejected later."""
    return not math.isnan(parse_number(cell)) or bool(GROUPED_NUMBER.fullmatch(cell.strip()))


def is_numeric(cells: Iterable[str]) -> bool:
    """Whether at least half of `cells` are numbers, ignoring missing values."""
    counts = Counter(cells)
    number_count = sum(count for cell, count in counts.items() if is_number(cell))
    value_count = sum(n for cell, n in counts.items() if cell.strip().lower() not in MISSING_VALUES)
    return 2 * number_count >= value_count and any(map(str.strip, counts))


def is_text(cells: np.ndarray) -> bool:
    """Whether the dtype of `cells` is `TEXT`."""
    return cells.dtype.kind == "T"


def is_empty(cells: np.ndarray) -> bool:
    """Whether all `cells` are missing values."""
    if not is_text(cells):
        return bool(np.isnan(cells).all())
    return all(cell.strip() in _MISSING_LABELS for cell in cells)


def is_row_index(values: np.ndarray) -> bool:
    """Whether `values` are consecutive integers from 0 or 1."""
    return values[0] in (0, 1) and np.array_equal(values, values[0] + np.arange(len(values)))
