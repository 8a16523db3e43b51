"""Normalized likelihoods p(x | z), as functions of a decoder's output."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.scipy.special import betaln, gammaln
from jaxtyping import Array, Float, Shaped

from gpvae_jax.distributions.gaussian import LOG_TWO_PI
from gpvae_jax.distributions.shapes import check_shapes
from gpvae_jax.keys import Key

Support = Literal["real", "binary", "8-bit", "counts", "mixed"]

# Adam moves every parameter at about the same rate, which suits a weight but is too slow for a
# log variance that must change by several units. It is therefore stored divided by this factor.
_LOG_PARAMETER_SCALE = 10.0
_LEVELS = 255
# exp(20) exceeds the counts that float32 represents exactly.
_MAX_LOG_RATE = 20.0


def _init_empty(shape: tuple[int, ...]) -> dict[str, Array]:
    return {}


@dataclasses.dataclass(frozen=True)
class Likelihood:
    """A likelihood for one example, whose values are independent given the decoder's output.

    A model replaces a row's missing values with 0, and leaves their terms out.

    It can be pickled if its functions can, which is true of the built-in likelihoods.

    Attributes:
        log_prob: maps `(params, output, x)` to the log probabilities, in the shape of x.
        sample: maps `(key, params, output)` to a sample of x.
        mean: maps `(params, output)` to a central value of x, for reconstructions and plots.
        init: maps the shape of x to the likelihood's trainable parameters. The default has none.
        outputs: the number of decoder outputs for each value. They are concatenated along the
            last axis, so `jnp.split(output, outputs, axis=-1)` separates them.
        support: the domain of x. "real" is standardized, "binary" is 0 or 1, "8-bit" is scaled to
            [0, 1], "counts" are unscaled, and "mixed" is for the built-in likelihood of that name.
        output_size: the number of decoder outputs for a row, if `outputs` does not give it.
    """

    log_prob: Callable[[Any, Array, Array], Array]
    sample: Callable[[Key, Any, Array], Array]
    mean: Callable[[Any, Array], Array]
    init: Callable[[tuple[int, ...]], Any] = _init_empty
    outputs: int = 1
    support: Support = "real"
    output_size: int | None = None


def gaussian_log_prob(
    x: Shaped[Array, "*shape"], mean: Float[Array, "*shape"], variance: Float[Array, "..."] | float
) -> Float[Array, "*shape"]:
    """Computes log N(x; mean, variance) for each value.

    Args:
        x: the observations, of any shape.
        mean: the means, in the shape of `x`.
        variance: a scalar, or the variances in the shape of `x`.

    Returns:
        The log densities, in the shape of `x`.
    """
    check_shapes(x=x, mean=mean, variance=variance if jnp.ndim(variance) else x)
    return -0.5 * ((x - mean) ** 2 / variance + jnp.log(variance) + LOG_TWO_PI)


def bernoulli_log_prob(
    x: Shaped[Array, "*shape"], logits: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """Computes log Bernoulli(x; sigmoid(logits)) for each value.

    Args:
        x: zeros and ones, of any shape.
        logits: the log odds of a one, in the shape of `x`.

    Returns:
        The log masses, in the shape of `x`.
    """
    check_shapes(x=x, logits=logits)
    return x * logits - jax.nn.softplus(logits)


def logistic_log_prob(
    x: Shaped[Array, "*shape"], location: Float[Array, "*shape"], log_scale: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """Computes the log mass of a logistic in the bin of each value. The edge bins are unbounded.

    Args:
        x: values in 0, 1/255, …, 1, of any shape.
        location: the logistic's mean, in the shape of `x`.
        log_scale: the log of its scale, in the shape of `x`.

    Returns:
        The log masses, in the shape of `x`.
    """
    check_shapes(x=x, location=location, log_scale=log_scale)
    half_bin = 0.5 / _LEVELS
    inverse_scale = jnp.exp(-log_scale)
    log_cdf = jax.nn.log_sigmoid((x + half_bin - location) * inverse_scale)
    log_survival = jax.nn.log_sigmoid((location - x + half_bin) * inverse_scale)
    # σ(b) − σ(a) = σ(b) σ(−a) (1 − exp(a − b)), which does not cancel in the tails.
    inner = log_cdf + log_survival + jnp.log(-jnp.expm1(-2 * half_bin * inverse_scale))
    return jnp.where(x < half_bin, log_cdf, jnp.where(x > 1 - half_bin, log_survival, inner))


def poisson_log_prob(
    x: Shaped[Array, "*shape"], log_rate: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """Computes log Poisson(x; exp(log_rate)) for each value.

    Args:
        x: counts, of any shape.
        log_rate: the log of the mean, in the shape of `x`.

    Returns:
        The log masses, in the shape of `x`.
    """
    check_shapes(x=x, log_rate=log_rate)
    # x·log_rate and log x! nearly cancel for large counts. Stirling's series removes their common
    # part before any rounding.
    large = jnp.maximum(x, 16)
    excess = log_rate - jnp.log(large)
    stirling = 0.5 * (LOG_TWO_PI + jnp.log(large)) + 1 / (12 * large) - 1 / (360 * large**3)
    direct = x * log_rate - jnp.exp(log_rate) - gammaln(x + 1)
    return jnp.where(x < 16, direct, large * (excess - jnp.expm1(excess)) - stirling)


def negative_binomial_log_prob(
    x: Shaped[Array, "*shape"],
    log_mean: Float[Array, "*shape"],
    log_dispersion: Float[Array, "*shape"],
) -> Float[Array, "*shape"]:
    """Computes the log mass under a negative binomial with variance mean + mean² · dispersion.

    Args:
        x: counts, of any shape.
        log_mean: the log of the mean, in the shape of `x`.
        log_dispersion: the log of the dispersion, in the shape of `x`.

    Returns:
        The log masses, in the shape of `x`.
    """
    check_shapes(x=x, log_mean=log_mean, log_dispersion=log_dispersion)
    size, log_odds = jnp.exp(-log_dispersion), log_mean + log_dispersion
    log_binomial = -betaln(x + 1, size) - jnp.log(x + size)
    return log_binomial + x * jax.nn.log_sigmoid(log_odds) + size * jax.nn.log_sigmoid(-log_odds)


def gaussian(
    variance: Literal["shared", "per-column"] | float | Array = "shared", floor: float = 1e-4
) -> Likelihood:
    """Builds a Gaussian likelihood whose mean is the decoder's output.

    Args:
        variance: "shared" for one learned variance, "per-column" for one for each entry of the
            last axis, or a fixed value: a scalar or an array of shape `(columns,)`.
        floor: added to a learned variance, so that a constant column's density is bounded.

    Returns:
        The likelihood, for real values.
    """
    get_variance = partial(_compute_variance, variance, floor)
    return Likelihood(
        partial(_score_gaussian, get_variance),
        partial(_sample_gaussian, get_variance),
        _compute_gaussian_mean,
        partial(_init_log_variance, variance) if isinstance(variance, str) else _init_empty,
    )


def bernoulli() -> Likelihood:
    """Builds a Bernoulli likelihood whose logits are the decoder's output.

    Returns:
        The likelihood, for binary values.
    """
    functions = _score_bernoulli, _sample_bernoulli, _compute_bernoulli_mean
    return Likelihood(*functions, support="binary")


def logistic() -> Likelihood:
    """Builds a discretized logistic likelihood, with a location and a scale from the decoder.

    Returns:
        The likelihood, for 8-bit values.
    """
    functions = _score_logistic, _sample_logistic, _compute_logistic_mean
    return Likelihood(*functions, outputs=2, support="8-bit")


def poisson(typical: float | Array = 1.0) -> Likelihood:
    """Builds a Poisson likelihood with the rate typical · exp(output).

    Args:
        typical: the rate at an output of zero: a scalar or an array of shape `(columns,)`.

    Returns:
        The likelihood, for counts.
    """
    log_prob, sample = partial(_score_poisson, typical), partial(_sample_poisson, typical)
    return Likelihood(log_prob, sample, partial(_compute_rate, typical), support="counts")


def negative_binomial(typical: float | Array = 1.0) -> Likelihood:
    """Builds a negative binomial likelihood, with a learned dispersion for each column.

    Args:
        typical: the mean at an output of zero: a scalar or an array of shape `(columns,)`. The
            mean is typical · exp(output).

    Returns:
        The likelihood, for overdispersed counts.
    """
    return dataclasses.replace(
        poisson(typical),
        log_prob=partial(_score_negative_binomial, typical),
        sample=partial(_sample_negative_binomial, typical),
        init=_init_log_dispersion,
    )


def multinomial(typical: Array) -> Likelihood:
    """Builds p(total) p(x | total, z) for a row of counts, which can have no missing value.

    The counts are multinomial, with proportions ∝ typical · exp(output). The total does not depend
    on the decoder, so the codes describe only the proportions. log(1 + total) follows a learned
    logistic distribution, of which each whole total takes one bin.

    Args:
        typical: a typical row, of shape `(columns,)`.

    Returns:
        The likelihood, for counts. The terms of the total are divided equally among the columns.
    """
    functions = _score_multinomial, _sample_multinomial, _compute_multinomial_mean
    log_prob, sample, mean = (partial(each, typical) for each in functions)
    return Likelihood(log_prob, sample, mean, _init_total, support="counts")


# The built-in likelihoods use module-level functions because closures cannot be pickled.


def _init_log_variance(variance: str, shape: tuple[int, ...]) -> dict[str, Array]:
    return {"log_variance": jnp.zeros({"shared": (), "per-column": shape[-1:]}[variance])}


def _compute_variance(variance: Any, floor: float, params: Any, output: Array) -> Array:
    if isinstance(variance, str):
        variance = floor + jnp.exp(_LOG_PARAMETER_SCALE * params["log_variance"])
    return jnp.broadcast_to(variance, output.shape if jnp.ndim(variance) else ())


def _score_gaussian(get_variance: Callable, params: Any, output: Array, x: Array) -> Array:
    return gaussian_log_prob(x, output, get_variance(params, output))


def _sample_gaussian(get_variance: Callable, key: Key, params: Any, output: Array) -> Array:
    return output + jnp.sqrt(get_variance(params, output)) * jax.random.normal(key, output.shape)


def _compute_gaussian_mean(params: Any, output: Array) -> Array:
    return output


def _score_bernoulli(params: Any, output: Array, x: Array) -> Array:
    return bernoulli_log_prob(x, output)


def _sample_bernoulli(key: Key, params: Any, output: Array) -> Array:
    return 1.0 * jax.random.bernoulli(key, jax.nn.sigmoid(output))


def _compute_bernoulli_mean(params: Any, output: Array) -> Array:
    return jax.nn.sigmoid(output)


def _split_logistic_output(output: Array) -> tuple[Array, Array]:
    location, log_scale = jnp.split(output, 2, axis=-1)
    # Zero gives a wide distribution at 0.5. The scale stays between a tenth of a bin and e².
    return 0.5 + 0.5 * location, -8 + 10 * jax.nn.sigmoid(0.4 * log_scale + 0.4)


def _score_logistic(params: Any, output: Array, x: Array) -> Array:
    return logistic_log_prob(x, *_split_logistic_output(output))


def _sample_logistic(key: Key, params: Any, output: Array) -> Array:
    location, log_scale = _split_logistic_output(output)
    value = location + jnp.exp(log_scale) * jax.random.logistic(key, location.shape)
    return jnp.round(jnp.clip(value, 0, 1) * _LEVELS) / _LEVELS


def _compute_logistic_mean(params: Any, output: Array) -> Array:
    return jnp.clip(_split_logistic_output(output)[0], 0, 1)


def _compute_log_rate(typical: float | Array, output: Array) -> Array:
    return jnp.minimum(output + jnp.broadcast_to(jnp.log(typical), output.shape), _MAX_LOG_RATE)


def _compute_rate(typical: float | Array, params: Any, output: Array) -> Array:
    return jnp.exp(_compute_log_rate(typical, output))


def _score_poisson(typical: float | Array, params: Any, output: Array, x: Array) -> Array:
    return poisson_log_prob(x, _compute_log_rate(typical, output))


def _sample_poisson(typical: float | Array, key: Key, params: Any, output: Array) -> Array:
    return _sample_counts(key, _compute_log_rate(typical, output))


def _sample_counts(key: Key, log_rate: Array) -> Array:
    return jax.random.poisson(key, jnp.exp(log_rate)).astype(log_rate.dtype)


def _init_log_dispersion(shape: tuple[int, ...]) -> dict[str, Array]:
    return {"log_dispersion": jnp.zeros(shape[-1:])}


def _compute_log_dispersion(params: Any, output: Array) -> Array:
    # Below 1e-3 the distribution is nearly a Poisson, and float32 loses its normalizer.
    value = jnp.logaddexp(_LOG_PARAMETER_SCALE * params["log_dispersion"], math.log(1e-3))
    return jnp.broadcast_to(value, output.shape)


def _score_negative_binomial(typical: float | Array, params: Any, output: Array, x: Array) -> Array:
    log_mean = _compute_log_rate(typical, output)
    return negative_binomial_log_prob(x, log_mean, _compute_log_dispersion(params, output))


def _sample_negative_binomial(typical: Any, key: Key, params: Any, output: Array) -> Array:
    gamma_key, count_key = jax.random.split(key)
    log_dispersion = _compute_log_dispersion(params, output)
    log_factor = jax.random.loggamma(gamma_key, jnp.exp(-log_dispersion)) + log_dispersion
    return _sample_counts(count_key, _compute_log_rate(typical, output) + log_factor)


def _init_total(shape: tuple[int, ...]) -> dict[str, Array]:
    return {"total_location": jnp.zeros(()), "total_log_scale": jnp.zeros(())}


def _compute_total_parameters(typical: Array, params: Any) -> tuple[Array, Array]:
    location = jnp.log1p(typical.sum()) + _LOG_PARAMETER_SCALE * params["total_location"]
    return location, 1e-3 + jnp.exp(_LOG_PARAMETER_SCALE * params["total_log_scale"] - 1)


def _compute_log_proportions(typical: Array, output: Array) -> Array:
    return jax.nn.log_softmax(output + jnp.log(typical))


def _score_multinomial(typical: Array, params: Any, output: Array, x: Array) -> Array:
    (location, scale), total = _compute_total_parameters(typical, params), x.sum()
    start, length = (jnp.log(total + 0.5) - location) / scale, jnp.log1p(1 / (total + 0.5)) / scale
    inner = jax.nn.log_sigmoid(-start) + jnp.log(-jnp.expm1(-length))
    log_total = jax.nn.log_sigmoid(start + length) + jnp.where(total > 0, inner, 0)
    # Independent Poisson counts, given their total, are multinomial. That form does not cancel.
    log_size = jnp.log(jnp.maximum(total, 1))
    values = poisson_log_prob(x, log_size + _compute_log_proportions(typical, output))
    return values + (log_total - poisson_log_prob(total, log_size)) / len(x)


def _sample_multinomial(typical: Array, key: Key, params: Any, output: Array) -> Array:
    total_key, count_key = jax.random.split(key)
    location, scale = _compute_total_parameters(typical, params)
    log_total = jnp.minimum(location + scale * jax.random.logistic(total_key), _MAX_LOG_RATE)
    total = jnp.maximum(jnp.round(jnp.expm1(log_total)), 0)
    proportions = jnp.exp(_compute_log_proportions(typical, output))
    return jax.random.multinomial(count_key, total, proportions)


def _compute_multinomial_mean(typical: Array, params: Any, output: Array) -> Array:
    """The expected counts in a row of the median total."""
    total = jnp.maximum(jnp.expm1(_compute_total_parameters(typical, params)[0]), 0)
    return total * jnp.exp(_compute_log_proportions(typical, output))
