"""Parses a delimited text file into a `Table`, with the standard library's `csv`."""

import bz2
import codecs
import csv
import gzip
import itertools
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpvae_jax.data.readers.tables.cells import TEXT, Row, Table, is_number
from gpvae_jax.data.readers.tables.header import find_header
from gpvae_jax.data.source import ReadOptions
from gpvae_jax.errors import InputError

DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SAMPLE_CHARACTERS, _SAMPLE_ROWS, _SAMPLE_COLUMNS = 2**16, 60, 100
_BLOCK_CELLS = 2**16
_COMMA_NUMBER = r"-?\d+,\d+([eE][-+]?\d+)?"
_DECIMAL_COMMA = re.compile(
    rf"[;\t|] ?{_COMMA_NUMBER}([;\t|]|$)|^{_COMMA_NUMBER}[;\t|]|{_COMMA_NUMBER} +{_COMMA_NUMBER}"
)
_SPACED_NUMBER = re.compile(r"[^\s,;|] +-?\d[\d.,eE+-]*( |$)")
_HTML_START = re.compile(r"\s*<(!doctype|!--|html|head|body|\?xml)", re.IGNORECASE)
# The format of `numpy.savetxt`. Without the space, "#" may begin a value, such as a colour.
_COMMENT = re.compile(r"#( |[\r\n]*$)")


class _UnquotedTsvError(Exception):
    """A tab-separated file has quotation marks that do not quote cells."""


def read_text(path: Path, options: ReadOptions) -> Table:
    """Reads a CSV, TSV or space-separated file, which may be compressed.

    Args:
        path: the file.
        options: `encoding`, `header`, `columns` and `keep_empty_rows` apply.

    Returns:
        Its cells as text.
    """
    try:
        try:
            return _parse_file(path, options, use_quotes=True)
        except _UnquotedTsvError:
            return _parse_file(path, options, use_quotes=False)
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {options.encoding.upper()} text. Name its encoding, such as "
            "`encoding='cp1252'` or `encoding='utf-16'`."
        ) from error
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{path} is truncated or damaged. Save or download it again.") from error


def _parse_file(path: Path, options: ReadOptions, use_quotes: bool) -> Table:
    encoding = "utf-8-sig" if codecs.lookup(options.encoding).name == "utf-8" else options.encoding
    open_file = DECOMPRESSORS.get(path.suffix.lower(), open)
    with open_file(path, "rt", encoding=encoding, newline="") as file:
        first_lines = file.readlines(_SAMPLE_CHARACTERS)
        comments = list(itertools.takewhile(_COMMENT.match, first_lines))
        first_lines = first_lines[len(comments) :] + file.readlines(1)
        delimiter = _detect_delimiter(path, first_lines)
        empty_lines: list[int] = []
        lines = itertools.chain(["\n"] * len(comments), first_lines, file)
        rows = _parse_rows(path, lines, delimiter, use_quotes, empty_lines)
        sample = list(itertools.islice(rows, _SAMPLE_ROWS))
        if not sample:
            raise InputError(f"{path} is empty. Save or download it again.")
        width = _find_modal_width(row for _, row in sample)
        header, start, notes = find_header(path, sample, width, options)
        if header is None and comments and (names := _parse_names(comments[-1], delimiter, width)):
            header, notes = names, (f"The comment on line {len(comments)} is read as the header.",)
        line_numbers, cells = _stack_rows(path, itertools.chain(sample[start:], rows), width)
    header_line = sample[start - 1][0] if start else 0
    empty_lines = [line for line in empty_lines if line > header_line]
    indices = np.arange(len(cells)) + np.searchsorted(empty_lines, line_numbers)
    if options.keep_empty_rows and empty_lines:
        line_numbers = np.union1d(line_numbers, empty_lines)
        padded = np.full((len(line_numbers), width), "", TEXT)
        padded[indices] = cells
        cells, indices = padded, np.arange(len(padded))
    return Table(str(path), header, line_numbers, list(cells.T), delimiter, indices, notes=notes)


def _detect_delimiter(path: Path, first_lines: list[str]) -> str:
    lines = [line.rstrip(" \r\n") for line in first_lines if line.strip()]
    lines = [line for line in lines if not _COMMENT.match(line)]
    if lines and _HTML_START.match(lines[0]):
        raise InputError(f"{path} is a web page, not a table. Download the raw file again.")

    def is_frequent(pattern: re.Pattern[str]) -> bool:
        return 2 * sum(bool(pattern.search(line)) for line in lines) > len(lines)

    # Neither the comma in "Ann;3,1" nor the space in "net weight" is a candidate.
    candidates = "," * (not is_frequent(_DECIMAL_COMMA)) + ";\t|"
    candidates += " " * is_frequent(_SPACED_NUMBER)
    return max(candidates, key=lambda delimiter: _score_delimiter(lines, delimiter))


def _score_delimiter(lines: list[str], delimiter: str) -> tuple[int, ...]:
    """A sort key for how well `delimiter` splits `lines` into a table of numbers."""
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # With the wrong delimiter, a long line exceeds `csv.field_size_limit`.
        return ()
    if (width := _find_modal_width(rows)) < 2:
        return ()
    # The characters of the numeric cells, for each row of the modal width.
    numbers = ["".join(filter(is_number, r[:_SAMPLE_COLUMNS])) for r in rows if len(r) == width]
    has_numbers = 2 * sum(map(bool, numbers)) >= len(numbers)
    # The space loses ties, since text such as "Room 10" has spaces too.
    return has_numbers, len(numbers), delimiter != " ", sum(map(len, numbers))


def _find_modal_width(rows: Iterable[Sequence[str]]) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _parse_names(comment: str, delimiter: str, width: int) -> list[str] | None:
    """The column names in `comment`, if it has `width` distinct ones."""
    text = comment.removeprefix("#").strip()
    candidates = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True)), text.split()
    return next((names for names in candidates if len(set(names)) == len(names) == width), None)


def _parse_rows(
    path: Path, lines: Iterable[str], delimiter: str, use_quotes: bool, empty_lines: list[int]
) -> Iterator[Row]:
    """Yields the rows that have values, and appends empty records' numbers to `empty_lines`."""
    raw_lines: list[str] = []

    def record_lines() -> Iterator[str]:
        for raw_line in lines:
            raw_lines.append(raw_line)
            yield raw_line.rstrip() + "\n" if delimiter == " " else raw_line

    quotechar = '"' if use_quotes else None
    reader = csv.reader(
        record_lines(), delimiter=delimiter, quotechar=quotechar, skipinitialspace=True, strict=True
    )
    line_number = 1
    try:
        for row in reader:
            if len(raw_lines) > 1 and _has_merged_rows(row, raw_lines, delimiter):
                raise csv.Error(f"a quotation mark joins it to line {reader.line_num}")
            if not any(map(str.strip, row)):
                empty_lines += [line_number] * (len(row) > 1 or bool(raw_lines[0].strip()))
            elif not (_COMMENT.match(raw_lines[0]) and (len(row) == 1 or delimiter == " ")):
                yield line_number, row
            line_number = reader.line_num + 1
            raw_lines.clear()
    except csv.Error as error:
        if delimiter == "\t" and use_quotes:
            raise _UnquotedTsvError from error
        raise InputError(
            f"{path}, line {line_number}: the row cannot be split into cells ({error}). "
            "Correct its quotation marks, or save the file again if it is truncated."
        ) from error


def _has_merged_rows(row: list[str], raw_lines: list[str], delimiter: str) -> bool:
    """Whether each line of a multi-line record is a complete row, with the same numeric columns."""
    numeric = [index for index, cell in enumerate(row) if is_number(cell)]
    lines = [line.split(delimiter) for line in raw_lines if line.strip()]
    return all(len(cells) == len(row) for cells in lines) and all(
        is_number(cells[index]) for cells in (lines[0], lines[-1]) for index in numeric
    )


def _stack_rows(path: Path, rows: Iterator[Row], width: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows' line numbers and cells, packed by blocks since `str` objects take more memory."""
    line_numbers, blocks = [], []
    while block := list(itertools.islice(rows, 1 + _BLOCK_CELLS // width)):
        for line_number, row in block:
            if len(row) != width:
                raise InputError(
                    f"{path}, line {line_number}: the table has {width} columns, but this row "
                    f"{len(row)}. Correct or delete it, or save the file again if it is truncated."
                )
            line_numbers.append(line_number)
        blocks.append(np.array([row for _, row in block], dtype=TEXT))
    if not blocks:
        raise InputError(f"{path} has no rows of data. Save or download it again.")
    return np.array(line_numbers), np.concatenate(blocks)
