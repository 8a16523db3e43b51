"""Rejects tables whose numbers are invalid or ambiguous."""

from collections.abc import Iterator, Mapping

import numpy as np

from gpvae_jax.data.readers.tables.cells import GROUPED_NUMBER, Table, find_invalid_cells, is_text
from gpvae_jax.data.source import format_names
from gpvae_jax.errors import InputError


def require_numbers(table: Table, name: str, cells: np.ndarray, values: np.ndarray) -> None:
    """Rejects `table` if its column `name` has `cells` that are neither finite nor missing."""
    invalid = find_invalid_cells(cells, values).tolist()
    if not invalid:
        return
    cell = str(cells[invalid[0]]).strip()
    problem = f"{format_names([cell])} is not a finite number. Correct or empty the cell"
    if GROUPED_NUMBER.fullmatch(cell):
        problem = f"{cell!r} has thousands separators. Save plain numbers"
    others = f" (the first of {len(invalid)} invalid cells)" if len(invalid) > 1 else ""
    raise InputError(
        f"{table.name}, {table.describe_cell(invalid[0], name)}{others}: {problem}, or train "
        "without the column (`drop`) or with it as a category (`types`)."
    )


def require_one_decimal_mark(table: Table, columns: Mapping[str, np.ndarray]) -> None:
    """Rejects `table` if "1,234" or "1.234" in its modelled `columns` may mean over a thousand."""

    def find_cells(mark: str) -> Iterator[tuple[str, str]]:
        for name, cells in columns.items():
            if is_text(cells):
                for index in np.flatnonzero(np.strings.find(cells, mark) >= 0).tolist():
                    yield cells[index].strip(), table.describe_cell(index, name)

    comma, point = (next(find_cells(mark), None) for mark in ",.")
    if comma and point:
        raise InputError(
            f"{table.name} has both {comma[0]!r} ({comma[1]}) and {point[0]!r} ({point[1]}). "
            "Save it with one decimal mark and no thousands separators."
        )
    mark, example = (".", point) if table.delimiter == ";" else (",", comma)
    if example and all(GROUPED_NUMBER.fullmatch(cell) for cell, _ in find_cells(mark)):
        raise InputError(
            f"{table.name}, {example[1]}: the {mark!r} in {example[0]!r} may mark decimals or "
            "thousands. Save it with commas between cells, decimal points and no other separators."
        )


def reject_totals_row(table: Table, values: np.ndarray) -> None:
    """Rejects `table` if the last row of its amounts, `values`, is the sum of the others."""
    has_total = ~np.isnan(values[-1])
    rest, last = np.nan_to_num(values[:-1, has_total], copy=False), values[-1, has_total]
    if len(rest) < 3 or rest.size < 10:  # So few values can add up by chance.
        return
    with np.errstate(all="ignore"):
        is_sum = np.allclose(rest.sum(axis=0), last, rtol=1e-4, atol=0)
    if is_sum and (np.count_nonzero(rest, axis=0) >= 3).any():
        row = f"the last row ({table.line_numbers[-1]})"
        raise InputError(f"{table.name}: {row} holds the totals of the others. Delete it.")
