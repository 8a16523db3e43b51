"""Selects the columns of a table that are modelled."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from gpvae_jax.data.readers.tables import checks
from gpvae_jax.data.readers.tables.cells import (
    FORMULA_ESCAPE,
    TEXT,
    Table,
    is_empty,
    parse_categories,
    parse_column,
)
from gpvae_jax.data.readers.tables.roles import (
    UNNAMED_INDEX,
    find_exclusion,
    has_categories,
    has_leading_zeros,
)
from gpvae_jax.data.source import (
    MAX_VALUES_PER_EXAMPLE,
    ReadOptions,
    Source,
    format_names,
)
from gpvae_jax.errors import InputError

# Why each column is excluded by default, or None if it is modelled.
Reasons = Mapping[str, str | None]
_NAME_PREFIX = re.compile(f"^({FORMULA_ESCAPE}|# )")  # NumPy comments its header.
_NUMERIC_REASONS = (None, "row index", "identifier", "date")


def select_columns(table: Table, options: ReadOptions) -> Source:
    """Parses and checks the modelled columns, and keeps the others as text.

    Args:
        table: the cells.
        options: those about columns apply.

    Returns:
        A source without splits.
    """
    cells = _index_by_name(table)
    numbers = {name: parse_column(column) for name, column in cells.items()}
    categorical = {
        name
        for name in cells
        if options.categories and has_categories(table, name, cells[name], numbers[name])
    }
    reasons = {
        name: find_exclusion(table, name, cells[name], numbers[name], name in categorical)
        for name in cells
    }
    if not options.columns:
        _require_names(table, options.is_category, cells, "`types`")
        reasons |= dict.fromkeys(options.is_category)
    groups = None
    if options.group_by is not None:
        _require_names(table, [options.group_by], cells, "`group_by`")
        groups, reasons[options.group_by] = cells[options.group_by], "group"
    selected = _select_names(table, cells, reasons, options)
    if len(selected) > MAX_VALUES_PER_EXAMPLE:
        raise InputError(
            f"{table.name} has {len(selected):,} columns, over the limit of "
            f"{MAX_VALUES_PER_EXAMPLE:,}. Select fewer with `columns`."
        )
    labels = {}
    expected = table.expand_names(options.columns or selected)
    for index, (name, expected_name) in enumerate(zip(selected, expected, strict=True)):
        is_category = options.is_category.get(expected_name)
        if name in categorical if is_category is None else is_category:
            known = options.known_labels.get(expected_name, ())
            numbers[name], labels[index] = parse_categories(table, cells[name], known)
        else:
            checks.require_numbers(table, name, cells[name], numbers[name])
    amounts = [index for index in range(len(selected)) if index not in labels]
    checks.require_one_decimal_mark(table, {selected[i]: cells[selected[i]] for i in amounts})
    values = np.stack([numbers[name] for name in selected], axis=1)
    checks.reject_totals_row(table, values[:, amounts])

    reasons |= dict.fromkeys(cells.keys() & table.expand_names(options.drop), "dropped")
    modelled, copied = set(selected), {selected[index] for index in labels}
    excluded = {name: reasons[name] or "not selected" for name in cells if name not in modelled}
    notes = (f"Excluded from the model: {_format_reasons(excluded)}.",) if excluded else ()
    return Source(
        name=table.name,
        splits={"all": values},
        columns=None if table.header is None else tuple(selected),
        positional_columns=tuple(selected) if table.header is None else None,
        passthrough_columns={
            name: cells[name].astype(TEXT) for name in cells if name in excluded or name in copied
        },
        notes=table.notes + notes,
        row_indices=table.row_indices,
        groups=groups,
        labels=labels,
        cells=cells,
    )


def _index_by_name(table: Table) -> dict[str, np.ndarray]:
    header = [name.strip() for name in table.header or [""] * len(table.columns)]
    columns: dict[str, np.ndarray] = {}
    for index, (name, cells) in enumerate(zip(header, table.columns, strict=True)):
        if not name and is_empty(cells):
            continue
        name = name or (UNNAMED_INDEX if index == 0 and table.header else f"column{index + 1}")
        if name in columns:
            raise InputError(f"{table.name} has two columns named {name!r}. Rename one.")
        columns[name] = cells
    return columns


def _select_names(
    table: Table, cells: Mapping[str, np.ndarray], reasons: Reasons, options: ReadOptions
) -> Sequence[str]:
    expected = table.expand_names(options.columns or ())
    dropped = dict.fromkeys(table.expand_names(options.drop))
    kept = [name for name in reasons if name not in dropped]
    numeric = [name for name in kept if reasons[name] is None]
    if not expected:
        _require_names(table, dropped, reasons, "`drop`")
        if not numeric:
            excluded = {name: reason or "dropped" for name, reason in reasons.items()}
            raise InputError(
                f"{table.name} has no column to model: {_format_reasons(excluded)}. "
                "Save plain numbers, or name columns in `columns` or `types`."
            )
        return numeric
    if repeated := [name for name, count in Counter([*expected, *dropped]).items() if count > 1]:
        raise InputError(
            f"{table.name}: `columns` and `drop` name {format_names(repeated)} twice. Keep one."
        )
    aliases = {_NAME_PREFIX.sub("", name): name for name in reasons}
    matched = [
        name if name in reasons else aliases.get(_NAME_PREFIX.sub("", name), name)
        for name in expected
    ]
    is_numbered = list(reasons) == [str(index) for index in range(len(reasons))]
    has_names = table.header is not None and not is_numbered and not options.match_by_index
    if has_names or reasons.keys() >= set(matched):
        _require_names(table, matched, reasons, "train's `columns`")
        return matched
    unpadded = [name for name in numeric if not has_leading_zeros(cells[name], 2)]  # Format 1's.
    for names in (
        numeric,
        unpadded,
        kept,
        [name for name in kept if reasons[name] in _NUMERIC_REASONS],
    ):
        if len(names) == len(expected):
            return names
    if options.match_by_index:
        raise InputError(
            f"{table.name} has {len(numeric)} columns of numbers, but the model takes "
            f"{len(expected)}, matched by index. Give exactly those columns, in order."
        )
    raise InputError(
        f"{table.name} has no header and {len(numeric)} columns of numbers, but {len(expected)} "
        f"are needed ({format_names(expected)}). Add a header that names them."
    )


def _format_reasons(reasons: Reasons) -> str:
    return "; ".join(
        f"{format_names(name for name in reasons if reasons[name] == reason)} ({reason})"
        for reason in dict.fromkeys(reasons.values())
    )


def _require_names(
    table: Table, expected: Collection[str], names: Collection[str], option: str
) -> None:
    if missing := [name for name in expected if name not in names]:
        by_lowercase = {name.lower(): name for name in names}
        hint = f"it has {format_names(names)}"
        if matches := difflib.get_close_matches(missing[0].lower(), by_lowercase, n=1):
            hint = f"the nearest is {by_lowercase[matches[0]]!r}"
        raise InputError(
            f"{table.name} has no column named {format_names(missing)}; {hint}. "
            f"Add or rename the column, or correct {option}."
        )
