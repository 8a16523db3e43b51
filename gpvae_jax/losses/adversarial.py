"""The two losses of Adversarial Variational Bayes (Mescheder, Nowozin and Geiger, 2017).

An adversary T learns to distinguish samples of q from samples of a contrast: the prior, or with
Adaptive Contrast a Gaussian with q's moments. A KL or ELBO that uses T is an estimate, not a bound.
"""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gpvae_jax.distributions import Gaussian
from gpvae_jax.distributions.shapes import check_shapes

AdversarialObjective = Literal["logistic", "f-gan"]

# Negligible beside a variance of 1e-8.
_VARIANCE_FLOOR = 1e-12
_OPTIMUM_OFFSET = {"logistic": 0.0, "f-gan": 1.0}
# Above this, exp() continues as its tangent, so that one outlier cannot overflow the f-GAN loss.
_MAX_EXPONENT = 20.0


def adversary_loss(
    on_posterior: Float[Array, "*batch"],
    on_contrast: Float[Array, "*batch"],
    objective: AdversarialObjective = "logistic",
) -> Float[Array, "*batch"]:
    """Computes the loss that the adversary minimizes.

        logistic:  −log σ(T_q) − log(1 − σ(T_contrast))     optimum T = log q/contrast
        f-gan:     exp(T_contrast − 1) − T_q                optimum T = 1 + log q/contrast

    Args:
        on_posterior: T_q, its outputs on samples of q, of shape `(*batch,)`.
        on_contrast: T_contrast, its outputs on samples of the contrast, of shape `(*batch,)`.
        objective: "logistic" or "f-gan".

    Returns:
        The loss for each pair, of shape `(*batch,)`.

    >>> round(float(adversary_loss(jnp.array(0.0), jnp.array(0.0))), 3)  # log 4, at chance
    1.386
    """
    check_shapes(on_posterior=on_posterior, on_contrast=on_contrast)
    if objective == "logistic":
        return jax.nn.softplus(-on_posterior) + jax.nn.softplus(on_contrast)
    exponent = log_ratio(on_contrast, objective)
    clipped = jnp.minimum(exponent, _MAX_EXPONENT)
    return jnp.exp(clipped) * (1 + (exponent - clipped)) - on_posterior


def log_ratio(
    output: Float[Array, "*batch"], objective: AdversarialObjective = "logistic"
) -> Float[Array, "*batch"]:
    """Converts the adversary's output to its estimate of log q/contrast.

    Args:
        output: T, of shape `(*batch,)`.
        objective: the objective of `adversary_loss` with which T was trained.

    Returns:
        The estimate, of shape `(*batch,)`. If the contrast is the prior, it is a `kl` for `elbo`.
    """
    if objective not in _OPTIMUM_OFFSET:
        raise ValueError(f"objective is {objective!r}; expected 'logistic' or 'f-gan'.")
    return output - _OPTIMUM_OFFSET[objective]


def standardize(z: Float[Array, "*batch d"], moments: Gaussian) -> Float[Array, "*batch d"]:
    """Computes u = (z − μ) / σ, which the adversary of Adaptive Contrast compares with N(0, I).

    Args:
        z: samples of q, of shape `(*batch, d)`.
        moments: the Gaussian with q's mean and variance, each of shape `(*batch, d)`.

    Returns:
        u, of shape `(*batch, d)`.
    """
    check_shapes(**{"moments.mean": moments.mean, "moments.variance": moments.variance}, z=z)
    return (z - moments.mean) / add_variance_floor(moments).std


def adaptive_contrast_kl(
    z: Float[Array, "*batch d"],
    moments: Gaussian,
    log_prior: Float[Array, "*batch"],
    ratio: Float[Array, "*batch"],
) -> Float[Array, "*batch"]:
    """Computes log r(z) + T(u) − log p(z), a one-sample estimate of KL(q ‖ p).

    Args:
        z: samples of q, of shape `(*batch, d)`.
        moments: r, the Gaussian with q's mean and variance, each of shape `(*batch, d)`. Pass it
            through `jax.lax.stop_gradient`, here and in `standardize`, for the authors' gradient.
        log_prior: log p(z), of shape `(*batch,)`.
        ratio: the adversary's `log_ratio` at `standardize(z, moments)`, of shape `(*batch,)`.

    Returns:
        The estimate, of shape `(*batch,)`, which is a `kl` for `elbo`.
    """
    check_shapes(z.shape[:-1], log_prior=log_prior, ratio=ratio)
    return (
        add_variance_floor(moments).log_prob_of_noise(standardize(z, moments)) + ratio - log_prior
    )


def add_variance_floor(moments: Gaussian) -> Gaussian:
    """Adds a floor to the variance, so that a collapsed sampler's contrast still has a density.

    Args:
        moments: the sampler's mean and variance, each of shape `(*batch, d)`.

    Returns:
        The contrast r.
    """
    return Gaussian(moments.mean, moments.variance + _VARIANCE_FLOOR)
