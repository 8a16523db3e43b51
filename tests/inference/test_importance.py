import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from gpvae_jax import inference
from gpvae_jax.distributions import Gaussian
from gpvae_jax.inference import importance_bounds
from gpvae_jax.statistics.estimates import estimate_by_bootstrap
from tests.synthetic_data import LinearModel, clearly_below, within_errors

MODEL = LinearModel.random()
X = MODEL.simulate(1)[1][0]
KEYS = jax.random.split(jax.random.key(0), 400)
LOG_JOINT = MODEL.log_joint(X)
jitted_bounds = jax.jit(importance_bounds, static_argnames=("log_joint", "samples", "chunk"))


def test_the_exact_posterior_gives_the_evidence():
    bounds = jitted_bounds(KEYS[0], LOG_JOINT, MODEL.posterior(X), samples=7, chunk=3)
    np.testing.assert_allclose(bounds, MODEL.log_evidence(X), atol=1e-4)


def test_an_inexact_posterior_gives_lower_bounds_and_iwae_converges():
    q, evidence = Gaussian(MODEL.posterior(X).mean + 0.1, jnp.full(3, 0.3)), MODEL.log_evidence(X)

    def repeat(samples):
        return jax.vmap(lambda key: jitted_bounds(key, LOG_JOINT, q, samples, 100))(KEYS)

    few, many = repeat(4), repeat(10_000)
    assert within_errors(few.elbo, evidence - MODEL.kl_to_posterior(X, q))
    assert clearly_below(few.elbo - few.iwae, 0)
    assert clearly_below(few.iwae, evidence)
    assert within_errors(many.iwae, evidence)


@jax.jit
def sample_log_weight(index):
    z, log_prob = Gaussian.standard(3).sample_and_log_prob(jax.random.fold_in(KEYS[0], index))
    return LOG_JOINT(z) - log_prob


@pytest.mark.parametrize(("samples", "chunk"), [(1, 1), (1, 8), (7, 3), (10, 4), (11, 11)])
def test_the_sample_count_is_exact_for_any_chunk(samples, chunk):
    weights = np.array([sample_log_weight(index) for index in range(samples)])
    expected = weights.mean(), special.logsumexp(weights) - np.log(samples)
    np.testing.assert_allclose(
        jitted_bounds(KEYS[0], LOG_JOINT, Gaussian.standard(3), samples, chunk), expected, rtol=1e-5
    )


def test_draws_of_zero_density_count_as_zero():
    q = Gaussian.standard(1)
    half = jitted_bounds(KEYS[0], lambda z: jnp.where(z[0] > 0, q.log_prob(z), -jnp.inf), q, 4000)
    assert half.elbo == -np.inf
    assert half.iwae == pytest.approx(np.log(0.5), abs=0.06)


def test_memory_does_not_grow_with_the_samples():
    def measure_temporary_bytes(samples):
        lowered = jitted_bounds.lower(KEYS[0], LOG_JOINT, Gaussian.standard(3), samples, 10)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert measure_temporary_bytes(1_000_000) == measure_temporary_bytes(100)


def test_nearest_neighbour_kl_matches_the_closed_form_in_both_directions():
    first, second = np.random.default_rng(0).normal(size=(2, 8000, 2))
    assert inference.nearest_neighbour_kl(first + 0.5, second).mean() == pytest.approx(
        0.25, abs=0.05
    )
    narrow = 2 * (stats.norm.entropy() - stats.norm(0, 0.5).entropy() - 0.375)
    assert inference.nearest_neighbour_kl(0.5 * first, second).mean() == pytest.approx(
        narrow, abs=0.05
    )
    assert inference.active_units(first * [1, 0.05]) == 1


def test_the_bootstrap_error_of_a_mean_is_the_closed_form():
    values = np.random.default_rng(0).exponential(3, 400)
    actual = estimate_by_bootstrap(np.mean, values)
    assert actual["mean"] == pytest.approx(values.mean())
    assert actual["stderr"] == pytest.approx(values.std() / 20, rel=0.15)
