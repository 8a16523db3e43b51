import jax
import numpy as np

from gpvae_jax.data.columns.column import Column, stack_columns
from gpvae_jax.predictor import gaussian
from gpvae_jax.predictor.networks import ColumnNetworks


def simulate_rows(row_count, column_count):
    random = np.random.default_rng(0)
    covariance = 0.8 ** np.abs(np.subtract.outer(*[np.arange(column_count)] * 2))
    x = random.multivariate_normal(np.zeros(column_count), covariance, row_count)
    return np.where(random.random(x.shape) < 0.3, np.nan, x), covariance


def test_each_cell_gets_its_conditional_mean_given_the_other_observed_cells():
    x, covariance = simulate_rows(20, 5)
    predictions = gaussian.predict_cells(covariance[None], x)
    for row, column in np.ndindex(x.shape):
        given = ~np.isnan(x[row]) & (np.arange(5) != column)
        weights = np.linalg.solve(covariance[given][:, given], covariance[given, column])
        np.testing.assert_allclose(predictions[row, column], x[row, given] @ weights, atol=1e-9)


def test_the_covariance_of_each_block_is_recovered_from_incomplete_rows():
    x, covariance = simulate_rows(1000, 51)
    first, second = gaussian.fit_covariance(x)
    assert np.abs(first - covariance[:26, :26]).mean() < 0.04
    assert np.abs(second[:25, :25] - covariance[26:, 26:]).mean() < 0.04


def test_a_network_sees_every_column_but_its_own():
    columns = [
        Column(type="real", levels=(0,), counts=(1, 1)),
        Column(type="category", levels=(0, 1), labels=("a", "b"), counts=(1, 1, 0)),
        Column(type="count"),
    ]
    networks, random = ColumnNetworks(stack_columns(columns)), np.random.default_rng(0)
    params = {name: random.normal(0, 0.2, each) for name, each in networks.get_shapes().items()}
    x = np.concatenate([np.zeros((1, 3)), np.eye(3), np.diag([np.nan] * 3)])
    amounts, probabilities = jax.jit(networks.apply)(params, x)
    outputs = np.stack([amounts[0, :, 0, 0], probabilities[0, :, 1], amounts[0, :, 1, 2]], axis=1)
    assert np.array_equal(np.abs(outputs[1:] - outputs[0]) < 1e-6, np.tile(np.eye(3), (2, 1)))
