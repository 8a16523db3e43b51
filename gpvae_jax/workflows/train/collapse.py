"""Detects a model whose codes carry no information about the structure of the data."""

import math

import numpy as np

from gpvae_jax.data.source import transform
from gpvae_jax.methods import Model
from gpvae_jax.statistics.estimates import Estimate, figure, format_figure
from gpvae_jax.workflows.train.selection import Selector, clip_low_outliers

_NEGLIGIBLE_NATS = 0.1
_MIN_EXAMPLES = 10
_REMEDY = "If the data has structure, try more `epochs`, `kl_warmup` or `free_bits`."


def describe_collapse(model: Model, kl: Estimate, selector: Selector) -> list[str]:
    """A remark if the posterior has collapsed.

    On pure noise the KL need not vanish, since the codes can replace part of the likelihood's
    variance at no cost. Such a model scores examples no higher than it scores their values
    shuffled among the examples.

    Args:
        model: the model that the run keeps.
        kl: its training KL.
        selector: scores the validation split.

    Returns:
        One sentence, or none.
    """
    parts, rows = model.method.parts, selector.dataset.splits["valid"]
    if abs(kl["mean"]) < _NEGLIGIBLE_NATS:
        return [
            f"The posterior has collapsed: its KL is an estimated {format_figure(kl)} nats, so "
            f"the codes say almost nothing about their examples. {_REMEDY}"
        ]
    if kl["mean"] > parts.latent_dim or len(rows) < _MIN_EXAMPLES or math.prod(parts.shape) < 2:
        return []
    shuffled = transform(rows, lambda batch: np.random.default_rng(0).permuted(batch, axis=0))
    real_bounds, shuffled_bounds = (
        clip_low_outliers(selector.score_rows(model, each).iwae) for each in (rows, shuffled)
    )
    gain = figure(real_bounds - shuffled_bounds, "estimate")
    if not gain["mean"] < max(_NEGLIGIBLE_NATS, 2 * (gain["stderr"] or 0)) < 1:
        return []
    return [
        "The posterior has in effect collapsed: validation examples score only an estimated "
        f"{format_figure(gain)} nats above the same values shuffled among them. {_REMEDY}"
    ]
