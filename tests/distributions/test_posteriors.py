import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpvae_jax.distributions import (
    AutoregressiveFlow,
    FullRankGaussian,
    Gaussian,
    HouseholderFlow,
    MaskedLayer,
    Mixture,
)
from tests.synthetic_data import within_errors

BASE = Gaussian(jnp.array([0.3, -0.5]), jnp.array([0.2, 1.1]))


def make_flow(d, depth=2):
    random = np.random.default_rng(d)
    layer = jax.eval_shape(lambda: MaskedLayer.init(jax.random.key(0), d, context=3, hidden=8))
    layers = jax.tree.map(
        lambda leaf: jnp.asarray(0.4 * random.normal(size=leaf.shape)), (layer,) * depth
    )
    return AutoregressiveFlow(Gaussian.standard(d), jnp.array([0.5, -1.0, 0.2]), layers)


POSTERIORS = {
    "gaussian": BASE,
    "full-rank": FullRankGaussian(BASE.mean, jnp.array([[0.8, 0.0], [-0.6, 0.5]])),
    "householder": HouseholderFlow(BASE, jnp.array([[1.0, 0.4], [0.3, -2.0], [0.5, 0.5]])),
    "autoregressive": make_flow(2),
    "mixture": Mixture.of(
        jnp.array([0.2, -0.7]), [BASE, Gaussian(-3 * BASE.mean, jnp.full(2, 0.1))]
    ),
}
parametrize_posterior = pytest.mark.parametrize("q", POSTERIORS.values(), ids=POSTERIORS)


@parametrize_posterior
def test_the_density_integrates_to_one_and_agrees_with_its_samples(q):
    line = np.linspace(-7, 7, 401)
    grid = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)

    @jax.jit
    def evaluate(grid, key):
        keys = jax.random.split(key, 20_000)
        z, log_prob = jax.vmap(q.sample_and_log_prob)(keys)
        return z, log_prob, q.log_prob(jnp.concatenate([z, grid])), jax.vmap(q.weighted_draws)(keys)

    def compute_statistics(z):
        x, y = np.moveaxis(z, -1, 0)
        return np.stack([x, y, x * y, x**2, np.sin(2 * y)], axis=-1)

    z, log_prob, recomputed, draws = jax.device_get(evaluate(grid, jax.random.key(0)))
    np.testing.assert_allclose(log_prob, recomputed[: len(z)], atol=2e-3)
    mass = np.nan_to_num(np.exp(recomputed[len(z) :])) * (line[1] - line[0]) ** 2
    np.testing.assert_allclose(mass.sum(), 1, rtol=2e-3)
    expected = mass @ compute_statistics(grid)
    assert within_errors(compute_statistics(z), expected)
    assert within_errors(np.sum(draws.weight[..., None] * compute_statistics(draws.z), 1), expected)


@parametrize_posterior
def test_free_parameters_round_trip(q):
    restored = jax.jit(lambda q: q.with_free_parameters(q.free_parameters()))(q)
    chex.assert_trees_all_close(restored, q, rtol=1e-5)


@parametrize_posterior
def test_a_distribution_without_batch_axes_accepts_a_batch(q):
    z = np.random.default_rng(0).normal(size=(2, 2, 2))  # Equal sizes expose a wrong axis.
    actual, expected = jax.jit(lambda z: (q.log_prob(z), jax.lax.map(q.log_prob, z[1])))(z)
    assert actual.shape == (2, 2)
    np.testing.assert_allclose(actual[1], expected, rtol=1e-5)


@pytest.mark.parametrize("d", [1, 2, 5])
def test_flow_log_determinant_matches_the_jacobian_and_the_output_depends_on_the_context(d):
    q, z = make_flow(d, depth=3), np.linspace(-1, 1, d)
    transform = jax.jit(AutoregressiveFlow.transform)
    output, log_determinant = transform(q, z)
    jacobian = jax.jit(jax.jacfwd(lambda z: q.transform(z)[0]))(z)
    np.testing.assert_allclose(log_determinant, np.linalg.slogdet(jacobian)[1], atol=1e-5)
    other_output, _ = transform(dataclasses.replace(q, context=-q.context), z)
    assert np.all(np.abs(output - other_output) > 1e-4)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_masked_layer_has_a_dense_triangular_jacobian(reverse):
    q = make_flow(4)
    jacobian = jax.jit(jax.jacfwd(lambda z: q.layers[0].forward(z, q.context, reverse)[0]))(
        jnp.ones(4)
    )
    np.testing.assert_array_equal(jacobian != 0, (np.triu if reverse else np.tril)(np.ones((4, 4))))


def test_reflections_preserve_volume_and_a_zero_normal_is_the_identity():
    jacobian = jax.jit(jax.jacfwd(POSTERIORS["householder"].transform))(jnp.ones(2))
    np.testing.assert_allclose(jacobian @ jacobian.T, np.eye(2), atol=1e-6)
    assert abs(jacobian[0, 1]) > 0.1
    np.testing.assert_allclose(HouseholderFlow(BASE, jnp.zeros((1, 2))).transform(jnp.ones(2)), 1)


def test_mixture_weights_get_the_gradient_of_the_expectation():
    q = POSTERIORS["mixture"]

    def estimate(logits, key):
        draws = dataclasses.replace(q, logits=logits).weighted_draws(key)
        return draws.weight @ draws.z[:, 0]

    keys = jax.random.split(jax.random.key(0), 5000)
    exact = jax.jit(jax.grad(lambda logits: jax.nn.softmax(logits) @ q.components.mean[:, 0]))(
        q.logits
    )
    assert within_errors(jax.jit(jax.vmap(jax.grad(estimate), (None, 0)))(q.logits, keys), exact)
