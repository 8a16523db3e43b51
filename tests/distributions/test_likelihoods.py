import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from gpvae_jax import losses
from gpvae_jax.distributions import likelihoods
from tests.synthetic_data import within_errors

LEVELS = np.arange(256) / 255


def test_gaussian_and_bernoulli_match_scipy():
    x, output = np.array([0.0, 1.0, 1.0, 0.0]), np.array([-2.0, 0.3, -90.0, 90.0])
    expected = stats.norm.logpdf(x, output, 0.5)
    np.testing.assert_allclose(
        jax.jit(losses.gaussian_log_prob)(x, output, 0.25), expected, rtol=1e-6
    )
    expected = special.log_expit((2 * x - 1) * output)
    np.testing.assert_allclose(jax.jit(losses.bernoulli_log_prob)(x, output), expected, rtol=1e-6)


@pytest.mark.parametrize(("location", "log_scale"), [(0.3, -3), (-0.2, -1), (1.1, -7), (0.5, 2)])
def test_logistic_bins_sum_to_one_and_match_scipy(location, log_scale):
    actual = jax.jit(losses.logistic_log_prob)(
        LEVELS, np.full(256, location), np.full(256, float(log_scale))
    )
    edges = np.r_[-np.inf, (np.arange(255) + 0.5) / 255, np.inf]
    expected = np.diff(stats.logistic.cdf(edges, location, np.exp(log_scale)))
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(np.exp(actual), expected, rtol=1e-3, atol=1e-12)
    np.testing.assert_allclose(np.exp(actual).sum(), 1, rtol=1e-5)


@pytest.mark.parametrize("mean", [0.1, 14.0, 3000.0, 1e6])
def test_counts_match_scipy(mean):
    x = np.array([1, 15, 16, *np.round(mean * np.array([0, 0.9, 0.999, 1, 1.2]))])
    log_mean = np.full(len(x), np.log(mean), np.float32)
    mean = np.exp(np.asarray(log_mean, np.float64))
    actual = jax.jit(losses.poisson_log_prob)(x, log_mean)
    np.testing.assert_allclose(actual, stats.poisson.logpmf(x, mean), rtol=1e-3, atol=1e-4)
    for size in (0.5, 20, 1000):
        actual = jax.jit(losses.negative_binomial_log_prob)(
            x, log_mean, np.full(len(x), -np.log(size))
        )
        np.testing.assert_allclose(
            actual, stats.nbinom.logpmf(x, size, size / (size + mean)), rtol=2e-3
        )


@pytest.mark.parametrize(
    ("likelihood", "grid"),
    [
        (likelihoods.gaussian("shared"), np.linspace(-8, 8, 801)),
        (likelihoods.gaussian("per-column"), np.linspace(-8, 8, 801)),
        (likelihoods.gaussian(0.3), np.linspace(-8, 8, 801)),
        (likelihoods.gaussian(np.array([0.3])), np.linspace(-8, 8, 801)),
        (likelihoods.bernoulli(), np.arange(2.0)),
        (likelihoods.logistic(), LEVELS),
        (likelihoods.poisson(3.0), np.arange(200.0)),
        (likelihoods.negative_binomial(3.0), np.arange(200.0)),
    ],
)
def test_samples_follow_the_density_after_pickling(likelihood, grid):
    likelihood = pickle.loads(pickle.dumps(likelihood))

    @jax.jit
    def evaluate(key):
        params = jax.tree.map(lambda leaf: leaf - 0.05, likelihood.init((1,)))
        output = jnp.full((len(grid), likelihood.outputs), 0.4)
        x = likelihood.sample(key, params, jnp.full((20_000, likelihood.outputs), 0.4))
        return x[:, 0], likelihood.log_prob(params, output, grid[:, None])[:, 0]

    x, log_prob = jax.device_get(evaluate(jax.random.key(0)))
    mass = np.exp(log_prob) * (grid[1] - grid[0] if likelihood.support == "real" else 1)
    np.testing.assert_allclose(mass.sum(), 1, rtol=1e-4)
    assert within_errors(x, mass @ grid)
    assert within_errors(x**2, mass @ grid**2)


def test_a_learned_variance_has_a_floor():
    actual = likelihoods.gaussian().log_prob(
        {"log_variance": np.array(-99.0)}, jnp.zeros(1), jnp.zeros(1)
    )
    np.testing.assert_allclose(actual, stats.norm.logpdf(0, 0, 0.01), rtol=1e-5)
