import csv
import json

import duckdb
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from gpvae_jax.data import readers
from gpvae_jax.data.readers.tables import read_table
from gpvae_jax.data.source import ReadOptions
from gpvae_jax.errors import InputError

CLEAN = "a,b,c\n1.5,-2.25,30\n4.5,0.125,7\n-7.5,8.5,12\n"
VALUES = [[1.5, -2.25, 30], [4.5, 0.125, 7], [-7.5, 8.5, 12]]
BODY = CLEAN.partition("\n")[2]
PEOPLE = "id,name,born,x,y\n007,Ann Lee,2024-01-02,1.5,20\n012,O'Bo,2023-05-06,2.5,40\n"


def to_decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, ReadOptions(**options))

    return read


def get_values(source):
    assert list(source.splits) == ["all"]
    assert source.splits["all"].dtype == np.float64
    return source.splits["all"].tolist()


def get_passthrough_columns(source):
    assert all(column.dtype.kind == "T" for column in source.passthrough_columns.values())
    return {name: column.tolist() for name, column in source.passthrough_columns.items()}


EQUIVALENT_TABLES = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": to_decimal_commas(CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "tabs and decimal commas": to_decimal_commas(CLEAN).replace(";", "\t"),
    "aligned by spaces": CLEAN.replace(",", "   ").replace("\n", " \n"),
    "space after commas": CLEAN.replace(",", ", "),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "title": "Results, 2024\n\n" + CLEAN,
    "padded title": "Results,,\n,,\n" + CLEAN,
    "export details": "Rows,3\nBy,Ann\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("30\n", "30\n\n  \n,,\n") + "\n\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "pandas index": ",a,b,c\n0,1.5,-2.25,30\n1,4.5,0.125,7\n2,-7.5,8.5,12\n",
    "shuffled index": ",a,b,c\n9,1.5,-2.25,30\n1,4.5,0.125,7\n4,-7.5,8.5,12\n",
    "index saved twice": ",Unnamed: 0,a,b,c\n0,0,1.5,-2.25,30\n1,1,4.5,0.125,7\n2,2,-7.5,8.5,12\n",
    "quoted decimal commas": 'a,b,c\n"1,5","-2,25",30\n"4,5","0,125",7\n"-7,5","8,5",12\n',
    "typographic minus": CLEAN.replace("-", "−"),
    "everything": "\ufeffResults\r\n\r\n" + to_decimal_commas(CLEAN).replace("\n", "\r\n"),
}


@pytest.mark.parametrize("content", EQUIVALENT_TABLES.values(), ids=EQUIVALENT_TABLES)
def test_equivalent_files_give_the_same_table(read, content):
    source = read(content, "TABLE.CSV")
    assert (source.columns, get_values(source)) == (("a", "b", "c"), VALUES)


@pytest.mark.parametrize("content", [BODY, to_decimal_commas(BODY), BODY.replace(",", " ")])
def test_a_file_without_a_header_keeps_its_first_row(read, content):
    source = read(content)
    assert (source.columns, get_values(source)) == (None, VALUES)


def test_a_decimal_comma_beside_text_is_not_a_separator(read):
    source = read("Ann O'Lee;3,1\nBo, Cy;1,9\nDi;14,9\n")
    assert get_values(source) == [[3.1], [1.9], [14.9]]
    assert get_passthrough_columns(source) == {"column1": ["Ann O'Lee", "Bo, Cy", "Di"]}


@pytest.mark.parametrize("header", ["", "room,net weight\n", "Results 2024\nroom,weight\n"])
def test_a_space_before_digits_in_text_is_not_a_separator(read, header):
    source = read(header + "Room 10,46\nRoom 12,7\nRoom 3,25\n")
    assert get_values(source) == [[46], [7], [25]]


def test_one_column_may_have_spaces_in_its_name(read):
    source = read("net weight 2\n1.5\n2.5\n")
    assert (source.columns, get_values(source)) == (("net weight 2",), [[1.5], [2.5]])


def test_the_numbers_that_pandas_gives_columns_are_a_header(read):
    source = read("0,1,2\n" + BODY)
    assert (source.columns, get_values(source)) == (("0", "1", "2"), VALUES)
    assert source.notes == ("Line 1 is read as the header.",)
    assert read(",0,1,label\n5,1.5,2,9\n3,2.5,4,8\n").columns == ("0", "1", "label")


def test_a_header_of_years_must_be_confirmed(read):
    content = "land,2020,2021,2022\nA,1.5,9,2\nB,2.5,4,8\n"
    with pytest.raises(InputError, match=r"line 1: cannot tell .* `header=True` or `header=False`"):
        read(content)
    assert get_values(read(content, columns=["2022", "2020"])) == [[2, 1.5], [8, 2.5]]


def test_text_dates_and_identifiers_are_passed_through_as_written(read):
    source = read(PEOPLE)
    assert (source.columns, get_values(source)) == (("x", "y"), [[1.5, 20], [2.5, 40]])
    assert get_passthrough_columns(source) == {
        "id": ["007", "012"],
        "name": ["Ann Lee", "O'Bo"],
        "born": ["2024-01-02", "2023-05-06"],
    }
    assert source.notes == (
        "Excluded from the model: 'id' (identifier); 'name' (text); 'born' (date).",
    )


@pytest.mark.parametrize(
    ("name", "cells", "is_modelled"),
    [
        ("patient_id", "7 3 9 4 8", False),
        ("userID", "7 3 9 4 8", False),
        ("zip", "02139 10001 94110 60601 73301", False),
        ("sample", "1 2 3 4 5", False),
        ("date", "20240101 20240105 20240109 20240201 20240202", False),
        ("batch", "2024_01 2024_02 2024_03 2024_04 2024_05", False),
        ("ticket", "A5 PC17 113803 STON2 CA21", False),
        ("acid", "7 3 9 4 8", True),
        ("uv_index", "7 3 9 4 8", True),
        ("id", "0.5 1.5 0.25 3 4", True),
        ("count", "0 0 10 0 3", True),
    ],
)
def test_identifiers_are_distinguished_from_measurements(read, name, cells, is_modelled):
    rows = "".join(f"{cell},{n}.5\n" for n, cell in enumerate(cells.split()))
    assert read(f"{name},x\n{rows}").columns == ((name, "x") if is_modelled else ("x",))


def test_true_and_false_are_one_and_zero(read):
    assert get_values(read("ok,x\nTrue,1.5\nFALSE,2.5\n")) == [[1, 1.5], [0, 2.5]]


def test_columns_selects_and_orders_even_identifiers(read):
    source = read(PEOPLE, columns=["y", "id"])
    assert (source.columns, get_values(source)) == (("y", "id"), [[20, 7], [40, 12]])
    assert get_passthrough_columns(source)["x"] == ["1.5", "2.5"]


def test_a_dropped_column_may_hold_anything(read):
    source = read("a,b\n1.5,\n2.5,NaN\n3.5,4\n", drop=["b"])
    assert (get_values(source), get_passthrough_columns(source)) == (
        [[1.5], [2.5], [3.5]],
        {"b": ["", "NaN", "4"]},
    )


def test_a_file_without_a_header_is_matched_by_index(read):
    assert get_values(read(BODY, columns=["p", "q", "r"])) == VALUES
    assert get_values(read("Ann,1.5,2\nBo,3.5,9\n", columns=["p", "q"])) == [[1.5, 2], [3.5, 9]]
    assert get_values(read(BODY, columns=["column3"])) == [[30], [7], [12]]
    assert get_values(read("1,0\n0,1\n1,1\n", columns=["0", "1"])) == [[1, 0], [0, 1], [1, 1]]


INVALID_TABLES = {
    "infinity": (CLEAN.replace("12\n", "-inf\n"), {}, r"line 4, column 'c': '-inf'"),
    "typo": (CLEAN.replace("8.5", "8.5x"), {}, r"line 4, column 'b': '8.5x'"),
    "two words": ("a,b\n1,x\n2,y\n3,5\n4,6\n", {}, r"line 2, column 'b' \(the first of 2"),
    "true line numbers": ('T\n\nn,a\n"x\ny",1\n\nz,2\nw,x\n', {}, r"line 8, column 'a'"),
    "short row": (CLEAN.replace(",7\n", "\n"), {}, r"line 3: .* 3 columns, but this row 2"),
    "long row": (CLEAN.replace("30", "30,1"), {}, r"line 2: .* 3 columns, but this row 4"),
    "short first row": ("1.5,2\n" + BODY, {}, r"line 1: .* but this row 2"),
    "typo in first row": ("1.5,x,2\n" + BODY, {}, r"line 1: cannot tell"),
    "late ragged row": (CLEAN + BODY * 4000 + "1,2", {}, r"line 12005: .* is truncated"),
    "open quote": (CLEAN + '1,2,"3\n4,5,6\n', {}, r"line 5: .* quotation marks"),
    "empty": ("", {}, r"is empty"),
    "header alone": ("a,b\n", {}, r"no rows of data"),
    "web page": ("\n<!DOCTYPE html>\n<html>404</html>", {}, r"web page"),
    "UTF-16": (CLEAN.encode("utf-16"), {}, r"not UTF-8"),
    "only text": ("a,b\nx,y\nz,w\n", {}, r"no column to model"),
    "repeated name": ("a,a\n1,2\n", {}, r"two columns named 'a'"),
    "thousands": ('a,b\n"1,234.5",1\n"2,000.5",2\n', {}, r"line 2.* thousands separators"),
    "thousands or decimals": ("a\tb\n1,234\t5\n980\t6\n", {}, r"'1,234' may mark decimals or"),
    "two decimal marks": ("a;b\n1,5;1.234\n2,5;7\n", {}, r"both '1,5' .* and '1.234'"),
    "totals": (CLEAN + "1,1,1\n-0.5,7.375,50\n", {}, r"last row \(6\) holds the totals"),
    "missing name": (CLEAN, {"columns": ["a", "B"]}, r"named 'B'; the nearest is 'b'"),
    "missing drop": (CLEAN, {"drop": ["z"]}, r"named 'z'; it has 'a', 'b', 'c'"),
    "selected text": (PEOPLE, {"columns": ["name"]}, r"line 2, column 'name'"),
    "other count": (BODY, {"columns": ["p", "q"]}, r"no header and 3 columns .* 2 are needed"),
    "selected twice": (CLEAN, {"columns": ["a"], "drop": ["a"]}, r"'a' twice"),
    "not Parquet": ("<html>", {"name": "table.parquet"}, r"not a valid Parquet file"),
}


@pytest.mark.parametrize(
    ("content", "options", "message"), INVALID_TABLES.values(), ids=INVALID_TABLES
)
def test_an_error_names_the_file_and_the_location(read, content, options, message):
    with pytest.raises(InputError, match=message) as caught:
        read(content, **options)
    assert "table." in str(caught.value)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["absent.csv", "absent.parquet"])
def test_a_missing_file_is_named(tmp_path, name):
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        read_table(tmp_path / name, ReadOptions())


def save_parquet(path, rows, names, index=()):
    pandas = json.dumps({"index_columns": list(index)})
    duckdb.connect().execute(
        f"COPY (FROM (VALUES {rows}) AS t({names})) TO '{path}' "
        f"(FORMAT parquet, KV_METADATA {{pandas: '{pandas}'}})"
    )
    return path


def test_parquet_keeps_every_digit_and_carries_the_rest(tmp_path):
    rows = (
        "(pi(), 3, true, '007', DATE '2024-01-02', 9), "
        "(-1e-300, 4, false, NULL, DATE '2024-03-04', 5)"
    )
    path = save_parquet(tmp_path / "t[1].PARQUET", rows, "x, n, ok, code, day, shop", ["shop"])
    save_parquet(tmp_path / "t1.PARQUET", "(1)", "decoy")
    source = readers.read(path)
    assert (source.columns, get_values(source)) == (
        ("x", "n", "ok"),
        [[np.pi, 3, 1], [-1e-300, 4, 0]],
    )
    assert get_passthrough_columns(source) == {
        "code": ["007", ""],
        "day": ["2024-01-02", "2024-03-04"],
        "shop": ["9", "5"],
    }


def test_a_null_in_parquet_is_missing_and_an_infinity_is_located_by_row(tmp_path):
    source = readers.read(save_parquet(tmp_path / "t.parquet", "(1.5), (NULL)", "x"))
    np.testing.assert_array_equal(source.splits["all"], [[1.5], [np.nan]])
    with pytest.raises(InputError, match="row 2, column 'x': 'inf'"):
        readers.read(save_parquet(tmp_path / "u.parquet", "(1.5), (1e308 * 10)", "x"))


def test_a_wide_table(tmp_path):
    table = np.random.default_rng(0).normal(size=(4, 5000))
    np.savetxt(tmp_path / "wide.txt", table)
    np.testing.assert_array_equal(readers.read(tmp_path / "wide.txt").splits["all"], table)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(2, 80), st.integers(2, 6)),
    dialect=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|."]),
    label=st.sampled_from(["Ann O'Lee", "Lee, Ann", 'a "b"', "2024-01-02 10:00", "Room 10", "é"]),
    has_header=st.booleans(),
)
def test_any_dialect_round_trips(tmp_path_factory, seed, shape, dialect, label, has_header):
    random = np.random.default_rng(seed)
    table = random.normal(size=shape) * 10.0 ** random.integers(-8, 8, shape[1])
    delimiter, mark = dialect
    path = tmp_path_factory.getbasetemp() / "property.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        if has_header:
            writer.writerow(["label", *(f"size {j}" for j in range(shape[1]))])
        writer.writerows([label, *(str(x).replace(".", mark) for x in row)] for row in table)
    source = readers.read(path)
    assert get_values(source) == table.tolist()
    assert list(get_passthrough_columns(source).values()) == [[label] * shape[0]]
