"""Builds a model from settings, and from custom components."""

import functools
import math

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpvae_jax import networks
from gpvae_jax.data.columns.scaling import ColumnScaling
from gpvae_jax.data.dataset import Description
from gpvae_jax.data.scaling import Scaling
from gpvae_jax.distributions import Likelihood, likelihoods, mixed
from gpvae_jax.distributions.likelihoods import Support
from gpvae_jax.errors import InputError
from gpvae_jax.methods import Method, Parts, registry
from gpvae_jax.methods.core.parts import get_output_shape
from gpvae_jax.runs.components import CustomComponents
from gpvae_jax.runs.settings import Settings

_SUPPORT: dict[str | None, Support] = {
    "mixed": "mixed",
    "gaussian": "real",
    "bernoulli": "binary",
    "logistic": "8-bit",
    "poisson": "counts",
    "negative-binomial": "counts",
    "multinomial": "counts",
}
_FOUR_CONVOLUTIONS_FROM = 64


def get_support(likelihood: str | None, components: CustomComponents) -> Support:
    """The kind of values that the custom likelihood takes, or else the named one."""
    return components.likelihood.support if components.likelihood else _SUPPORT[likelihood]


def build_method(
    settings: Settings, description: Description, components: CustomComponents
) -> Method:
    """The method with all its parts, without weights."""
    layout = description.layout
    likelihood = components.likelihood or _build_likelihood(settings, description)
    trunk, decoder = _build_networks(
        settings, description, get_output_shape(layout.shape, likelihood)
    )
    design = layout.kind, settings.network, settings.likelihood
    is_linear_gaussian = design == ("table", "linear", "gaussian")
    parts = Parts(
        shape=layout.shape,
        latent_dim=settings.latent_dim,
        trunk=components.trunk or trunk,
        decoder=components.decoder or decoder,
        likelihood=likelihood,
        prior=components.prior,
        encoder_input=functools.partial(_compute_encoder_input, description.scaling, settings),
        log_jacobian=description.scaling.log_jacobian(layout.shape),
        frozen_decoder=settings.decoder_from is not None,
        is_factor_analysis=is_linear_gaussian and not (components.decoder or components.prior),
    )
    return registry.build(settings.method, parts, components.method)


def _build_likelihood(settings: Settings, description: Description) -> Likelihood:
    scaling = description.scaling
    if settings.variance is not None:
        if settings.likelihood != "gaussian":
            raise InputError(
                f"`variance` needs `likelihood='gaussian'`, not {settings.likelihood}."
            )
        return likelihoods.gaussian(settings.variance / jnp.array(scaling.scale) ** 2)
    if isinstance(scaling, ColumnScaling):
        return mixed.mixed(scaling.arrays)
    match settings.likelihood:
        case "bernoulli":
            return likelihoods.bernoulli()
        case "logistic":
            return likelihoods.logistic()
        case "poisson":
            return likelihoods.poisson(_get_typical_counts(scaling))
        case "negative-binomial":
            return likelihoods.negative_binomial(_get_typical_counts(scaling))
        case "multinomial":
            return likelihoods.multinomial(_get_typical_counts(scaling))
    return likelihoods.gaussian("shared" if description.layout.kind == "image" else "per-column")


def _get_typical_counts(scaling: Scaling) -> Array:
    return jnp.array(np.expm1(scaling.input_mean) + 0.01)


def _build_networks(
    settings: Settings, description: Description, shape: tuple[int, ...]
) -> tuple[nn.Module, nn.Module]:
    def scale_widths(*widths: int) -> tuple[int, ...]:
        return tuple(max(round(width * settings.encoder_width), 1) for width in widths)

    layout, is_image = description.layout, description.layout.kind == "image"
    if settings.network == "linear":
        if description.scaling.has_missing:
            return networks.FactorTrunk(settings.latent_dim), networks.LinearDecoder(shape)
        return networks.LinearTrunk(), networks.LinearDecoder(shape)
    if settings.network == "mlp" and settings.likelihood == "mixed":
        return networks.ResidualTrunk(*scale_widths(128)), networks.ResidualDecoder(shape)
    if settings.network == "mlp":
        hidden = (256, 256) if math.prod(layout.shape) > 100 else (128, 128)
        trunk = networks.MLPTrunk(scale_widths(*hidden), shortcut=not is_image)
        return trunk, networks.MLPDecoder(shape, hidden, shortcut=not is_image)
    if not is_image:
        raise InputError(
            f"`network='conv'` needs images, not a {layout.kind}. Use `network='mlp'`."
        )
    height, width, colours = layout.shape
    channels = (32, 32, 64, 64) if max(height, width) >= _FOUR_CONVOLUTIONS_FROM else (32, 32, 64)
    dense = 256 if colours == 1 else 512
    return (
        networks.ConvTrunk(scale_widths(*channels), *scale_widths(dense)),
        networks.ConvDecoder(shape, channels, dense),
    )


def _compute_encoder_input(scaling: Scaling, settings: Settings, x: Array) -> Array:
    """Standardized values, in which a missing value is its column's mean."""
    if settings.likelihood == "mixed":
        return scaling.encoder_input(x)
    if settings.likelihood == "multinomial":
        return _normalize_counts(scaling, x)
    values = scaling.encoder_input(x)
    if settings.network != "linear" and not scaling.pixels:
        values = mixed.compress_outliers(values)
    if settings.layout != "table":
        return values
    values = jnp.where(jnp.isnan(x), 0, values)
    return jnp.concatenate([values, jnp.isnan(x)], axis=-1) if scaling.has_missing else values


def _normalize_counts(scaling: Scaling, x: Array) -> Array:
    """log(1 + x) at a typical total, centred. Scaling each column would amplify the rare ones."""
    factor = _get_typical_counts(scaling).sum() / jnp.maximum(x.sum(axis=-1, keepdims=True), 1)
    return jnp.log1p(factor * x) - jnp.broadcast_to(jnp.array(scaling.input_mean), x.shape)
