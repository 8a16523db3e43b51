from statistics import NormalDist

import chex
import jax
import numpy as np
import pytest
from scipy import integrate

from gpvae_jax import losses
from gpvae_jax.losses import GPWeights
from tests.synthetic_data import within_errors

D, P = 3, 4
parametrize_form = pytest.mark.parametrize("form", ["diagonal", "low-rank", "full"])


init_weights = jax.jit(
    GPWeights.init, static_argnums=(1, 2, 3), static_argnames=("rank", "variance")
)
gp_moments, averaged_kl = jax.jit(losses.gp_moments), jax.jit(losses.averaged_kl)


def make_case(form, seed=0):
    random = np.random.default_rng(seed)
    weights = jax.device_get(init_weights(jax.random.key(0), D, P, form, rank=2, variance=0.1))
    weights = jax.tree.map(lambda leaf: leaf + 0.4 * random.normal(size=leaf.shape), weights)
    outputs = random.normal(size=D), random.uniform(0.2, 1, D), *random.normal(size=(2, P))
    return weights, [np.float32(output) for output in outputs]


def iterate_covariances(rows):
    """Each row's covariance as a float64 matrix, from the definitions in the docstrings."""
    log_scale, *rest = (np.asarray(leaf, np.float64) for leaf in rows.covariance)
    for j, scale in enumerate(map(np.diag, np.exp(log_scale))):
        if hasattr(rows.covariance, "lower"):
            unit_lower = np.eye(P) + np.tril(rest[0][j], -1)
            yield unit_lower @ scale @ scale @ unit_lower.T
        else:
            yield scale @ (np.eye(P) + (rest[0][j] @ rest[0][j].T if rest else 0)) @ scale


@parametrize_form
def test_moments_and_averaged_kl_match_sampled_weights(form):
    weights, (b, c, mean_features, scale_features) = make_case(form)
    random, count = np.random.default_rng(1), 200_000
    w, u = (
        np.stack(
            [
                random.multivariate_normal(*row, count)
                for row in zip(rows.mean, iterate_covariances(rows), strict=True)
            ],
            1,
        )
        for rows in weights
    )
    mean = np.asarray(b) + w @ np.asarray(mean_features)
    std = np.asarray(c) + u @ np.asarray(scale_features)
    z = mean + std * random.normal(size=(count, D))
    moments = gp_moments(weights, b, c, mean_features, scale_features)
    assert within_errors(z, moments.marginal.mean)
    assert within_errors((z - z.mean(axis=0)) ** 2, moments.marginal.variance)
    assert within_errors((mean - mean.mean(axis=0)) ** 2, moments.mean_variance)
    assert within_errors(0.5 * (std**2 + mean**2 - 1 - np.log(std**2)), averaged_kl(moments))
    keys = jax.random.split(jax.random.key(0), count)
    sampled = jax.jit(jax.vmap(losses.averaged_kl, (None, 0)))(moments, keys)
    assert within_errors(sampled, averaged_kl(moments))


@parametrize_form
def test_weight_kl_matches_the_dense_formula(form):
    weights, _ = make_case(form)
    expected = sum(
        0.5 * (np.trace(matrix) + mean @ mean - P - np.linalg.slogdet(matrix)[1])
        for rows in weights
        for mean, matrix in zip(
            np.asarray(rows.mean, np.float64), iterate_covariances(rows), strict=True
        )
    )
    np.testing.assert_allclose(jax.jit(losses.weight_kl)(weights), expected, rtol=1e-5)


@parametrize_form
def test_weights_at_zero_give_the_plain_vae(form):
    _, (b, c, *features) = make_case(form)
    weights = jax.device_get(init_weights(jax.random.key(0), D, P, form))
    weights = jax.tree.map(lambda leaf: np.where(leaf < -5, -np.inf, leaf), weights)
    moments = gp_moments(weights, b, c, *features)
    np.testing.assert_array_equal([moments.marginal.mean, moments.marginal.variance], [b, c**2])
    np.testing.assert_allclose(averaged_kl(moments), losses.gaussian_kl(b, c**2), rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_averaged_kl_exceeds_the_marginal_kl_by_the_jensen_gap(seed):
    weights, outputs = make_case("diagonal", seed)
    moments = gp_moments(weights, *outputs)
    marginal = moments.marginal
    excess = averaged_kl(moments) - losses.gaussian_kl(marginal.mean, marginal.variance)
    for j in range(D):
        scale = NormalDist(float(moments.scale[j]), float(moments.scale_variance[j]) ** 0.5)
        log_square = sum(
            integrate.quad(lambda s: np.log(s**2) * scale.pdf(s), *side)[0]  # noqa: B023
            for side in [(-np.inf, 0), (0, np.inf)]
        )
        assert (
            0
            < excess[j]
            == pytest.approx(0.5 * (np.log(marginal.variance[j]) - log_square), abs=1e-4)
        )


@parametrize_form
def test_a_batch_equals_vmap_and_both_modes_of_autodiff_agree(form):
    weights, outputs = make_case(form)
    batch = [np.stack([output, 2 * output]) for output in outputs]

    def objective(weights, *outputs):
        kl = losses.averaged_kl(losses.gp_moments(weights, *outputs))
        return kl.sum(axis=-1) + losses.weight_kl(weights)

    mapped = jax.jit(jax.vmap(objective, (None, 0, 0, 0, 0)))(weights, *batch)
    np.testing.assert_allclose(jax.jit(objective)(weights, *batch), mapped, rtol=1e-5)
    forward, reverse = (
        jax.jit(mode(objective))(weights, *outputs) for mode in (jax.jacfwd, jax.grad)
    )
    chex.assert_trees_all_close(forward, reverse, rtol=1e-3, atol=1e-5)
