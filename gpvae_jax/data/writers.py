"""CSV files that keep every digit and are safe in a spreadsheet, and `.npz` files with text."""

import csv
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

_FORMULA_START = re.compile(r"[\t\r]|\s*[-=+@]")
_SIGN_OR_NUMBER = re.compile(r"[-+]((\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?)?")
_BLOCK_CELLS = 2**18
# Text is padded to a fixed width while that costs at most this factor, or this many characters.
_MAX_PADDING_FACTOR, _SMALL_COLUMN_CHARACTERS = 8, 2**20


def write_csv(path: Path, columns: Mapping[str, np.ndarray], with_header: bool = True) -> None:
    """Writes `columns`, named one-dimensional arrays of one length, to the CSV file `path`."""
    shapes = {column.shape for column in columns.values()}
    if [len(shape) for shape in shapes] != [1]:
        raise ValueError(f"Columns must be 1-D and of one length, not {sorted(shapes)}.")
    ((length,),) = shapes
    block_rows = 1 + _BLOCK_CELLS // len(columns)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        if with_header:
            writer.writerow(map(escape_formula, columns))
        for start in range(0, length, block_rows):
            block = [
                _format_cells(column[start : start + block_rows]) for column in columns.values()
            ]
            writer.writerows(zip(*block, strict=True))


def write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Writes arrays under any names, which `numpy.savez` cannot, since it takes them as keywords.

    A variable-width text column NAME becomes NAME.utf8, its bytes, and NAME.offsets, the index at
    which each cell starts and then their total. NumPy could save it only as a pickle.

    Args:
        path: the output file.
        arrays: the arrays, by name.
    """
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            members = {name: array}
            if array.dtype.kind == "T":
                cells = [cell.encode() for cell in array.tolist()]
                members = {
                    f"{name}.utf8": np.frombuffer(b"".join(cells), np.uint8),
                    f"{name}.offsets": np.cumsum([0, *map(len, cells)]),
                }
            for key, values in members.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, values, allow_pickle=False)


def pad_text(column: np.ndarray) -> np.ndarray:
    """A text `column` as a fixed-width array, unless padding would multiply its size."""
    lengths = np.strings.str_len(column)
    width, limit = max(int(lengths.max()), 1), _MAX_PADDING_FACTOR * int((lengths + 4).sum())
    is_within_limit = width * len(column) <= max(limit, _SMALL_COLUMN_CHARACTERS)
    return column.astype(f"U{width}") if is_within_limit or column.dtype.kind == "U" else column


def escape_formula(text: str) -> str:
    """`text`, after an apostrophe if a spreadsheet would run it as a formula.

    >>> escape_formula("=1+1"), escape_formula("-2.5")
    ("'=1+1", '-2.5')
    """
    is_formula = _FORMULA_START.match(text) and not _SIGN_OR_NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def _format_cells(column: np.ndarray) -> list[str]:
    if column.dtype.kind in "biuf":
        # NumPy prints the fewest digits that give the same value back in the column's own type.
        return column.astype(str).tolist()
    return [escape_formula(str(cell)) for cell in column.tolist()]
