import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies

from gpvae_jax.data import readers
from gpvae_jax.data.columns.column import stack_columns
from gpvae_jax.data.columns.inference import infer_column
from gpvae_jax.data.hashing import digest_source
from gpvae_jax.data.source import ReadOptions, gather
from gpvae_jax.errors import InputError
from tests.synthetic_data import prepare_data

RANDOM = np.random.default_rng(0)
ROWS = 600
NORMAL, UNIFORM = RANDOM.normal(size=ROWS), RANDOM.random(ROWS)
CATEGORIES = ReadOptions(categories=True)


def read_text(tmp_path, text, options=CATEGORIES):
    (tmp_path / "table.csv").write_text(text)
    return readers.read(tmp_path / "table.csv", options)


@pytest.mark.parametrize(
    ("values", "expected_type", "expected_levels"),
    [
        (NORMAL, "real", ()),
        (np.exp(NORMAL), "positive", ()),
        (np.rint(20 * NORMAL), "integer", ()),
        (np.rint(np.exp(5 + 2 * NORMAL)) + 1, "count", ()),
        (1.0 * (UNIFORM < 0.02), "binary", (0, 1)),
        (np.floor(3 * UNIFORM) / 2, "ordinal", (0, 0.5, 1)),
        (np.full(ROWS, 1e-6), "constant", (1e-6,)),
        (np.where(UNIFORM < 0.7, 0, np.exp(NORMAL)), "positive", (0,)),
        (np.where(UNIFORM < 0.01, -999, np.exp(NORMAL)), "positive", (-999,)),
        (np.where(UNIFORM < 0.2, 2.5, NORMAL), "real", (2.5,)),
        (np.where(UNIFORM < 0.5, np.nan, np.rint(50 + 9 * NORMAL)), "count", ()),
    ],
)
def test_types_and_point_masses_are_inferred(values, expected_type, expected_levels):
    column = infer_column("x", values)
    assert (column.type, column.levels) == (expected_type, expected_levels)


@pytest.mark.parametrize("outlier", [-999_999, 1e30])
def test_one_extreme_cell_does_not_change_the_scale(outlier):
    clean, corrupt = (infer_column("x", np.r_[each, NORMAL]) for each in (0, outlier))
    assert corrupt.scale * corrupt.spread == pytest.approx(clean.scale * clean.spread, rel=0.02)


def test_only_a_skewed_column_is_transformed_logarithmically():
    def correlate(values, reference):
        return np.corrcoef(np.arcsinh(infer_column("x", values).to_model_scale(values)), reference)

    assert correlate(np.exp(5 + 2 * NORMAL), NORMAL)[0, 1] > 0.99
    assert correlate(UNIFORM, UNIFORM)[0, 1] > 0.999


@given(
    strategies.lists(strategies.floats(-1e12, 1e12), min_size=1, max_size=9),
    strategies.integers(1, 5),
)
def test_levels_survive_the_float32_scale_exactly(distinct, repeats):
    values = np.round(distinct, 1).repeat(repeats)
    column = infer_column("x", values)
    x = column.to_model_scale(np.array(column.levels)).astype(np.float32)
    restored = column.restore_values(x.astype(float) * column.scale + column.shift, False)
    assert np.isfinite([column.centre, np.log(column.spread), np.log(column.scale)]).all()
    assert len(set(x)) < len(x) or restored.tolist() == list(column.levels)


def test_names_and_cells_decide_the_role_of_each_column(tmp_path):
    numbers = np.arange(ROWS)
    table = {
        "customerid": 7 * numbers,
        "paid": 3 * numbers,
        "label": numbers % 20,
        "zip": [f"{2134 + number % 30:05}" for number in numbers],
        "hour": [f"{number % 24:02}" for number in numbers],
        "children": np.array(["0", "1", "2", "3+"])[numbers % 4],
        "is_new": UNIFORM < 0.3,
        "name": [f"person {number}" for number in numbers],
        "comment": np.array(["fine", "call again"])[numbers % 2],
        "day": [f"2024-01-{1 + number % 9:02}" for number in numbers],
    }
    pd.DataFrame(table).to_csv(tmp_path / "table.csv", index=False)
    columns = prepare_data(tmp_path / "table.csv")[1].description.columns
    assert {name: column.type for name, column in columns.items()} == {
        **dict.fromkeys(["paid", "hour"], "count"),
        **dict.fromkeys(["label", "zip", "children"], "category"),
        "is_new": "binary",
    }
    assert (columns["zip"].labels[0], columns["is_new"].labels) == ("02134", ("False", "True"))


def test_every_spelling_of_a_missing_value_is_nan_but_none_is_a_category(tmp_path):
    rows = ["1.5,none", ",NA", "NA,", "?,none", "2.5,?", "null,gas", "3.5, gas"]
    source = read_text(tmp_path, "\n".join(["size,heating", *rows]))
    is_missing = np.isnan(source.splits["all"]).T.tolist()
    assert is_missing == [[0, 1, 1, 1, 0, 1, 0], [0, 1, 1, 0, 1, 0, 0]]
    assert [source.labels[1][each] for each in source.splits["all"][[0, 5, 6], 1]] == [
        "none",
        "gas",
        "gas",
    ]


def test_a_row_has_one_hash_in_any_file_and_in_a_dataframe(tmp_path):
    frame = pd.DataFrame({"size": [1.5, None, 2.5, 1e9 + 1] * 2, "kind": [*"ab", None, "=c"] * 2})
    hashes = digest_source(readers.read(frame, CATEGORIES)).hashes
    assert len(set(hashes)) == 4
    for text, rows in {"1000000001,'=c\n1.5,a\n": [3, 0], ",b\n2.5,\n": [1, 2]}.items():
        options = ReadOptions(is_category={"kind": True})
        source = read_text(tmp_path, f"size,kind\n{text}", options)
        assert digest_source(source).hashes.tolist() == hashes[rows].tolist()


def test_a_table_of_categories_without_a_header_loses_no_row(tmp_path):
    assert len(read_text(tmp_path, "red,big\nblue,small\n" * 3).splits["all"]) == 6
    assert read_text(tmp_path, "colour,size\n" + "red,big\nblue,small\n" * 3).columns[0] == "colour"


def test_types_come_from_the_training_split_and_later_files_conform():
    train = pd.DataFrame({"kind": [*"ab"] * 20, "count": np.arange(40) * 2})
    test = pd.DataFrame({"count": [0.5, 2], "kind": ["c", None]})
    _, dataset = prepare_data({"train": train, "test": test})
    assert [each.type for each in dataset.description.columns.values()] == ["binary", "count"]
    np.testing.assert_array_equal(gather(dataset.splits["test"])[:, 0], [-1, np.nan])


def test_a_categorical_dtype_and_an_array_of_objects_are_read_as_categories():
    frame = pd.DataFrame({"store": pd.Categorical([3, 9, None] * 2), "kind": [*"aab", *"ba", None]})
    assert readers.read(frame, CATEGORIES).labels.keys() == {0, 1}
    values = readers.read(frame.convert_dtypes().to_numpy(), CATEGORIES).splits["all"]
    assert (np.isnan(values) == frame.isna()).all(axis=None)


def test_a_format_1_run_finds_its_columns_beside_padded_hours(tmp_path):
    options = ReadOptions(columns=("x0",), match_by_index=True)
    assert read_text(tmp_path, "09,1.5\n13,2.5\n", options).splits["all"].tolist() == [[1.5], [2.5]]


def test_a_known_category_is_never_a_missing_value(tmp_path):
    frame = pd.DataFrame(
        {"region": ["NA", "EU"] * 20, "rate": np.float32([0.1, 0.7] * 20), "x": NORMAL[:40]}
    )
    description = prepare_data(frame)[1].description
    source = read_text(
        tmp_path, frame.to_csv(index=False), description.complete_options(ReadOptions())
    )
    assert not np.isnan(source.splits["all"]).any()
    assert description.conform(source).notes == ()


def test_a_sentinel_can_be_left_without_a_mass():
    column = infer_column("x", np.r_[-999, -999, np.zeros(50), np.exp(NORMAL)])
    assert np.isinf(stack_columns([column], with_sentinels=False).level_logit).tolist() == [1, 0]


def test_declared_types_override_and_include_columns():
    frame = pd.DataFrame({"user_id": np.arange(ROWS) % 7, "x": np.rint(9 * UNIFORM), "y": NORMAL})
    columns = prepare_data(frame, types={"user_id": "category", "x": "real+3"})[
        1
    ].description.columns
    assert [(each.type, len(each.levels)) for each in columns.values()] == [
        ("category", 7),
        ("real", 1),
        ("real", 0),
    ]


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({"x": "count"}, "as count, but it has the value -"),
        ({"x": "binary"}, "over the limit of 2"),
        ({"x": "real+77"}, "no value 77"),
        ({"kind": "ordinal"}, "'a' is not a finite number"),
        ({"X": "real"}, "the nearest is 'x'"),
    ],
)
def test_a_wrong_declaration_is_refused(types, message):
    with pytest.raises(InputError, match=message):
        prepare_data(pd.DataFrame({"x": NORMAL, "kind": [*"ab"] * (ROWS // 2)}), types=types)


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (RANDOM.poisson(0.5, (50, 120)), {}, "multinomial"),
        (RANDOM.poisson(0.5, (50, 12)), {}, "mixed"),
        (RANDOM.normal(size=(50, 3)), {"network": "linear"}, "gaussian"),
        (RANDOM.normal(size=(50, 3)), {"variance": 1.0}, "gaussian"),
        (RANDOM.normal(size=(50, 3)), {"method": "my.module:Method"}, "gaussian"),
        (
            pd.DataFrame({"x": NORMAL, "kind": [*"ab"] * (ROWS // 2)}),
            {"network": "linear"},
            "mixed",
        ),
    ],
)
def test_the_default_likelihood_suits_the_table(data, options, expected):
    assert prepare_data(data, **options)[0].likelihood == expected
