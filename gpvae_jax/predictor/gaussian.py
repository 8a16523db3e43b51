"""A Gaussian over a table's columns, which is exact for linear relations under any missing values.

A wide table is divided into blocks of columns, so that the time is linear in their number.
"""

import numpy as np

_MAX_BLOCK_SIZE = 48
_ITERATIONS = 6
_MAX_ROWS = 1024
_MIN_RIDGE, _PRIOR_ROWS = 1e-4, 3


def get_block_shape(column_count: int) -> tuple[int, int]:
    """The number of blocks, and their size."""
    block_count = -(-column_count // _MAX_BLOCK_SIZE)
    return block_count, -(-column_count // block_count)


def fit_covariance(rows: np.ndarray) -> np.ndarray:
    """Fits by expectation maximization.

    Args:
        rows: of shape (rows, columns), with a mean near 0, a variance near 1 and NaN if missing.

    Returns:
        The covariance of each block.
    """
    blocks = _split_blocks(rows[:_MAX_ROWS])
    identity = np.eye(blocks.shape[-1])
    ridge = (_MIN_RIDGE + _PRIOR_ROWS / blocks.shape[1] ** 1.5) * identity
    covariances = np.tile(identity, (len(blocks), 1, 1))
    for covariance, x in zip(covariances, blocks, strict=True):
        for _ in range(_ITERATIONS):
            precisions, weights = _solve_observed(covariance, x)
            change = weights.T @ weights / len(x) - precisions.mean(axis=0)
            covariance += covariance @ change @ covariance + ridge
    return covariances


def predict_cells(covariances: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The conditional mean of each cell of `rows`, given the other observed cells of its row."""
    predictions = []
    for covariance, x in zip(covariances, _split_blocks(rows), strict=True):
        precisions, weights = _solve_observed(covariance, x)
        diagonal = np.where(np.isnan(x), 1, precisions.diagonal(0, 1, 2))
        predictions.append(np.where(np.isnan(x), weights @ covariance, x - weights / diagonal))
    return np.concatenate(predictions, axis=1)[:, : rows.shape[1]]


def _split_blocks(rows: np.ndarray) -> np.ndarray:
    count, size = get_block_shape(rows.shape[1])
    padded = np.pad(rows, ((0, 0), (0, count * size - rows.shape[1])), constant_values=np.nan)
    return padded.reshape(len(rows), count, size).swapaxes(0, 1).astype(float)


def _solve_observed(covariance: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the precision of its observed cells and its product with them, padded by 0."""
    patterns, indices = np.unique(~np.isnan(x), axis=0, return_inverse=True)
    masks = patterns[:, :, None] & patterns[:, None]
    precisions = (np.linalg.inv(np.where(masks, covariance, np.eye(x.shape[1]))) * masks)[indices]
    return precisions, np.matvec(precisions, np.nan_to_num(x))
