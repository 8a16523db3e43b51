import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

from gpvae_jax import losses
from gpvae_jax.distributions import Gaussian
from tests.synthetic_data import within_errors


@pytest.mark.parametrize("objective", ["logistic", "f-gan"])
def test_the_optimal_adversary_gives_the_log_ratio(objective):
    q, p = np.array([0.7, 0.3]), np.array([0.2, 0.8])

    @jax.jit
    @jax.value_and_grad
    def expected_loss(t):
        pairs = losses.adversary_loss(*jnp.meshgrid(t, t, indexing="ij"), objective)
        return q @ pairs @ p

    best = optimize.minimize(expected_loss, np.zeros(2), jac=True).x
    np.testing.assert_allclose(losses.log_ratio(best, objective), np.log(q / p), atol=2e-3)


def test_the_f_gan_loss_does_not_overflow():
    loss, slope = jax.jit(jax.value_and_grad(losses.adversary_loss, 1), static_argnums=2)(
        jnp.array(0.0), jnp.array(200.0), "f-gan"
    )
    assert np.isfinite(loss)
    assert 0 < slope < np.inf


@pytest.mark.parametrize("variance", [0.3, 1e-8])
@pytest.mark.parametrize("through_moments", [True, False])
def test_adaptive_contrast_with_exact_moments_gives_the_analytic_kl(variance, through_moments):
    parameters = np.array([[0.05, -0.02], [np.log(variance)] * 2])

    def estimate(parameters, noise):
        q = Gaussian(parameters[0], jnp.exp(parameters[1]))
        moments = q if through_moments else jax.lax.stop_gradient(q)

        def compute_kl(noise):
            z = q.mean + q.std * noise
            log_prior = Gaussian.standard(2).log_prob(z)
            return losses.adaptive_contrast_kl(z, moments, log_prior, jnp.zeros(()))

        return (compute_kl(noise) + compute_kl(-noise)) / 2

    noise = np.random.default_rng(0).normal(size=(100_000, 2))
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(estimate), (None, 0)))(
        parameters, noise
    )
    mean = parameters[0]
    assert within_errors(values, 0.5 * np.sum(variance + mean**2 - 1 - np.log(variance)))
    # The floor is a ten-thousandth of the smaller variance, and shifts the gradient by as much.
    np.testing.assert_allclose(
        np.mean(np.float64(gradients), axis=0),
        [mean, [0.5 * (variance - 1)] * 2],
        atol=1e-2 if not through_moments else 3e-3,
    )
