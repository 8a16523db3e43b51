"""Flax modules. Trunks and decoders take whole batches, and each works with every method."""

from gpvae_jax.networks.adapters import Functional, Stateful
from gpvae_jax.networks.decoders import ConvDecoder, LinearDecoder, MLPDecoder, ResidualDecoder
from gpvae_jax.networks.heads import GaussianHead, GPHead
from gpvae_jax.networks.layers import Downsample, Upsample
from gpvae_jax.networks.trunks import ConvTrunk, FactorTrunk, LinearTrunk, MLPTrunk, ResidualTrunk

__all__ = [
    "ConvDecoder",
    "ConvTrunk",
    "Downsample",
    "FactorTrunk",
    "Functional",
    "GPHead",
    "GaussianHead",
    "LinearDecoder",
    "LinearTrunk",
    "MLPDecoder",
    "MLPTrunk",
    "ResidualDecoder",
    "ResidualTrunk",
    "Stateful",
    "Upsample",
]
