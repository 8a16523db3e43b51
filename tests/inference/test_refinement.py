import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpvae_jax.distributions import Gaussian, HouseholderFlow
from gpvae_jax.inference import best_fit, importance_bounds, refine
from tests.synthetic_data import LinearModel

MODEL = LinearModel.random(d=4, values=10)
X = MODEL.simulate(1)[1][0]
BEST = MODEL.best_diagonal(X)
KEYS = jax.random.split(jax.random.key(0), 40)


@jax.jit(static_argnames="steps")
def refine_repeatedly(start, steps):
    return jax.vmap(lambda key: refine(key, MODEL.log_joint(X), start, steps))(KEYS)


def compute_gaps(posteriors):
    """The exact amortization gap of each posterior in a batch."""
    posteriors = jax.device_get(posteriors)
    rows = [Gaussian(*pair) for pair in zip(posteriors.mean, posteriors.variance, strict=True)]
    return np.array([MODEL.kl_to_posterior(X, q) for q in rows]) - MODEL.kl_to_posterior(X, BEST)


@pytest.mark.parametrize("width", [0.05, 1.0, 1000.0])
def test_a_poor_start_improves_whatever_its_variance(width):
    start = Gaussian(BEST.mean + jnp.array([1.0, -2.0, 0.5, 1.0]), width * BEST.variance)
    before = compute_gaps(jax.tree.map(lambda leaf: leaf[None], start))
    two, eight = (compute_gaps(refine_repeatedly(start, steps)) for steps in (2, 8))
    assert max(two.max(), eight.max()) <= before + 1e-3
    assert two.mean() < 0.8 * before
    assert eight.mean() < 0.1 * before


def test_the_best_gaussian_is_not_made_worse():
    assert compute_gaps(refine_repeatedly(BEST, 8)).mean() < 0.01


def test_refinement_backtracks_from_a_nan_density():
    def log_joint(z):
        return -0.5 * jnp.sum((z - 9) ** 2) + 0 * jnp.sum(jnp.sqrt(3 - z))

    refined = jax.jit(refine, static_argnums=1)(
        KEYS[0], log_joint, Gaussian(jnp.zeros(2), jnp.full(2, 0.01))
    )
    assert np.all((refined.mean >= 0) & (refined.mean < 3) & (refined.variance > 0))


def test_the_fit_finds_the_best_diagonal_gaussian():
    fit = jax.jit(jax.vmap(lambda key: best_fit(key, MODEL.log_joint(X), Gaussian.standard(4))))(
        KEYS[:8]
    )
    assert compute_gaps(fit.final).mean() < 0.02


def test_a_family_that_contains_the_posterior_leaves_no_gap():
    start = HouseholderFlow(BEST, jax.random.normal(KEYS[0], (4, 4)))

    @jax.jit
    def compute_best_elbo(start):
        fit = best_fit(KEYS[1], MODEL.log_joint(X), start, steps=1000)
        return importance_bounds(KEYS[2], MODEL.log_joint(X), fit.final, 4000, 1000).elbo

    assert MODEL.kl_to_posterior(X, BEST) > 0.3
    assert compute_best_elbo(start) == pytest.approx(MODEL.log_evidence(X), abs=0.04)
