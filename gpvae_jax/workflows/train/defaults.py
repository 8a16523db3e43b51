"""The defaults that suit the data, for the options that the user left unset."""

import math
from typing import NamedTuple

from gpvae_jax.data.dataset import Description
from gpvae_jax.data.layout import Layout
from gpvae_jax.data.source import MAX_FLOAT32_INTEGER, Source
from gpvae_jax.data.value_summary import ValueSummary
from gpvae_jax.runs.components import CustomComponents
from gpvae_jax.runs.fingerprints import probe_kl_schedule
from gpvae_jax.runs.settings import LikelihoodName, NetworkName, Settings, TrainOptions
from gpvae_jax.runs.training_data import allows_mixed

_MIN_CONV_SIDE = 12
_MAX_MIXED_COLUMNS = 1000  # A wider table is usually measurements of one kind.
# Counts in a dense table share one total if there are this many columns, and this many are zero.
_MIN_COUNT_COLUMNS, _MIN_ZERO_FRACTION = 100, 0.3
# The likelihood that `choose_likelihood` gave, by the support that the data was scaled for.
_DEFAULT_LIKELIHOOD: dict[str, LikelihoodName] = {
    "binary": "bernoulli",
    "counts": "multinomial",
    "mixed": "mixed",
}
_MIN_EPOCHS = 10


class _Recipe(NamedTuple):
    """The defaults of training. The epochs give about `steps` steps, up to `max_epochs`."""

    steps: int
    max_epochs: int
    learning_rate: float
    weight_decay: float


# Encoders overfit, and decay is the best regularizer found. It would bias a linear model, and it
# underfits a small table. On a few thousand images or rows of counts, more epochs only overfit.
_RECIPES = {
    "conv": _Recipe(5000, 100, 4e-3, 0.2),
    "mlp": _Recipe(5000, 300, 3e-3, 0.3),
    "linear": _Recipe(5000, 300, 1e-2, 0.0),
}
_MLP_RECIPES: dict[str | None, _Recipe] = {
    "mixed": _Recipe(3000, 300, 5e-3, 0.03),
    "multinomial": _Recipe(3000, 30, 3e-3, 0.3),
}


def complete_settings(
    options: TrainOptions, description: Description, components: CustomComponents
) -> Settings:
    """Fills in every default. A schedule of the KL's weight is recorded by its last value."""
    layout, size = description.layout, math.prod(description.layout.shape)
    is_large_image = layout.kind == "image" and min(layout.shape[:2]) >= _MIN_CONV_SIDE
    network: NetworkName = options.network or ("conv" if is_large_image else "mlp")
    steps_per_epoch = math.ceil(description.sizes["train"] / options.batch_size)
    likelihood = options.likelihood
    if not (likelihood or components.likelihood):
        likelihood = _DEFAULT_LIKELIHOOD.get(description.scaling.support, "gaussian")
    recipe = (network == "mlp" and _MLP_RECIPES.get(likelihood)) or _RECIPES[network]
    latent_dim = min(size // 2 + 1, 16) if likelihood == "mixed" else min(math.ceil(size / 3), 8)
    defaults = {
        "layout": layout.kind,
        "network": network,
        "likelihood": likelihood,
        "latent_dim": 20 if size > 100 else latent_dim,
        "epochs": min(
            max(math.ceil(recipe.steps / steps_per_epoch), _MIN_EPOCHS), recipe.max_epochs
        ),
        "learning_rate": recipe.learning_rate,
        "weight_decay": recipe.weight_decay,
    }
    settings = Settings.check(**defaults | options.model_dump(exclude_none=True))
    if components.kl_weight is None:
        return settings
    weights = probe_kl_schedule(components.kl_weight, settings.epochs * steps_per_epoch)
    return settings.replace(kl_weight=weights[-1])


def choose_likelihood(
    options: TrainOptions, source: Source, layout: Layout, values: ValueSummary
) -> LikelihoodName | None:
    """The likelihood that the user named, or else the default. A custom one has no name."""
    if options.likelihood or "likelihood" in options.own:
        return options.likelihood
    if options.types or source.labels:
        return "mixed"
    if layout.kind != "table":
        return "bernoulli" if layout.kind == "image" and values.two_valued else "gaussian"
    if options.network == "linear" or options.pixel_range or not allows_mixed(options):
        return "gaussian"
    is_wide = layout.shape[0] >= _MIN_COUNT_COLUMNS and values.zero_fraction >= _MIN_ZERO_FRACTION
    # A greatest value of 255 is that of flattened pixels.
    if (source.is_sparse or (is_wide and values.high != 255)) and not values.has_missing:
        if values.two_valued:
            return "bernoulli"
        if values.is_integral and 0 <= values.low <= values.high <= MAX_FLOAT32_INTEGER:
            return "multinomial"
    return "gaussian" if source.is_sparse or layout.shape[0] > _MAX_MIXED_COLUMNS else "mixed"
