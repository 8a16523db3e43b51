import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, strategies
from scipy import stats

from gpvae_jax import losses
from gpvae_jax.distributions import Gaussian


@given(strategies.floats(-3, 3), strategies.floats(0.05, 4))
def test_gaussian_kl_matches_quadrature(mean, std):
    q = stats.norm(mean, std)
    z = np.linspace(mean - 10 * std, mean + 10 * std, 2001)
    expected = np.trapezoid(q.pdf(z) * (q.logpdf(z) - stats.norm.logpdf(z)), z)
    actual = jax.jit(losses.gaussian_kl)(np.array([mean]), np.array([std**2]))
    np.testing.assert_allclose(actual, [expected], atol=1e-5, rtol=1e-5)


def test_the_importance_weighted_bound_does_not_overflow():
    log_joint = jnp.log(jnp.array([[1.0, 3.0], [4.0, 4.0]])) + 1000
    bound = losses.importance_weighted_bound(log_joint, jnp.zeros((2, 2)))
    np.testing.assert_allclose(bound, 1000 + np.log([2, 4]), rtol=1e-6)


def test_elbo_subtracts_each_term_once():
    np.testing.assert_array_equal(
        losses.elbo(jnp.array([1.0, 2.0]), jnp.ones((2, 3)), 0.5), [-2.5, -1.5]
    )


def test_elbo_sums_kl_by_rank_when_the_batch_size_equals_the_latent_dimension():
    log_likelihood, kl = np.array([1.0, 2.0]), np.array([[1.0, 2.0], [4.0, 8.0]])
    np.testing.assert_array_equal(losses.elbo(log_likelihood, kl), [-2, -10])
    np.testing.assert_array_equal(losses.elbo(log_likelihood, kl.sum(axis=1)), [-2, -10])


def test_elbo_accepts_the_adaptive_contrast_kl_of_a_batch():
    z = np.random.default_rng(0).normal(size=(3, 3))

    @jax.jit
    def compute_elbo(z, log_likelihood):
        moments = Gaussian(jnp.ones_like(z), jnp.ones_like(z))
        log_prior = Gaussian.standard(3).log_prob(z)
        kl = losses.adaptive_contrast_kl(z, moments, log_prior, jnp.zeros(3))
        return losses.elbo(log_likelihood, kl)

    expected = np.arange(3) - (stats.norm.logpdf(z, 1) - stats.norm.logpdf(z)).sum(axis=1)
    np.testing.assert_allclose(compute_elbo(z, np.arange(3.0)), expected, atol=1e-5)
