"""Combines the predictions of the networks and of the Gaussian."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpvae_jax.data.source import Rows
from gpvae_jax.devices import mapping
from gpvae_jax.distributions.mixed import ColumnArrays
from gpvae_jax.predictor.gaussian import predict_cells
from gpvae_jax.predictor.networks import ColumnNetworks

# Before its transform, the largest ordinary values of a skewed column would dominate the scores.
_MAX_PLAIN_BLAME = 25
_VALUES_PER_ROW = 256  # This gives chunks that are large enough to hide their dispatch.


@dataclasses.dataclass(frozen=True, eq=False)
class ColumnPredictor:
    """Its functions take compact rows, and each row's results depend on that row alone.

    Attributes:
        columns: the types of the columns.
        params: the weights of `ColumnNetworks`.
        moments: the least, greatest, mean and standard deviation of each column's amounts on the
            model's scale, without its sentinels.
        covariances: for each space of `predictor.networks`, those of `predictor.gaussian`.
        gaussian_weights: for each space and column, the Gaussian's weight in a prediction.
        typical_errors: for each space and column, the mean absolute error on held-out rows.
    """

    columns: ColumnArrays
    params: dict[str, np.ndarray]
    moments: np.ndarray
    covariances: np.ndarray
    gaussian_weights: np.ndarray
    typical_errors: np.ndarray

    @classmethod
    def from_arrays(
        cls, columns: ColumnArrays, arrays: Mapping[str, np.ndarray]
    ) -> "ColumnPredictor":
        """The inverse of `to_arrays`."""
        params = {name: arrays[name] for name in ColumnNetworks(columns).get_shapes()}
        return cls(columns, params, *(arrays[field.name] for field in dataclasses.fields(cls)[2:]))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """All that was fitted, by name."""
        fields = dataclasses.fields(self)[2:]
        return self.params | {field.name: getattr(self, field.name) for field in fields}

    def compute_centres(self, rows: Rows) -> np.ndarray:
        """For each cell of `rows`, its expected amount or its most probable level."""
        low, high, mean, std = self.moments
        chunks = [
            np.where(self.columns.is_amount, np.clip(mean + std * amounts[:, 0], low, high), modes)
            for amounts, _, modes, _ in self._iterate_predictions(rows)
        ]
        return np.concatenate(chunks, dtype=np.float32)

    def compute_blame(self, rows: Rows) -> np.ndarray:
        """For each cell of `rows`, its squared error in typical errors, or NaN if it has none.

        That is a mean over both spaces. A category has −2 log p instead, on the same scale.
        """
        chunks = []
        for amounts, targets, _, surprisal in self._iterate_predictions(rows):
            plain, transformed = (((amounts - targets) / self.typical_errors) ** 2).swapaxes(0, 1)
            squares = (np.minimum(plain, _MAX_PLAIN_BLAME) + transformed) / 2
            chunks.append(np.where(self.columns.is_amount, squares, 2 * surprisal))
        return np.concatenate(chunks, dtype=np.float32)

    def _iterate_predictions(self, rows: Rows) -> Iterator[tuple[np.ndarray, ...]]:
        """Yields the predicted amounts, their targets, the most probable levels and surprisals."""
        for _, (amounts, targets, modes, surprisal) in mapping.iterate_chunks(
            _predict_batch,
            (ColumnNetworks(self.columns),),
            (self.params, self.moments),
            rows.__getitem__,
            len(rows),
            mapping.get_pass_size(_VALUES_PER_ROW),
        ):
            differences = predict_linearly(self.covariances, targets) - amounts
            yield amounts + self.gaussian_weights * differences, targets, modes, surprisal


def predict_linearly(covariances: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The Gaussian's predictions of `targets`, which have the shape (rows, 2, columns)."""
    return np.stack([*map(predict_cells, covariances, targets.swapaxes(0, 1))], axis=1)


def compute_targets(columns: ColumnArrays, moments: Array, x: Array) -> Array:
    """The row `x` in both spaces, with NaN for a missing value, a sentinel or a category."""
    low, high, mean, std = moments
    is_sentinel = (columns.sum_levels(1.0 * columns.match_levels(x)) > 0) & ((x < low) | (x > high))
    targets = jnp.stack([(jnp.clip(x, low, high) - mean) / std, columns.compute_amounts(x)])
    return jnp.where((jnp.isnan(x) | is_sentinel | ~columns.is_amount)[None], jnp.nan, targets)


def _predict_batch(networks: ColumnNetworks, shared: Any, x: Array) -> tuple[Array, ...]:
    (params, moments), columns = shared, networks.columns

    def summarize(amounts: Array, probabilities: Array, x: Array) -> tuple[Array, ...]:
        modes = columns.select_levels(probabilities, -1, x)
        surprisal = jnp.where(jnp.isnan(x), jnp.nan, networks.compute_surprisal(probabilities, x))
        return amounts, compute_targets(columns, moments, x), modes, surprisal

    amounts, probabilities = (each.mean(axis=0) for each in networks.apply(params, x))
    return jax.vmap(summarize)(amounts, probabilities, x)
