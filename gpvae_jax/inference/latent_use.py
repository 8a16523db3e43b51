"""Sample-based diagnostics of how a model uses its latent space."""

import numpy as np
from jaxtyping import Float, Real

from gpvae_jax.distributions.shapes import check_shapes

_ACTIVE_VARIANCE = 0.01


def active_units(means: Real[np.ndarray, "examples d"]) -> int:
    """Counts the dimensions whose posterior mean has a variance over examples above 0.01.

    Args:
        means: the posterior means, of shape `(examples, d)`.

    Returns:
        The number of active dimensions.
    """
    check_shapes(("examples", "d"), means=means)
    return int(np.sum(np.var(means, axis=0) > _ACTIVE_VARIANCE))


def nearest_neighbour_kl(
    first: Real[np.ndarray, "n d"], second: Real[np.ndarray, "m d"], k: int = 3
) -> Float[np.ndarray, "n"]:
    """Estimates KL(first ‖ second) from samples of each distribution (Pérez-Cruz, 2008).

    The estimate is biased, more so in many dimensions, and can be negative. It is too low for a
    `first` that is too wide, so compute both directions.

    Args:
        first: samples of shape `(n, d)`, with n > k.
        second: samples of shape `(m, d)`, with m ≥ k.
        k: the rank of the neighbour whose distance is used.

    Returns:
        Terms of shape `(n,)`, whose mean is the estimate.
    """
    from scipy.spatial import KDTree  # Slow to import, and seldom needed.

    check_shapes(("n", "d"), first=first)
    count, d = first.shape
    check_shapes(("m", d), second=second)
    if count <= k or len(second) < k:
        raise ValueError(f"first has {count} rows and second {len(second)}; k={k} needs more.")
    # Within `first`, a sample's nearest neighbour is the sample itself.
    within, _ = KDTree(first).query(first, [k + 1], workers=-1)
    between, _ = KDTree(second).query(first, [k], workers=-1)
    return d * np.log(between[:, 0] / within[:, 0]) + np.log(len(second) / (count - 1))
