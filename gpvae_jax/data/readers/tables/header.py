"""Which row of a text file, if any, names its columns."""

import operator
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gpvae_jax.data.readers.tables.cells import (
    MISSING_VALUES,
    Row,
    is_number,
    is_numeric,
    is_row_index,
    parse_number,
)
from gpvae_jax.data.source import ReadOptions, format_names
from gpvae_jax.errors import InputError

_LABEL_NAME = re.compile(r"(?i)(.*[\W_])?(sample|id|name|label|class|wavelength)s?")
# With fewer rows or columns, a row of data differs from the others by chance too often.
_MIN_ROWS_FOR_RANGE, _MIN_ROWS_FOR_SPACING, _MIN_COLUMNS_FOR_SPACING = 5, 20, 5


def find_header(
    path: Path, sample: Sequence[Row], width: int, options: ReadOptions
) -> tuple[Sequence[str] | None, int, tuple[str, ...]]:
    """Finds the header among a file's first rows.

    Args:
        path: the file, for messages.
        sample: its first rows.
        width: the table's number of columns.
        options: `columns` and `header` decide where the rows are ambiguous.

    Returns:
        The header if there is one, the index in `sample` of the first row of data, and notes.
    """
    complete = [(index, row) for index, (_, row) in enumerate(sample) if len(row) == width]
    # A spreadsheet pads a title with empty cells, and pandas leaves the first name empty.
    used = [j for j in range(1, width) if any(row[j].strip() for _, row in complete)]
    start = next((index for index, row in complete if all(row[j].strip() for j in used)), 0)

    # Rows are skipped only above a header. Above data they are data, and invalid.
    for candidate in dict.fromkeys([start, 0]):
        line, row = sample[candidate]
        below = [row for index, row in complete if index > candidate]
        if len(row) == width and _is_header(f"{path}, line {line}", row, below, options):
            if candidate > 0:
                return row, candidate + 1, (f"Rows above the header, line {line}, are skipped.",)
            has_numbers = any(map(is_number, row))
            return row, 1, (f"Line {line} is read as the header.",) if has_numbers else ()
    return None, 0, (f"There is no header: line {sample[0][0]} is read as data.",)


def _is_header(
    location: str, row: Sequence[str], below: Sequence[Sequence[str]], options: ReadOptions
) -> bool:
    """Whether a row names the columns of numbers below it, rather than being one of their rows."""
    row, expected = [cell.strip() for cell in row], set(options.columns or ())
    if not below:
        return not any(map(is_number, row))
    columns = list(zip(*below, strict=True))
    if not any(is_number(cell) or cell.lower() in MISSING_VALUES for cell in row):
        # A row of categories has cells that recur below it. So does a header that is repeated.
        has_numbers = any(map(is_numeric, columns))
        is_data = not has_numbers and 2 * sum(map(operator.contains, columns, row)) > len(row)
        return not is_data or bool(options.header)
    numeric = [j for j, column in enumerate(columns) if is_numeric(column)]
    numbered = [j for j in numeric if is_number(row[j])]
    words = [j for j in numeric if not is_number(row[j]) and row[j].lower() not in MISSING_VALUES]
    if len(words) > len(numbered) or not numeric:
        return True
    if expected - {"0", "1"} and expected <= set(row):
        return True
    if options.header is not None:
        return options.header
    if numbered and [row[j] for j in numbered] == [str(n) for n in range(len(numbered))]:
        return True  # pandas numbers the columns that have no names.
    first_column = np.array([parse_number(cell) for cell in columns[0]])
    if row[0] == "" and len(below) > 1 and is_row_index(first_column):
        return True
    values = np.array([[parse_number(cells[j]) for j in numbered] for cells in (row, *below)])
    text = set(range(len(row))) - set(numeric)
    has_label = bool(words) or any(_is_column_name(row[j], columns[j]) for j in text)
    is_regular, is_outlier = _is_only_regular_row(values), _is_out_of_range(values)
    is_monotonic = len(numbered) > 1 and _is_monotonic(np.diff(values[0]))
    if has_label and is_monotonic and (is_regular or is_outlier):
        return True
    if words or is_regular or (is_monotonic and has_label) or is_outlier:
        raise InputError(
            f"{location}: cannot tell if {format_names(row)} is a header or data. "
            "Pass `header=True` or `header=False`."
        )
    return False


def _is_column_name(cell: str, column: Sequence[str]) -> bool:
    """Whether `cell` is a common name, or alone lacks digits, as "well" above "A1" and "A2"."""
    has_digits = [bool(re.search(r"\d", each)) for each in (cell, *column)]
    is_unlike_column = not has_digits[0] and all(has_digits[1:])
    return cell not in column and (is_unlike_column or bool(_LABEL_NAME.fullmatch(cell)))


def _is_monotonic(steps: np.ndarray) -> np.ndarray:
    return (steps > 0).all(axis=-1) | (steps < 0).all(axis=-1)


def _is_only_regular_row(values: np.ndarray) -> bool:
    """Whether the first row alone is regularly spaced, like years or wavelengths."""
    row_count, column_count = values.shape
    if column_count < 3:
        return False
    is_large_sample = row_count > _MIN_ROWS_FOR_SPACING or column_count >= _MIN_COLUMNS_FOR_SPACING
    with np.errstate(all="ignore"):
        steps = np.diff(values)
        ratio = np.abs(steps).max(axis=1) / np.abs(steps).min(axis=1)
    is_regular = _is_monotonic(steps) & (ratio < (3 if is_large_sample else 1 + 1e-9))
    return bool(is_regular[0] and not is_regular[1:].any())


def _is_out_of_range(values: np.ndarray) -> bool:
    """Whether the first row has distinct values, each far outside the range of those below it."""
    first, rest = values[0], values[1:]
    if len(rest) < _MIN_ROWS_FOR_RANGE or not 1 < len(first) == len(set(first)):
        return False
    low, high = np.fmin.reduce(rest), np.fmax.reduce(rest)
    with np.errstate(all="ignore"):
        return bool(((first < low - 2 * (high - low)) | (first > high + 2 * (high - low))).all())
