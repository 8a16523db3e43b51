"""`Description.prepare_array` and `Description.restore_units`, eagerly and under `jax.export`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpvae_jax.data.dataset import Description
from gpvae_jax.data.layout import Layout
from gpvae_jax.data.readers import read
from gpvae_jax.data.scaling import Scaling, make_scoring_keys
from gpvae_jax.data.source import gather
from gpvae_jax.data.value_summary import summarize_values
from gpvae_jax.errors import InputError
from tests.synthetic_data import blobs, factor_table

IMAGES = blobs(20)
TABLE = factor_table(60).astype(np.float32)
UNIFORM = np.random.default_rng(0).random((20, 9, 9), np.float32)
# The training data, the likelihood's support and the declared pixel range.
INVERTIBLE_CASES = {
    "scalars": (TABLE[:, 0], "real", None),
    "table": (TABLE, "real", None),
    "table of bytes": (IMAGES[:, 6], "real", None),
    "sequences": (TABLE.reshape(20, 3, 12), "real", None),
    "counts": (IMAGES[:, 6].astype(np.int32) * 3, "counts", None),
    "bytes": (IMAGES, "8-bit", None),
    "unit interval": (IMAGES / 255, "real", None),
    "channels first": (np.stack([IMAGES, 255 - IMAGES, IMAGES // 2], axis=1), "real", None),
    "declared range": (IMAGES / 127.5 - 1, "real", (-1, 1)),
    "booleans": (IMAGES > 100, "binary", None),
    "two values": (np.where(IMAGES > 100, 200, 30), "binary", None),
}
CASES = INVERTIBLE_CASES | {
    "binarized bytes": (IMAGES, "binary", None),
    "binarized unit interval": (IMAGES / 255, "binary", None),
    "binarized floats": (UNIFORM, "binary", None),
    "binarized floats to 255": (255 * UNIFORM, "binary", (0, 255)),
    "binarized table": (UNIFORM[:, 0], "binary", None),
}


def describe_data(data, support, pixel_range=None):
    summary = summarize_values(data)
    layout = Layout.infer(read(data), data, summary, None)
    scaling = Scaling.fit(layout.arrange(data, "data"), layout, summary, support, pixel_range)
    return Description(fingerprint="", sizes={}, layout=layout, scaling=scaling)


def export_with_symbolic_batch(function, x):
    shape = (*jax.export.symbolic_shape("batch"), *x.shape[1:])
    return jax.export.export(jax.jit(function))(jax.ShapeDtypeStruct(shape, x.dtype)).call


@pytest.mark.parametrize("name", CASES)
def test_prepare_array_equals_conform_and_prepare(name):
    data, description = CASES[name][0], describe_data(*CASES[name])
    compact = jnp.asarray(gather(description.conform(read(data)).splits["all"]))
    expected = description.scaling.prepare(compact, make_scoring_keys(compact)[0])
    actual = jax.jit(description.prepare_array)(jnp.asarray(data))
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("name", ["table", "channels first", "binarized bytes"])
def test_prepare_array_exports_with_a_symbolic_batch_size(name):
    x, description = jnp.asarray(CASES[name][0]), describe_data(*CASES[name])
    exported = export_with_symbolic_batch(description.prepare_array, x)
    expected = description.prepare_array(x)
    for count in (1, 7):
        np.testing.assert_allclose(exported(x[:count]), expected[:count], atol=1e-5)


@pytest.mark.parametrize("name", INVERTIBLE_CASES)
def test_restore_units_inverts_prepare_array_with_a_symbolic_batch_size(name):
    data, description = CASES[name][0], describe_data(*CASES[name])
    x = jax.jit(description.prepare_array)(jnp.asarray(data))
    restored = export_with_symbolic_batch(description.restore_units, x)(x)
    assert restored.shape == data.shape
    np.testing.assert_allclose(restored, data, atol=1e-6 * np.abs(data).max())


def test_restore_units_keeps_float64_precision_for_numpy_input():
    data = 1.7e9 + np.random.default_rng(0).normal(0, 10, (50, 2))
    description = describe_data(data, "real")
    restored = description.restore_units(gather(description.conform(read(data)).splits["all"]))
    np.testing.assert_allclose(restored, data, rtol=0, atol=1e-5, strict=True)


def test_prepare_array_rejects_another_shape():
    with pytest.raises(InputError, match=r"x has examples of shape \(5,\), but .* \(12,\)"):
        describe_data(TABLE, "real").prepare_array(jnp.ones((4, 5)))
