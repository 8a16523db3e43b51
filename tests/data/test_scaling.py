"""The conversion of stored arrays to the model's scale, and its inverse."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, strategies
from scipy import stats

from gpvae_jax.data.readers import read
from gpvae_jax.data.source import gather
from gpvae_jax.errors import InputError
from tests.synthetic_data import blobs, factor_table, prepare_data

IMAGES = blobs(40)
COLOUR = np.stack([IMAGES, 255 - IMAGES, IMAGES // 2], axis=-1)


def to_model_scale(description, data, seed=0):
    compact = gather(description.conform(read(data)).splits["all"])
    keys = jax.random.split(jax.random.key(seed), len(compact))
    return np.asarray(description.scaling.prepare(jnp.asarray(compact), keys))


@given(
    strategies.sampled_from([(), (1,), (7,), (3, 3), (20, 2), (9, 13), (3, 8, 9), (5, 6, 4)]),
    strategies.sampled_from([bool, np.uint8, np.int16, np.int64, np.float16, np.float32, float]),
    strategies.integers(3, 12),
    strategies.sampled_from([1, 200, 3000]),
)
def test_any_shape_and_dtype_round_trips(shape, dtype, count, maximum):
    data = (np.random.default_rng(count).random((count, *shape)) * maximum).astype(dtype)
    data[0], data[1] = 0, np.array(maximum).astype(dtype)
    splits = dict.fromkeys(["x_train", "x_valid", "x_test"], data)
    description = prepare_data(splits, likelihood="gaussian")[1].description
    layout, scaling = description.layout, description.scaling
    restored = layout.to_stored_shape(scaling.to_stored_units(to_model_scale(description, data)))
    # A pixel within 0.001 of one of the 256 levels is rounded to it.
    np.testing.assert_allclose(restored, data, atol=(2e-6 + 1e-3 / 255) * maximum, rtol=1e-6)


@pytest.mark.parametrize(
    "form",
    [COLOUR.astype(int), COLOUR.astype(float), COLOUR / 255, COLOUR.transpose(0, 3, 1, 2)],
    ids=["int", "float", "unit", "channels first"],
)
def test_images_have_the_same_values_in_any_storage_format(form):
    clean, other = (prepare_data(data)[1].description for data in (COLOUR, form))
    assert other.layout.shape == (13, 15, 3)
    assert other.scaling.log_jacobian((13, 15, 3)) == pytest.approx(
        clean.scaling.log_jacobian((13, 15, 3))
    )
    for description, data in [(clean, form), (other, form), (other, COLOUR)]:
        np.testing.assert_allclose(
            to_model_scale(description, data), to_model_scale(clean, COLOUR), atol=1e-5
        )


def test_bytes_stay_bytes_in_compact_form():
    assert prepare_data(IMAGES.astype(float))[1].splits["train"].dtype == np.uint8


def test_densities_are_in_the_users_units_from_training_statistics_alone():
    train = factor_table(50) + 1e9
    data = {"x_train": train, "x_valid": train * 2, "x_test": train * 3}
    description = prepare_data(data, likelihood="gaussian")[1].description
    actual = stats.norm.logpdf(to_model_scale(description, train)).sum(axis=1)
    actual += description.scaling.log_jacobian((12,)).sum()
    expected = stats.norm.logpdf(train, train.mean(axis=0), train.std(axis=0)).sum(axis=1)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("levels", [(False, True), (0, 255), (0.0, 1.0), (-1, 1), (30, 200)])
def test_two_valued_images_are_bernoulli(levels):
    bits = IMAGES > 100
    data = np.where(bits, levels[1], levels[0])
    settings, dataset = prepare_data(data)
    assert settings.likelihood == "bernoulli"
    np.testing.assert_array_equal(to_model_scale(dataset.description, data)[..., 0], bits)


def test_grey_images_are_binarized_differently_for_each_key():
    description = prepare_data(IMAGES, likelihood="bernoulli")[1].description
    draws = np.array([to_model_scale(description, IMAGES, seed)[..., 0] for seed in range(30)])
    assert set(np.unique(draws)) == {0, 1}
    assert np.abs(draws.mean(axis=0) - IMAGES / 255).mean() < 0.04
    assert not draws[:, IMAGES == 0].any()


def test_sequences_get_a_scale_for_each_feature():
    for features in (3, 12):
        data = factor_table(600, features).reshape(30, 20, features)
        settings, dataset = prepare_data(data)
        assert (settings.layout, settings.network) == ("sequence", "mlp")
        np.testing.assert_allclose(
            to_model_scale(dataset.description, data).std(axis=(0, 1)), 1, atol=0.1
        )


@pytest.mark.parametrize("likelihood", ["bernoulli", "logistic", "poisson", "negative-binomial"])
def test_values_outside_a_likelihoods_support_are_rejected(likelihood):
    with pytest.raises(InputError, match="but the likelihood needs"):
        prepare_data(factor_table(20), likelihood=likelihood)


def test_other_shapes_and_extreme_values_are_rejected():
    description = prepare_data(factor_table(20), likelihood="gaussian")[1].description
    with pytest.raises(InputError, match=r"shape \(5,\), but the model takes \(12,\)"):
        to_model_scale(description, np.ones((4, 5)))
    with pytest.raises(InputError, match="1e\\+30"):
        to_model_scale(description, np.full((4, 12), 1e30))


@pytest.mark.parametrize("unit", [1, 255])
def test_a_few_pixels_out_of_range_do_not_change_the_scale_of_the_rest(unit):
    description, other = prepare_data(IMAGES)[1].description, IMAGES / 255 * unit
    other[0, 0, :2] = 1.01 * unit, -0.01 * unit
    np.testing.assert_allclose(
        to_model_scale(description, other)[1:], to_model_scale(description, IMAGES)[1:], atol=1e-5
    )
    with pytest.raises(InputError, match="pixels from 0 to 1 or from 0 to 255"):
        to_model_scale(description, IMAGES / 127.5 - 1)


BITS = (IMAGES > 100).astype(np.uint8)
TRAINING_FORMS = {
    "bytes": IMAGES,
    "unit": IMAGES / 255,
    "bits": BITS,
    "black and white": 255 * BITS,
    "labels": IMAGES // 64,
}


@pytest.mark.parametrize("name", TRAINING_FORMS)
@pytest.mark.parametrize("outlier", [0.5, 2, 100.5, 300, -1])
def test_one_pixel_changes_neither_another_example_nor_the_inferred_meaning(name, outlier):
    clean = TRAINING_FORMS[name]
    changed = clean.astype(float)
    changed[0, 0, 0] = outlier
    (settings, dataset), (other_settings, other) = (
        prepare_data({"x_train": clean, "x_test": test}) for test in (clean, changed)
    )
    assert (settings, dataset.description.scaling) == (other_settings, other.description.scaling)
    actual, expected = (
        to_model_scale(dataset.description, each).ravel() for each in (changed, clean)
    )
    np.testing.assert_array_equal(actual[1:], expected[1:])


def test_binary_images_are_accepted_on_both_scales_in_one_file():
    for training in (BITS, 255 * BITS):
        mixed = np.concatenate([BITS, 255 * BITS])
        actual = to_model_scale(prepare_data(training)[1].description, mixed)[..., 0]
        np.testing.assert_array_equal(actual, [*BITS, *BITS])


def test_a_dim_image_among_float_bytes_stays_dim():
    data = np.concatenate([BITS[:5], IMAGES]).astype(np.float32)
    description = prepare_data(data)[1].description
    restored = description.scaling.to_stored_units(to_model_scale(description, data))[..., 0]
    np.testing.assert_allclose(restored, data, atol=1e-3)


@pytest.mark.parametrize(
    ("pixel_range", "data"),
    [((-1, 1), IMAGES / 127.5 - 1), (255, IMAGES + 1e-9), (4080, 16 * IMAGES.astype(np.uint16))],
)
def test_a_declared_pixel_range_gives_the_scores_of_the_same_bytes(pixel_range, data):
    clean, declared = (
        prepare_data(dict.fromkeys(["x_train", "x_valid", "x_test"], each), **options)[
            1
        ].description
        for each, options in [(IMAGES, {}), (data, {"pixel_range": pixel_range})]
    )
    assert declared.scaling.log_jacobian((9,)) == pytest.approx(clean.scaling.log_jacobian((9,)))
    np.testing.assert_allclose(
        to_model_scale(declared, data), to_model_scale(clean, IMAGES), atol=1e-5
    )
    restored = declared.scaling.to_stored_units(to_model_scale(declared, data))[..., 0]
    np.testing.assert_allclose(restored, data, atol=1e-3)


@pytest.mark.parametrize("data", [np.full((20, 4, 4), 255), {"x_train": BITS[[0] * 9]}])
@pytest.mark.parametrize("split_by", ["content", "row"])
def test_identical_training_examples_are_rejected(data, split_by):
    with pytest.raises(InputError, match="identical"):
        prepare_data(data, split_by=split_by)


@pytest.mark.parametrize(
    ("training", "data"), [(IMAGES, 257.0 * IMAGES), (IMAGES / 255, -1.0 + BITS)]
)
def test_pixels_on_a_third_scale_are_rejected(training, data):
    with pytest.raises(InputError, match="pixels from 0 to 1 or from 0 to 255"):
        to_model_scale(prepare_data(training)[1].description, data)
