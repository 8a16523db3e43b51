import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpvae_jax.keys import content_keys, draw, example_keys, split_each


def test_noise_does_not_depend_on_the_batch():
    @jax.jit
    def sample_noise(indices):
        keys = split_each(example_keys(jax.random.key(0), jnp.array(indices)))[1]
        return draw(jax.random.normal, keys, (len(indices), 3))

    np.testing.assert_array_equal(sample_noise([4, 7, 9])[1], sample_noise([7])[0])
    assert not np.allclose(*sample_noise([4, 7]))


def test_raw_and_typed_keys_give_equal_samples():
    old, new = (
        draw(jax.random.normal, key, (2, 3)) for key in (jax.random.PRNGKey(1), jax.random.key(1))
    )
    np.testing.assert_array_equal(old, new)


def test_keys_must_match_the_batch():
    with pytest.raises(ValueError, match=r"key has shape \(3,\); expected .* \(2, 3\)"):
        draw(jax.random.normal, jax.random.split(jax.random.key(0), 3), (2, 3))


def test_content_keys_are_equal_exactly_for_equal_examples():
    bits = (np.arange(2**12)[:, None] >> np.arange(12)) & 1
    derive = jax.jit(lambda batch: jax.random.key_data(content_keys(jax.random.key(0), batch)))
    actual = derive(np.uint8(255 * bits))
    assert len(np.unique(actual, axis=0)) == len(bits)
    reordered = derive(np.float32(-(0.0 - 255 * bits[::-1])))
    np.testing.assert_array_equal(reordered[::-1], actual)
