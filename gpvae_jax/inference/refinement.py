"""A few optimization steps at test time that close most of an encoder's amortization gap."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from gpvae_jax.distributions import Gaussian
from gpvae_jax.distributions.shapes import check_shapes
from gpvae_jax.inference.fitting import select_posterior
from gpvae_jax.inference.importance import LogJoint, evaluate_log_joint
from gpvae_jax.keys import Key

# Lengths and curvatures are measured in the encoder's standard deviations. A good encoder's
# problem then has a curvature near one, so these constants need no tuning.
_INITIAL_STEP_SIZE = 0.6
_MAX_TRIAL_LENGTH = 12.0
_MAX_EXTRAPOLATION = 2.0
# Far from the optimum, a quadratic fit to two slopes tends to overshoot the maximum.
_DAMPING = 0.9
# The first gradient lies along the directions of highest curvature, so later steps can be longer.
_STEP_SIZE_GROWTH = 2.0
_MIN_CURVATURE = 0.25
_VALIDATION_DRAWS = 8


class _BFGSState(NamedTuple):
    offset: Float[Array, "d"]
    gradient: Float[Array, "d"]
    inverse_hessian: Float[Array, "d d"]


def refine(key: Key, log_joint: LogJoint, posterior: Gaussian, steps: int = 8) -> Gaussian:
    """Improves one example's Gaussian posterior, with no step size to choose.

    The mean follows BFGS, with the posterior's variance as the initial inverse Hessian. Each step
    takes the gradient at two antithetic samples. Their mean is the gradient of the ELBO, and their
    difference estimates its curvature, from which the variance is corrected.

    Args:
        key: a single key. Evaluate the result with another key, so that its bounds are valid.
        log_joint: maps z of shape `(d,)` to the scalar log p(x, z).
        posterior: the initial Gaussian, with a mean of shape `(d,)`.
        steps: the number of BFGS steps.

    Returns:
        The refined Gaussian if its ELBO is higher on independent samples, or else `posterior`.

    >>> log_joint = lambda z: -2 * jnp.sum((z - 3) ** 2)
    >>> refined = refine(jax.random.key(0), log_joint, Gaussian.standard(1), steps=4)
    >>> round(float(refined.mean[0]), 2), round(float(refined.variance[0]), 2)
    (3.0, 0.25)
    """
    check_shapes(("d",), **{"posterior.mean": posterior.mean})
    probe_key, validation_key = jax.random.split(key)
    signs = jax.random.rademacher(probe_key, (steps + 1, *posterior.mean.shape), float)
    gradient_at = jax.grad(
        lambda u: evaluate_log_joint(log_joint, posterior.mean + posterior.std * u)
    )

    def take_step(state: _BFGSState, step: Array) -> tuple[_BFGSState, Array]:
        trial, sign = _matvec(state.inverse_hessian, state.gradient), signs[step]
        trial /= jnp.maximum(jnp.linalg.norm(trial) / _MAX_TRIAL_LENGTH, 1)
        plus, minus = jax.vmap(gradient_at)((state.offset + trial)[None] + jnp.stack([sign, -sign]))
        gradient, curvature = (plus + minus) / 2, sign * (minus - plus) / 2
        updated = _update_state(state, trial, gradient, first=step == 1)
        # Step 0 has a zero trial step, and only computes the initial gradient.
        updated = optax.tree.where(step == 0, state._replace(gradient=gradient), updated)
        backtracked = state._replace(inverse_hessian=state.inverse_hessian / 4)
        finite = jnp.isfinite(updated.gradient).all() & jnp.isfinite(updated.inverse_hessian).all()
        return optax.tree.where(finite, updated, backtracked), curvature

    zeros = jnp.zeros_like(posterior.mean)
    initial = _BFGSState(zeros, zeros, _INITIAL_STEP_SIZE * jnp.eye(zeros.size))
    state, curvatures = jax.lax.scan(take_step, initial, jnp.arange(steps + 1))
    mean = posterior.mean + posterior.std * state.offset
    refined = Gaussian(mean, posterior.variance / _shrink_curvature(curvatures))
    return select_posterior(validation_key, log_joint, posterior, refined, _VALIDATION_DRAWS, 1)


def _update_state(state: _BFGSState, trial: Array, trial_grad: Array, first: Array) -> _BFGSState:
    """Moves to the maximum of the quadratic that the slopes at both ends of `trial` define."""
    offset, gradient, inverse = state
    change = gradient - trial_grad
    slope, curvature = jnp.sum(gradient * trial), jnp.sum(change * trial)
    fraction = _DAMPING * slope / jnp.maximum(curvature, slope / _MAX_EXTRAPOLATION)
    step_ratio = fraction * jnp.linalg.norm(trial) / jnp.linalg.norm(_matvec(inverse, gradient))
    inverse *= jnp.where(first, _STEP_SIZE_GROWTH * step_ratio, 1)
    # The update is skipped where the log density is not concave along `trial`.
    weight = jnp.where(curvature > 1e-3 * slope, 1 / curvature, 0)
    predicted = _matvec(inverse, change)
    cross = jnp.outer(trial, (1 + weight * jnp.sum(change * predicted)) * trial / 2 - predicted)
    inverse += weight * (cross + cross.T)
    return _BFGSState(offset + fraction * trial, gradient - fraction * change, inverse)


def _shrink_curvature(curvatures: Float[Array, "probes d"]) -> Float[Array, "d"]:
    """Shrinks the mean estimate towards 1 according to its noise, which correlations cause."""
    excess = jnp.nanmean(curvatures, axis=0) - 1
    noise = jnp.nanvar(curvatures, axis=0, ddof=1) / curvatures.shape[0]
    weight = jnp.maximum(1 - 3 * noise / excess**2, 0)
    return jnp.maximum(1 + jnp.nan_to_num(weight * excess), _MIN_CURVATURE)


def _matvec(matrix: Array, vector: Array) -> Array:
    return jnp.matmul(matrix, vector, precision="highest")
