import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

from gpvae_jax.data.columns.column import Column, stack_columns
from gpvae_jax.distributions import likelihoods, mixed
from tests.synthetic_data import within_errors

BODY = {"shift": 3.0, "scale": 8.0, "centre": 0.1, "spread": 0.3}
COLUMNS = [
    Column(type="real", **BODY),
    Column(type="positive", **BODY),
    Column(type="positive", levels=(-999, 0), counts=(1, 2, 3), **BODY),
    Column(type="integer", **BODY),
    Column(type="count", **BODY),
    Column(type="count", levels=(0, 5), counts=(3, 1, 4), **BODY),
    Column(type="ordinal", levels=(1, 2, 4), counts=(1, 2, 3, 0), **BODY),
    Column(type="category", levels=(1, 2, 4), labels=("a", "b", "c"), counts=(1, 2, 3, 0)),
    Column(type="constant", levels=(7,), counts=(9, 0), shift=7),
]
LIKELIHOOD = mixed.mixed(stack_columns(COLUMNS))
OUTPUT = jnp.array(np.random.default_rng(0).normal(0, 0.5, LIKELIHOOD.output_size))


@functools.cache
def compile_scores():
    return jax.jit(jax.vmap(LIKELIHOOD.log_prob, (None, None, 0)))


def compute_probabilities(index, values, output=OUTPUT):
    """The masses or densities of stored `values` in one column. Padding saves compilations."""
    x = np.zeros((8000, len(COLUMNS)), np.float32)
    x[: len(values), index] = COLUMNS[index].to_model_scale(np.asarray(values, float))
    return np.exp(np.float64(compile_scores()({}, output, x)[: len(values), index]))


@functools.cache
def draw_rows():
    keys = jax.random.split(jax.random.key(0), 20_000)
    return np.asarray(jax.jit(jax.vmap(LIKELIHOOD.sample, (0, None, None)))(keys, {}, OUTPUT))


@pytest.mark.parametrize("index", range(len(COLUMNS)), ids=lambda index: COLUMNS[index].type)
def test_each_column_is_normalized_and_agrees_with_its_samples(index):
    column, points = COLUMNS[index], np.array(COLUMNS[index].levels, float)
    if column.type in ("integer", "count"):
        points = np.arange(-3000 if column.type == "integer" else 0, 3000)
    masses = compute_probabilities(index, points)
    samples, total, below = draw_rows()[:, index], masses.sum(), masses[points <= 4].sum()
    if column.type in ("real", "positive"):
        grid = np.sinh(np.linspace(-6 if column.type == "real" else 1e-3, 9, 8000))
        cumulative = integrate.cumulative_trapezoid(compute_probabilities(index, grid), grid)
        total, below = total + cumulative[-1], below + np.interp(4, grid[1:], cumulative)
    assert total == pytest.approx(1, abs=5e-4)
    assert within_errors(
        samples <= column.to_model_scale(np.array([4.0])), below / total, errors=4.5
    )
    for level in column.levels:
        is_level = samples == column.to_model_scale(np.array([level], float))
        assert within_errors(is_level, compute_probabilities(index, [level])[0] / total)


def test_a_body_is_a_transformed_logistic_in_the_units_of_the_data():
    x = np.array([-20, 0.5, 3, 40])
    t = (np.arcsinh((x - 3) / 8) - 0.1) / 0.3
    expected = stats.logistic.pdf(t, scale=3**0.5 / np.pi + 0.005) / (0.3 * np.hypot(8, x - 3))
    actual = compute_probabilities(0, x, jnp.zeros_like(OUTPUT))
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_a_confident_decoder_cannot_make_one_cell_dominate():
    marginal = compute_probabilities(4, [30], jnp.zeros_like(OUTPUT))
    confident = compute_probabilities(4, [30], jnp.full_like(OUTPUT, -20))
    assert confident == pytest.approx(mixed.CONTAMINATION * marginal, rel=1e-3)


@pytest.mark.parametrize(("index", "value"), [(1, -1), (4, 2.5), (6, 3), (7, 9), (8, 7.5)])
def test_a_value_outside_the_support_is_an_outlier(index, value):
    assert 0 < compute_probabilities(index, [value])[0] <= 1.001 * mixed.CONTAMINATION


def test_a_huge_count_has_the_mass_of_its_density():
    def score(column_type):
        column = Column(type=column_type, scale=2.0**30)
        x = jnp.array(column.to_model_scale(np.array([3e9])))
        return mixed.mixed(stack_columns([column])).log_prob({}, jnp.zeros(2), x)[0]

    count, density = jax.jit(lambda: (score("count"), score("positive")))()
    assert float(count) == pytest.approx(float(density), abs=1e-3)


def test_the_multinomial_is_normalized_over_totals_and_agrees_with_scipy_and_its_samples():
    typical, output = jnp.array([0.5, 1.5]), jnp.array([0.3, -0.2])
    likelihood, params = likelihoods.multinomial(typical), {"total_location": 0.0}
    params["total_log_scale"] = -0.05
    rows = np.indices((150, 150), float).reshape(2, -1).T
    scores = jax.jit(jax.vmap(lambda x: likelihood.log_prob(params, output, x).sum()))(rows)
    masses, totals = np.exp(np.float64(scores)), rows.sum(axis=1)
    assert masses.sum() == pytest.approx(1, abs=1e-4)
    proportions = special.softmax(np.float64(output) + np.log(np.float64(typical)))
    expected = stats.multinomial.pmf(rows[totals == 7], 7, proportions)
    np.testing.assert_allclose(masses[totals == 7] / masses[totals == 7].sum(), expected, 1e-4)
    keys = jax.random.split(jax.random.key(0), 5000)
    samples = jax.jit(jax.vmap(lambda key: likelihood.sample(key, params, output)))(keys)
    assert within_errors(samples, masses @ rows)
