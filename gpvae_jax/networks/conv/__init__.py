"""4×4 convolutions of stride 2: one JAX primitive, and its CPU kernels."""

from gpvae_jax.networks.conv.primitive import convolve, convolve_transposed, halve_size

__all__ = ["convolve", "convolve_transposed", "halve_size"]
