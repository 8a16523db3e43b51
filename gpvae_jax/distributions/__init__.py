"""Distributions over the latent code, and likelihoods of the data."""

from gpvae_jax.distributions import likelihoods
from gpvae_jax.distributions.base import Distribution, Posterior, WeightedDraws
from gpvae_jax.distributions.flows import AutoregressiveFlow, HouseholderFlow, MaskedLayer
from gpvae_jax.distributions.gaussian import FullRankGaussian, Gaussian, match_moments
from gpvae_jax.distributions.likelihoods import Likelihood
from gpvae_jax.distributions.mixture import Mixture
from gpvae_jax.distributions.shapes import ShapeError

__all__ = [
    "AutoregressiveFlow",
    "Distribution",
    "FullRankGaussian",
    "Gaussian",
    "HouseholderFlow",
    "Likelihood",
    "MaskedLayer",
    "Mixture",
    "Posterior",
    "ShapeError",
    "WeightedDraws",
    "likelihoods",
    "match_moments",
]
