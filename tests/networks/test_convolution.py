import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from gpvae_jax import networks, training
from gpvae_jax.networks import trunks
from gpvae_jax.networks.activations import rectify
from gpvae_jax.networks.conv import convolve, convolve_transposed, halve_size, primitive

SHAPES = [(1, 1, 1, 8), (2, 5, 3, 2), (7, 4, 1, 8), (6, 9, 5, 3), (8, 8, 2, 16), (4, 6, 3, 16)]


def convolve_reference(images, kernel):
    padded = jnp.pad(images, ((0, 0), (1, 2), (1, 2), (0, 0)))
    names = ("NHWC", "HWIO", "NHWC")
    full = lax.conv_general_dilated(padded, kernel, (2, 2), "VALID", dimension_numbers=names)
    return full[:, : (images.shape[1] + 1) // 2, : (images.shape[2] + 1) // 2]


def transpose_reference(features, kernel, size):
    images = jnp.zeros((len(features), *size, kernel.shape[2]))
    return jax.vjp(lambda x: convolve_reference(x, kernel), images)[1](features)[0]


def compute_derivatives(layer, x, kernel):
    """The value, both gradients, a second derivative by each mode, and vmapped calls."""

    def loss(x, kernel):
        return jnp.sin(layer(x, kernel)).sum()

    gradient = jax.grad(loss, (0, 1))
    forward = jax.jvp(gradient, (x, kernel), (x, kernel))
    reverse = jax.grad(lambda kernel: jnp.sum(gradient(x, kernel)[0] ** 2))(kernel)
    per_example = jax.vmap(lambda row: jax.grad(loss, 1)(row[None], kernel))(x)
    per_kernel = jax.vmap(gradient, (None, 0))(x, jnp.stack([kernel, kernel**2]))
    return jax.tree.leaves([layer(x, kernel), forward, reverse, per_example, per_kernel])


@pytest.mark.parametrize(("height", "width", "channels", "features"), SHAPES)
def test_both_layers_match_lax_to_second_order(height, width, channels, features):
    random, size = np.random.default_rng(0), (height, width)
    images = random.normal(size=(2, *size, channels))
    kernel = 0.2 * random.normal(size=(4, 4, channels, features))
    small = random.normal(size=(2, (height + 1) // 2, (width + 1) // 2, features))

    images, kernel, small = map(jnp.asarray, (images, kernel, small))

    def run_layers(forward, backward):
        def run():
            upsampled = compute_derivatives(
                lambda y, kernel: backward(y, kernel, size), small, kernel
            )
            return compute_derivatives(forward, images, kernel) + upsampled

        return jax.jit(run, compiler_options={"xla_backend_optimization_level": 0})()

    results, references = (
        run_layers(convolve, convolve_transposed),
        run_layers(convolve_reference, transpose_reference),
    )
    for actual, expected in zip(results, references, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


def make_operands(channels):
    random = np.random.default_rng(0)
    shapes = (2, 7, 6, channels), (4, 4, channels, 8)
    return [jnp.asarray(random.normal(size=shape)) for shape in shapes]


def make_gradient(layer):
    return jax.grad(lambda *args: jnp.sum(layer(*args) ** 2), (0, 1))


@pytest.mark.parametrize("channels", [3, 5])
def test_the_native_lowering_matches_the_cpu_lowering(channels):
    images, kernel = make_operands(channels)
    arrays = [images, kernel, convolve(images, kernel)]
    for output, like in enumerate(arrays):
        args = (*arrays[:output], *arrays[output + 1 :], output, like.shape)
        actual, expected = (
            jax.jit(compute, static_argnums=(2, 3))(*args)
            for compute in (primitive._compute_natively, primitive._compute_on_cpu)
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("size", [(32, 32), (31, 33)])
def test_a_batch_too_large_for_the_cache_matches_lax_under_our_compiler_options(size):
    random = np.random.default_rng(0)
    small = random.normal(size=(40, *map(halve_size, size), 8))
    operands = jnp.asarray(small), jnp.asarray(0.1 * random.normal(size=(4, 4, 8, 8)))

    def differentiate(layer):
        sized_layer = functools.partial(layer, size=size)
        run = jax.jit(make_gradient(sized_layer), compiler_options=training.compiler_options())
        return run(*operands)

    expected = differentiate(transpose_reference)
    chex.assert_trees_all_close(differentiate(convolve_transposed), expected, rtol=1e-3, atol=0.05)


@pytest.mark.parametrize("leak", [0.0, 0.01])
def test_rectify_matches_leaky_relu_to_second_order(leak):
    def differentiate(activation):
        def cubed(x):
            return activation(x, leak) ** 3 + activation(x, leak)

        orders = cubed, jax.grad(cubed), jax.hessian(cubed)
        return jax.jit(jax.vmap(lambda x: [function(x) for function in orders]))(
            jnp.linspace(-3, 3, 8)
        )

    chex.assert_trees_all_close(differentiate(rectify), differentiate(jax.nn.leaky_relu), rtol=1e-5)


@pytest.mark.parametrize("channels", [1, 3, 5])
def test_bfloat16_is_accurate_to_two_digits_and_returns_float32(channels):
    images, kernel = make_operands(channels)
    with jax.default_matmul_precision(primitive.BFLOAT16):
        actual = jax.jit(convolve)(images, kernel)
    assert actual.dtype == jnp.float32
    assert (
        1e-4
        < np.abs(actual - convolve_reference(images, kernel)).max() / np.abs(actual).max()
        < 1e-2
    )


def test_convolve_differentiates_under_shard_map():
    mesh, replicated, rows = jax.sharding.Mesh(jax.devices()[:1], "batch"), jax.P(), jax.P("batch")
    specs = {"in_specs": (rows, replicated), "out_specs": (rows, replicated)}
    actual = jax.jit(jax.shard_map(make_gradient(convolve), mesh=mesh, **specs))(*make_operands(3))
    chex.assert_trees_all_close(
        actual, jax.jit(make_gradient(convolve_reference))(*make_operands(3)), rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("shape", [(28, 28, 1), (21, 27, 3), (1, 2, 5), (64, 64, 3)])
def test_the_decoder_gives_any_shape(shape):
    decoder = networks.ConvDecoder(shape)
    output, _ = jax.eval_shape(decoder.init_with_output, jax.random.key(0), jnp.zeros((2, 5)))
    assert output.shape == (2, *shape)


def test_slicing_does_not_change_the_trunk_output(monkeypatch):
    trunk, images = networks.ConvTrunk((4,), 3), make_operands(3)[0].reshape(7, 3, 4, 3)
    variables = jax.jit(trunk.init)(jax.random.key(0), images)

    def run_trunk():
        run = jax.jit(lambda *args: (trunk.apply(*args), make_gradient(trunk.apply)(*args)))
        return run(variables, images), "scan" in str(run.trace(variables, images).jaxpr)

    whole, is_loop = run_trunk()
    monkeypatch.setattr(trunks, "get_image_slice_size", lambda _: 3)
    sliced, is_loop_now = run_trunk()
    assert is_loop_now and not is_loop
    chex.assert_trees_all_close(sliced, whole, atol=1e-5)
    capture = functools.partial(trunk.apply, capture_intermediates=True)
    assert "Downsample_0" in jax.eval_shape(capture, variables, images)[1]["intermediates"]


def test_the_trunk_has_the_papers_sizes():
    variables = jax.eval_shape(
        networks.ConvTrunk().init, jax.random.key(0), jnp.zeros((1, 28, 28, 1))
    )
    kernels = [layer["kernel"].shape for layer in variables["params"].values()]
    assert sorted(kernels) == [(4, 4, 1, 32), (4, 4, 32, 32), (4, 4, 32, 64), (4 * 4 * 64, 256)]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="The options are for the CPU.")
def test_this_jax_accepts_our_compiler_options_and_they_keep_the_barriers():
    def count_barriers(options):
        lowered = jax.jit(rectify, compiler_options=options).lower(jnp.ones(3))
        return lowered.compile().as_text().count("opt-barrier")

    assert len(training.compiler_options()) == 3
    assert count_barriers(training.compiler_options()) > count_barriers({})
