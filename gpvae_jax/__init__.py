"""Inference in variational autoencoders.

The workflows are here, with the types of their results. The mathematics is in `losses`,
`distributions` and `inference`, which need none of them.
"""

import lazy_loader

# Each name is imported on first use, so that `gpvae --help` loads no JAX and a loss loads no Orbax.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
