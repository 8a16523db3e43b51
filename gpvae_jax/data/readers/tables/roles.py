"""Infers from a column's name and cells whether it has amounts, categories, or nothing to model."""

import re
from collections import Counter

import numpy as np

from gpvae_jax.data.readers.tables.cells import (
    MISSING_VALUES,
    Table,
    find_invalid_cells,
    is_empty,
    is_numeric,
    is_row_index,
    is_text,
    parse_categories,
)

UNNAMED_INDEX = "row_index"
_INDEX_NAME = re.compile(rf"{UNNAMED_INDEX}|Unnamed: 0(\.\d+)?|__index_level_\d+__")
# A plain suffix "id" would also match "paid" and "acid".
_ENTITIES = (
    "account|case|client|customer|employee|invoice|item|member|movie|order|passenger|patient"
    "|person|product|record|row|sample|session|student|subject|transaction|user"
)
_IDENTIFIER_NAME = re.compile(
    rf"(?i:(.*[\W_])?(id|uuid)|id[\W_].*|index|idx|key|row|({_ENTITIES})[\W_]?(id|no|number))"
    r"|.*[a-z]I[dD]"
)
_DATE_NAME = re.compile(r"(?i:(.*[\W_])?(date|timestamp))")
_CATEGORY_NAME = re.compile(
    r"(?i:(.*[\W_])?(label|class|category|type|(zip|post|postal)?code|zip|cluster))"
)
_TEXT_NAME = re.compile(r"(?i:(.*[\W_])?(comment|description|note|remark|text|e-?mail|url)s?)")
_DATE = re.compile(r"(\d{4}-\d\d?-\d\d?|\d{1,4}[/.]\d\d?[/.]\d{2,4})([ T].*)?")
_NUMBER_WITH_UNIT = re.compile(r"-?[$€£¥] ?[\d.,]+|-?\d[\d.,]*(\s[^\d\s]{1,8}|[%€°].?)")
_MAX_LEVELS = 300
_MAX_CODED_LEVELS = 12
_MIN_WORD_COUNT = 3


def has_categories(table: Table, name: str, cells: np.ndarray, values: np.ndarray) -> bool:
    """Whether the `cells` of the column `name`, which parse to `values`, are not amounts."""
    if name in table.category_names or _is_mostly_text(cells, values):
        return True
    if len(invalid := find_invalid_cells(cells, values)):
        # "3+" beside 0, 1 and 2 is a category. A rare word is a mistake, which must be reported.
        is_repeated = min(Counter(cells[invalid].tolist()).values()) >= _MIN_WORD_COUNT
        return is_repeated and is_text(cells) and len(set(cells.tolist())) <= _MAX_CODED_LEVELS
    if is_text(cells) and not np.isnan(values).all():
        is_boolean = cells[np.nanargmax(values)].strip().lower() in ("true", "false")
        if is_boolean or has_leading_zeros(cells):
            return True
    return bool(_CATEGORY_NAME.fullmatch(name)) and _is_whole(values)


def find_exclusion(
    table: Table, name: str, cells: np.ndarray, values: np.ndarray, is_category: bool
) -> str | None:
    """The reason to exclude a column by default, if there is one.

    Args:
        table: the table.
        name: the column's name.
        cells: its cells.
        values: their values as numbers, or NaN.
        is_category: whether it would be read as categories.

    Returns:
        A short phrase, or None.
    """
    if name in table.index_names or _INDEX_NAME.fullmatch(name):
        return "row index"
    if is_empty(cells):
        return "empty"
    is_words = _is_mostly_text(cells, values)
    if not is_words and not _is_whole(values):
        return None
    sample = [cell.strip() for cell in cells[:100].tolist()] if is_words else []
    sample = [cell for cell in sample if cell.lower() not in MISSING_VALUES]
    if _DATE_NAME.fullmatch(name) or (sample and all(map(_DATE.fullmatch, sample))):
        return "date"
    if _IDENTIFIER_NAME.fullmatch(name):
        return "identifier"
    has_units = bool(sample) and all(map(_NUMBER_WITH_UNIT.fullmatch, sample))
    if is_category and not (is_words and _TEXT_NAME.fullmatch(name)):
        codes = parse_categories(table, cells)[0]
        codes = codes[~np.isnan(codes)]
        limit = min(_MAX_CODED_LEVELS if has_units else _MAX_LEVELS, max(len(codes) / 2, 2))
        if len(np.unique(codes)) <= limit:
            return None
    if is_words:
        return "numbers with a unit: remove it to model them" if has_units else "text"
    if is_category or has_leading_zeros(cells):
        return "identifier"
    # In fewer than 5 rows, measurements can be consecutive by chance.
    return "row index" if len(values) >= 5 and is_row_index(values) else None


def _is_mostly_text(cells: np.ndarray, values: np.ndarray) -> bool:
    return is_text(cells) and bool(np.isnan(values).any()) and not is_numeric(cells.tolist())


def _is_whole(values: np.ndarray) -> bool:
    return not (np.floor(values) < values).any()


def has_leading_zeros(cells: np.ndarray, min_digits: int = 3) -> bool:
    """Whether `cells` have a padded integer. An hour has two digits, and a code more."""
    if not is_text(cells):
        return False
    is_padded = np.strings.startswith(cells, "0") & (np.strings.str_len(cells) >= min_digits)
    return bool(np.strings.isdigit(cells[is_padded]).any())
