import csv

import numpy as np
import pytest

from gpvae_jax.data.writers import escape_formula, write_csv


def write_and_read(path, columns):
    write_csv(path, columns)
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_numbers_are_short_and_text_is_kept(tmp_path):
    columns = {
        "x": np.float32([0.1, -2.5]),
        "n": np.array([-3, 2**60]),
        "name": np.array(["007", 'é, "b"\r\nc']),
    }
    assert write_and_read(tmp_path / "out.csv", columns) == [
        ["x", "n", "name"],
        ["0.1", "-3", "007"],
        ["-2.5", str(2**60), 'é, "b"\r\nc'],
    ]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_finite_float_round_trips_exactly(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr("gpvae_jax.data.writers._BLOCK_CELLS", 100)
    column = np.frombuffer(np.random.default_rng(0).bytes(16_000), dtype)
    column = column[np.isfinite(column)]
    rows = write_and_read(tmp_path / "out.csv", {"x": column})[1:]
    np.testing.assert_array_equal(np.array([float(x) for (x,) in rows], dtype), column)


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", "\rx", "  =A1"])
def test_a_formula_stays_text_in_cells_and_names(tmp_path, text):
    assert write_and_read(tmp_path / "out.csv", {text: np.array([text])}) == [["'" + text]] * 2


@pytest.mark.parametrize("text", ["", "-", "a=b", "-2.5", "-1e-3", "-1,5", "+7", "2024-01-02"])
def test_other_text_is_unchanged(text):
    assert escape_formula(text) == text


@pytest.mark.parametrize("columns", [{"a": np.ones(2), "b": np.ones(3)}, {"a": np.ones((2, 2))}])
def test_columns_of_other_shapes_are_rejected(tmp_path, columns):
    with pytest.raises(ValueError, match="1-D and of one length"):
        write_csv(tmp_path / "out.csv", columns)
