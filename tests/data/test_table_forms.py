"""Tables in the forms that tools other than spreadsheets produce."""

import bz2
import gzip
import lzma
import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import pytest

from gpvae_jax.data.readers import read
from gpvae_jax.data.source import ReadOptions
from gpvae_jax.data.writers import pad_text
from gpvae_jax.errors import InputError

X = np.random.default_rng(0).normal(size=(30, 3)).round(4)
FRAME = pd.DataFrame(X, columns=list("xyz"))


def assert_table(source, columns=("x", "y", "z"), expected=X):
    assert source.columns == columns
    np.testing.assert_array_equal(source.splits["all"], expected)


def write_rows(path, labels, delimiter=",", header=("note", "x", "y", "z"), values=X):
    rows = [header, *([label, *row] for label, row in zip(labels, values.tolist(), strict=True))]
    path.write_text("".join(delimiter.join(map(str, row)) + "\n" for row in rows if row))
    return path


@pytest.mark.parametrize("notes", [{2: '"Best buy', 8: 'a 27"'}, {2: '"Best'}, {2: '"Best" buy'}])
def test_stray_quotation_marks_lose_no_rows(tmp_path, notes):
    labels = [notes.get(index, "plain") for index in range(30)]
    source = read(write_rows(tmp_path / "a.tsv", labels, "\t"))
    assert_table(source)
    assert source.passthrough_columns["note"].tolist() == labels
    with pytest.raises(InputError, match=r"line 4: .* quotation marks"):
        read(write_rows(tmp_path / "a.csv", labels))


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_quoted_cell_may_span_lines(tmp_path, delimiter):
    notes = [f"one\ntwo{delimiter} three"] * 30
    FRAME[["x"]].assign(note=notes).to_csv(tmp_path / "a.csv", sep=delimiter, index=False)
    assert read(tmp_path / "a.csv").passthrough_columns["note"].tolist() == notes


@pytest.mark.parametrize("labels", [[f"s{n}" for n in range(30)], ["oak", "elm"] * 15, range(30)])
def test_a_header_of_wavelengths_is_a_header(tmp_path, labels):
    header = "sample", "400.5", "401.7", "403.1"
    assert_table(read(write_rows(tmp_path / "a.csv", labels, header=header)), header[1:])


@pytest.mark.parametrize("header", [("oak", 400.5, 401.7, 403.1), ("oak", 7157, 672, 1956)])
def test_an_ambiguous_first_row_is_decided_by_the_header_option(tmp_path, header):
    path = write_rows(tmp_path / "a.csv", ["oak", "elm"] * 15, header=header)
    with pytest.raises(InputError, match="`header=True` or `header=False`"):
        read(path)
    assert_table(read(path, ReadOptions(header=True)), tuple(map(str, header[1:])))
    assert_table(read(path, ReadOptions(header=False)), None, [header[1:], *X])


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("header", ["x y z", "x,y,z", "Run 7, at 20 degrees\nx y z", "A title", ""])
def test_the_comments_of_savetxt_name_the_columns(tmp_path, delimiter, header):
    header = header.replace("x,y,z", delimiter.join("xyz"))
    np.savetxt(tmp_path / "a.txt", X, delimiter=delimiter, header=header, footer="The end")
    assert_table(read(tmp_path / "a.txt"), ("x", "y", "z") if "x" in header else None)


def test_a_cell_that_starts_with_a_hash_is_data(tmp_path):
    assert_table(read(write_rows(tmp_path / "a.csv", ["#ff0000"] * 30, header=())), None)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text_is_read_and_its_truncation_is_named(tmp_path, suffix, module):
    path, contents = tmp_path / f"a.csv.{suffix}", module.compress(FRAME.to_csv().encode())
    path.write_bytes(contents)
    assert_table(read(path))
    path.write_bytes(contents[:-20])
    with pytest.raises(InputError, match="truncated"):
        read(path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_an_option(tmp_path, encoding):
    FRAME.rename(columns={"x": "größe"}).to_csv(tmp_path / "a.csv", encoding=encoding)
    with pytest.raises(InputError, match="`encoding='cp1252'`"):
        read(tmp_path / "a.csv")
    assert_table(read(tmp_path / "a.csv", ReadOptions(encoding=encoding)), ("größe", "y", "z"))


def test_row_indices_count_empty_records_as_pandas_does(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n,\n1.5,2\n\n3.5,4\n,\n,\n5.5,9\n,\n")
    expected = pd.read_csv(tmp_path / "a.csv").dropna().index
    assert read(tmp_path / "a.csv").row_indices.tolist() == expected.tolist() == [1, 2, 5]


def test_one_long_cell_does_not_widen_the_others(tmp_path):
    labels = ["x" * 5000, *["ok"] * 9999]
    path = write_rows(tmp_path / "a.csv", labels, values=np.resize(X, (10_000, 3)))
    tracemalloc.start()
    column = pad_text(read(path).passthrough_columns["note"])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert column.tolist() == labels
    assert peak < 50 * path.stat().st_size  # A fixed width would take 800 times its size.


def test_a_parquet_directory_is_one_table_with_its_partitions(tmp_path):
    for site, rows in [("a", slice(0, 10)), ("b", slice(10, 30))]:
        (tmp_path / f"site={site}").mkdir()
        duckdb.from_df(FRAME[rows]).to_parquet(str(tmp_path / f"site={site}/part-0.parquet"))
    (tmp_path / "_SUCCESS").touch()
    assert_table(source := read(tmp_path))
    assert source.passthrough_columns["site"].tolist() == ["a"] * 10 + ["b"] * 20
    for name in ("train", "test"):
        duckdb.from_df(FRAME).to_parquet(str(tmp_path / f"{name}-0.parquet"))
    with pytest.raises(InputError, match="several splits"):
        read(tmp_path)


@pytest.mark.parametrize("kind", ["DOUBLE[]", "DOUBLE[3]"])
def test_a_column_of_lists_becomes_columns(tmp_path, kind):
    relation = duckdb.from_df(FRAME).project(f"[x, y, z]::{kind} AS e, 'text' AS note")
    relation.to_parquet(str(tmp_path / "a.parquet"))
    for data in (tmp_path / "a.parquet", pd.DataFrame({"e": X.tolist(), "note": "text"})):
        for options in (ReadOptions(), ReadOptions(columns=["e"])):
            assert_table(read(data, options), ("e_0", "e_1", "e_2"))


def test_a_dataframe_reads_as_its_csv_file(tmp_path):
    frame = FRAME.assign(id=range(7, 37), kind=pd.Categorical(["a", None] * 15), ok=X[:, 0] > 0)
    frame.to_csv(tmp_path / "a.csv", index=False)
    expected, source = read(tmp_path / "a.csv"), read(frame)
    assert_table(source, ("x", "y", "z", "ok"), expected.splits["all"])
    np.testing.assert_equal(source.passthrough_columns, expected.passthrough_columns)
    nullable = read(FRAME.assign(n=pd.array([1, None] * 15, "Int64")))
    np.testing.assert_array_equal(nullable.splits["all"][:2, -1], [1, np.nan])


def test_the_dataframes_of_a_mapping_are_matched_by_name():
    source = read({"x_test": FRAME[["z", "x", "y"]], "x_train": FRAME})
    np.testing.assert_array_equal(source.splits["test"], X)


@pytest.mark.parametrize("cell", ["39.1 mm", "$12.50", "45%"])
def test_a_column_of_numbers_with_a_unit_is_named_as_such(cell):
    assert "'size' (numbers with a unit" in read(FRAME.assign(size=cell)).notes[0]


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
@pytest.mark.parametrize("header", [("note", "x", "y", "z"), ()])
@pytest.mark.parametrize("label", ["a;b;c;d;e", "gi|123|ref|NM|", "Lee, Ann", "1 2 3 4 5 6"])
def test_separators_inside_text_cells_are_not_the_delimiter(tmp_path, delimiter, header, label):
    cell = f'"{label}"' if delimiter in label else label
    source = read(write_rows(tmp_path / "a.csv", [cell] * 30, delimiter, header))
    assert_table(source, header[1:] or None)
    assert [column.tolist() for column in source.passthrough_columns.values()] == [[label] * 30]


def test_the_delimiter_of_lines_over_the_csv_field_limit_is_detected(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 10_000))
    path = write_rows(tmp_path / "a.tsv", ["gi|1|a", "gi|2|b", "gi|3|c"], "\t", (), values)
    assert_table(read(path), None, values)
