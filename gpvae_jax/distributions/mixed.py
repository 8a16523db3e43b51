"""A likelihood for a table's row, in which each column has its own type.

A column has *levels*, a *body*, or both. Each level is a value with a mass, and a softmax chooses
among them and the body. The body is a logistic distribution of t(x) = (asinh x − centre) / spread,
truncated below. It gives a density, or for whole numbers the mass of each number's bin.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpvae_jax.distributions.likelihoods import Likelihood
from gpvae_jax.keys import Key

# Each cell has this probability of following its column's marginal distribution, and as much of
# being outside the column's support. No cell's score is then far below what its rarity explains.
CONTAMINATION = 1e-5
_UNIT_SCALE = math.sqrt(3) / math.pi  # That of a logistic with variance 1.
_MIN_SCALE = 0.005
_MAX_LOGIT = 30.0
_MAX_ASINH = 60.0  # Its sinh is finite in float32.
_NARROW_BIN = 0.01
_SOFT_LIMIT = 5.0


@dataclasses.dataclass(frozen=True, eq=False)
class ColumnArrays:
    """The columns of a table, on the model's scale. The first seven have an entry for each column.

    Attributes:
        has_body: whether the column has values other than its levels.
        is_ordered: whether its values are amounts, and not the indices of categories.
        centre: the mean of asinh x.
        spread: its standard deviation.
        step: the distance between whole numbers, or 0 for a density.
        minimum: the least value of the body, which may be −inf.
        log_jacobian: converts a density to the data's own units.
        level_column: for each level, the index of its column, in ascending order.
        level_value: its value.
        level_logit: the log of its frequency, relative to that of the body if there is one.
    """

    has_body: np.ndarray
    is_ordered: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    step: np.ndarray
    minimum: np.ndarray
    log_jacobian: np.ndarray
    level_column: np.ndarray
    level_value: np.ndarray
    level_logit: np.ndarray

    @functools.cached_property
    def is_amount(self) -> np.ndarray:
        """Whether a mean summarizes each column. One with two levels is like a category."""
        level_counts = np.bincount(self.level_column, minlength=len(self.step))
        return self.is_ordered & (self.has_body | (level_counts > 2))

    def standardize(self, x: Array) -> Array:
        """t(x) for one row."""
        return (jnp.arcsinh(x) - self.centre) / self.spread

    def match_levels(self, x: Array) -> Array:
        """For each level, whether the row `x` has it, up to rounding."""
        step = self.step[self.level_column]
        tolerance = 1e-5 * np.maximum(np.abs(self.level_value), 1)
        tolerance = np.minimum(tolerance, np.where(step > 0, step / 4, np.inf))
        return jnp.abs(x[self.level_column] - self.level_value) <= tolerance

    def make_features(self, x: Array) -> Array:
        """An encoder's input for the row `x`: amounts, missing values, and one-hot levels."""
        is_missing, matches = jnp.isnan(x), self.match_levels(x)
        return jnp.concatenate([self.compute_amounts(x), is_missing, matches])

    def compute_amounts(self, x: Array) -> Array:
        """t(x) with its outliers compressed, and 0 for a category or a missing value."""
        amounts = compress_outliers(self.standardize(x))
        return jnp.where(self.is_ordered & ~jnp.isnan(x), amounts, 0)

    def sum_levels(self, values: Array) -> Array:
        """Sums one value for each level to one for each column."""
        return jax.ops.segment_sum(values, self.level_column, len(self.step), True)

    def select_levels(self, scores: Array, body_scores: Array | float, body: Array) -> Array:
        """For each column, the level with the highest score, or `body` if that scores higher."""
        find_max = functools.partial(
            jax.ops.segment_max, segment_ids=self.level_column, num_segments=len(self.step)
        )
        best = find_max(scores)
        level = find_max(jnp.where(scores == best[self.level_column], self.level_value, -jnp.inf))
        return jnp.where(self.has_body & (body_scores >= best), body, level)


def compress_outliers(x: Array) -> Array:
    """Nearly the identity for standardized values `x`, and logarithmic for their outliers."""
    return _SOFT_LIMIT * jnp.arcsinh(x / _SOFT_LIMIT)


def mixed(columns: ColumnArrays) -> Likelihood:
    """Builds the likelihood of a row. A decoder's output of zero gives the columns' marginals.

    Args:
        columns: their types. The decoder gives a location and a log scale for each column that has
            a body, and a logit for each level.

    Returns:
        The likelihood. Its densities are in the data's own units.
    """
    functions = _score_row, _sample_row, _compute_centre
    log_prob, sample, mean = (functools.partial(each, columns) for each in functions)
    size = 2 * int(columns.has_body.sum()) + len(columns.level_value)
    return Likelihood(log_prob, sample, mean, support="mixed", output_size=size)


def _split_output(columns: ColumnArrays, output: Array) -> tuple[Array, Array, Array]:
    """The location and scale for each column, and the logit of each level."""
    indices = np.flatnonzero(columns.has_body)
    location, log_scale, logits = jnp.split(output, [len(indices), 2 * len(indices)])
    location, log_scale = (
        jnp.zeros(len(columns.step), output.dtype).at[indices].set(each, unique_indices=True)
        for each in (location, log_scale)
    )
    scale = _MIN_SCALE + _UNIT_SCALE * jnp.exp(jnp.minimum(log_scale, _MAX_LOGIT))
    return location, scale, jnp.clip(logits + columns.level_logit, -_MAX_LOGIT, _MAX_LOGIT)


def _get_lower_edge(columns: ColumnArrays) -> Array:
    """t at the point where each body is truncated."""
    return jnp.maximum(columns.standardize(columns.minimum - columns.step / 2), -1e4)


def _score_row(columns: ColumnArrays, params: Any, output: Array, x: Array) -> Array:
    is_whole, matches = columns.step > 0, columns.match_levels(x)
    is_level = columns.sum_levels(1.0 * matches) > 0
    steps = x / np.where(is_whole, columns.step, 1)
    is_body = columns.has_body & (x >= columns.minimum)
    is_body &= jnp.where(is_whole, steps == jnp.round(steps), ~is_level)
    slope = jax.lax.rsqrt(1 + x**2) / columns.spread
    low, high = (columns.standardize(x + sign * columns.step / 2) for sign in (-1, 1))
    # In a narrow bin the difference would cancel, and the slope is constant.
    width = jnp.where(slope * columns.step < _NARROW_BIN, slope * columns.step, high - low)

    def score(output: Array) -> Array:
        location, scale, logits = _split_output(columns, output)
        start, length = (low - location) / scale, width / scale
        # σ(b) − σ(a) = σ(b) σ(−a) (1 − exp(a − b)), and a density is its limit.
        factor = jnp.where(is_whole, -jnp.expm1(-length), slope / scale)
        body = jax.nn.log_sigmoid(start + length) + jax.nn.log_sigmoid(-start) + jnp.log(factor)
        body -= jax.nn.log_sigmoid((location - _get_lower_edge(columns)) / scale)
        weights = jnp.exp(logits)
        level = jnp.log(jnp.where(is_level, columns.sum_levels(weights * matches), 1))
        # A whole number can come from a level and from the body.
        level += jnp.where(is_body & is_level, jax.nn.softplus(body - level), 0)
        total = columns.sum_levels(weights) + columns.has_body
        return jnp.where(is_level, level, body) - jnp.log(total)

    log_contamination = math.log(CONTAMINATION)
    inside = jnp.logaddexp(
        math.log1p(-2 * CONTAMINATION) + score(output),
        log_contamination + score(jnp.zeros_like(output)),
    )
    # The outcome "any other value" is spread over t, so that a far value scores below a near one.
    distance = jnp.where(columns.is_ordered, jnp.abs(columns.standardize(x)), 0)
    inside += jnp.where(is_whole | is_level, 0, columns.log_jacobian)
    return jnp.where(is_level | is_body, inside, log_contamination - distance)


def _sample_row(columns: ColumnArrays, key: Key, params: Any, output: Array) -> Array:
    location, scale, logits = _split_output(columns, output)
    body_key, choice_key = jax.random.split(key)
    log_survival = -jax.random.exponential(body_key, location.shape)
    noise = jax.random.gumbel(choice_key, (len(logits) + len(location),))
    body = _compute_quantile(columns, location, scale, log_survival)
    return columns.select_levels(logits + noise[: len(logits)], noise[len(logits) :], body)


def _compute_centre(columns: ColumnArrays, params: Any, output: Array) -> Array:
    """The most probable level, or the median of the body if that is more probable."""
    location, scale, logits = _split_output(columns, output)
    median = _compute_quantile(columns, location, scale, math.log(0.5))
    return columns.select_levels(logits, jnp.zeros_like(median), median)


def _compute_quantile(
    columns: ColumnArrays, location: Array, scale: Array, log_survival: Array | float
) -> Array:
    """The value of each body that is exceeded with probability exp(`log_survival`)."""
    log_survival += jax.nn.log_sigmoid((location - _get_lower_edge(columns)) / scale)
    log_survival = jnp.minimum(log_survival, -1e-7)
    t = location + scale * (jnp.log(-jnp.expm1(log_survival)) - log_survival)
    x = jnp.sinh(jnp.clip(columns.centre + columns.spread * t, -_MAX_ASINH, _MAX_ASINH))
    step = np.where(columns.step > 0, columns.step, 1)
    return jnp.maximum(jnp.where(columns.step > 0, step * jnp.round(x / step), x), columns.minimum)
