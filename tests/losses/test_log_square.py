import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from gpvae_jax.losses import expected_log_square, sampled_log_square
from tests.synthetic_data import within_errors

value_and_gradients = jax.jit(jax.vmap(jax.value_and_grad(expected_log_square, (0, 1))))


def compute_reference(a, variance):
    """The value and both gradients, from hypergeometric functions at 40 digits."""
    with mpmath.workdps(40):
        a, variance = mpmath.mpf(float(a)), mpmath.mpf(float(variance))
        u2 = a**2 / (2 * variance)
        if u2 < 200:
            value = (
                mpmath.log(variance / 2) - mpmath.euler + 2 * u2 * mpmath.hyp2f2(1, 1, 1.5, 2, -u2)
            )
        else:
            log_square = lambda e: mpmath.log((a + mpmath.sqrt(variance) * e) ** 2) * mpmath.npdf(e)  # noqa: E731
            value = mpmath.quad(log_square, [-12, -4, 0, 4, 12])
        dawson_over_u = mpmath.hyp1f1(1, 1.5, -u2)
        gradients = 2 * a * dawson_over_u / variance, (1 - 2 * u2 * dawson_over_u) / variance
        return [float(each) for each in (value, *gradients)]


@pytest.mark.parametrize("t", [1e-6, 0.02, 1.0, 300.0])
def test_value_and_gradients_match_mpmath_in_float32(t):
    ratios = np.r_[0, np.logspace(-4, 4, 33), 1.3, 1.307, 1.31, np.linspace(5, 7.2, 12)]
    a = (ratios * t * (-1) ** np.arange(len(ratios))).astype(np.float32)
    variance = np.full_like(a, t**2)
    value, (mean_gradient, variance_gradient) = value_and_gradients(a, variance)
    expected_value, expected_mean_gradient, expected_variance_gradient = np.array(
        list(map(compute_reference, a, variance))
    ).T
    np.testing.assert_allclose(value, expected_value, rtol=0, atol=2e-5)
    np.testing.assert_allclose(mean_gradient, expected_mean_gradient, rtol=1e-4)
    crossing = np.abs(ratios - 1.307) < 0.05
    np.testing.assert_allclose(
        variance_gradient[~crossing], expected_variance_gradient[~crossing], rtol=2e-4
    )
    np.testing.assert_allclose(
        t**2 * variance_gradient, t**2 * expected_variance_gradient, rtol=0, atol=1e-5
    )


def test_known_values():
    a, variance, *expected = np.array(
        [
            [0, 1, -1.270362845, 0, 1],
            [0.1, 1, -1.260379490, 0.1993346648, 0.9900332668],
            [1, 1, -0.4169916369, 1.449556918, 0.2752215410],
            [-2, 0.25, 1.315892938, -1.081585183, -0.3263407330],
            [0.3, 0.01, -2.550337001, 7.863337583, -17.95006375],
            [1, 0.0001, -0.000100015005, 2.000200060, -1.000300150],
        ]
    ).T
    with jax.enable_x64():
        value, gradients = value_and_gradients(a, variance)
    np.testing.assert_allclose([value, *gradients], expected, rtol=1e-8)


def test_zero_variance():
    value, gradients = value_and_gradients(jnp.array([-0.5]), jnp.zeros(1))
    np.testing.assert_allclose(np.ravel([value, *gradients]), [np.log(0.25), -4, -4], rtol=1e-6)
    assert jax.jit(lambda: expected_log_square(0, 0))() == -np.inf
    assert np.isnan(jax.jit(expected_log_square)(1.0, -0.01))


def test_second_derivatives_solve_the_heat_equation():
    """Any Gaussian expectation has ∂/∂variance = ½ ∂²/∂mean²."""

    def differentiate(a):
        _, tangent = jax.jvp(expected_log_square, (a, 1.0), (0.0, 1.0))
        return jax.hessian(expected_log_square)(a, 1.0), tangent

    curvature, variance_gradient = jax.jit(jax.vmap(differentiate))(np.array([0, 0.7, 4, 20]))
    np.testing.assert_allclose(curvature / 2, variance_gradient, rtol=1e-3)


def test_the_sampled_term_is_unbiased_and_works_at_zero_variance():
    key, ones = jax.random.key(0), np.ones(200_000)
    assert within_errors(jax.jit(sampled_log_square)(key, ones, ones), -0.4169916369)
    gradients = jax.jit(jax.grad(sampled_log_square, (1, 2)))(key, 2.0, 0.0)
    np.testing.assert_allclose(gradients, [1, 0])
