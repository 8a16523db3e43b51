"""Methods of inference, one to a file, and the classes that a new one is written with."""

from gpvae_jax.methods.core.method import Method, Objective
from gpvae_jax.methods.core.model import Model
from gpvae_jax.methods.core.parts import Features, GaussianEncoder, Parts
from gpvae_jax.methods.gpvae import GPVAE
from gpvae_jax.methods.registry import build
from gpvae_jax.methods.residual_gp import ResidualGP
from gpvae_jax.methods.vae import VAE

__all__ = [
    "GPVAE",
    "VAE",
    "Features",
    "GaussianEncoder",
    "Method",
    "Model",
    "Objective",
    "Parts",
    "ResidualGP",
    "build",
]
