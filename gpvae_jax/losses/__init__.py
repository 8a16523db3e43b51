"""Objectives as pure functions of arrays, for use with any network and any training step.

They take one example, or a batch if every argument has the same leading axes. Nothing is
broadcast and nothing is averaged. Signs are those of the formulas: maximize a bound, and minimize a
KL or a function whose name ends in `loss`.
"""

from gpvae_jax.distributions.likelihoods import (
    bernoulli_log_prob,
    gaussian_log_prob,
    logistic_log_prob,
    negative_binomial_log_prob,
    poisson_log_prob,
)
from gpvae_jax.losses.adversarial import (
    adaptive_contrast_kl,
    adversary_loss,
    log_ratio,
    standardize,
)
from gpvae_jax.losses.bounds import ElboTerms, elbo, gaussian_kl, importance_weighted_bound
from gpvae_jax.losses.gp import GPMoments, averaged_kl, gp_moments, kl_excess
from gpvae_jax.losses.gp_weights import GPWeights, weight_kl
from gpvae_jax.losses.log_square import expected_log_square, sampled_log_square

__all__ = [
    "ElboTerms",
    "GPMoments",
    "GPWeights",
    "adaptive_contrast_kl",
    "adversary_loss",
    "averaged_kl",
    "bernoulli_log_prob",
    "elbo",
    "expected_log_square",
    "gaussian_kl",
    "gaussian_log_prob",
    "gp_moments",
    "importance_weighted_bound",
    "kl_excess",
    "log_ratio",
    "logistic_log_prob",
    "negative_binomial_log_prob",
    "poisson_log_prob",
    "sampled_log_square",
    "standardize",
    "weight_kl",
]
