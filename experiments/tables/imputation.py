"""Empties a fifth of a table's cells, and measures how well each method restores them."""

import functools
import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import KNNImputer

import gpvae_jax
from gpvae_jax.statistics.estimates import estimate_by_bootstrap

_MAX_ROWS, _HIDDEN_FRACTION = 6500, 0.2
_ROUNDS, _TREES = 4, 50


def compare(table: pd.DataFrame, seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Each method's error and seconds, on the columns that the model does not exclude."""
    random = np.random.default_rng(seed)
    table = table.sample(min(len(table), _MAX_ROWS), random_state=random)
    incomplete = table.mask(random.random(table.shape) < _HIDDEN_FRACTION)
    start = time.monotonic()
    run = gpvae_jax.train(incomplete, None, seed=seed, quiet=True, **settings)
    filled = gpvae_jax.impute(run, incomplete, quiet=True)
    seconds = {"ours": time.monotonic() - start}

    # Text and two-valued columns are categories, which every method gets as indices.
    levels = {
        name: pd.Index(column.dropna().unique())
        if column.nunique() <= 2 or not pd.api.types.is_numeric_dtype(column)
        else None
        for name, column in table[list(run.description.columns)].items()
    }
    sizes = np.array([0 if each is None else len(each) for each in levels.values()])
    truth, x, ours = (_to_matrix(each, levels) for each in (table, incomplete, filled))
    estimates = {"ours": ours}
    for name, method in {
        "missforest": impute_by_forests,
        "neighbours": impute_by_neighbours,
    }.items():
        start = time.monotonic()
        estimates[name] = method(x, sizes)
        seconds[name] = time.monotonic() - start
    is_hidden = np.isnan(x) & ~np.isnan(truth)
    squares = {
        name: np.where(sizes, each != truth, (each - truth) ** 2 / np.nanvar(truth, axis=0))
        for name, each in estimates.items()
    }

    def compute_error(name: str, rows: np.ndarray) -> float:
        """The mean over columns of the RMSE in standard deviations, or of the error rate."""
        means = np.ma.array(squares[name][rows], mask=~is_hidden[rows]).mean(axis=0)
        return float(np.ma.where(sizes, means, means**0.5).mean())

    statistics: dict[str, Any] = {
        name: functools.partial(compute_error, name) for name in estimates
    }
    statistics["ratio"] = lambda rows: (
        compute_error("ours", rows) / compute_error("missforest", rows)
    )
    figures = {
        name: estimate_by_bootstrap(each, np.arange(len(x))) for name, each in statistics.items()
    }
    return figures | {
        "shape": list(x.shape),
        **{f"{name}_seconds": round(each, 1) for name, each in seconds.items()},
    }


def impute_by_forests(x: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """MissForest (Stekhoven and Bühlmann, 2012), where `sizes` counts each column's categories."""
    is_missing = np.isnan(x)
    filled = np.where(
        is_missing, _from_one_hot(np.nanmean(_to_one_hot(x, sizes), axis=0)[None], sizes), x
    )
    order = [each for each in np.argsort(is_missing.sum(axis=0)) if is_missing[:, each].any()]
    for column in order * _ROUNDS:
        inputs = _to_one_hot(np.delete(filled, column, axis=1), np.delete(sizes, column))
        forest_type = RandomForestClassifier if sizes[column] else RandomForestRegressor
        rows, forest = is_missing[:, column], forest_type(_TREES, n_jobs=-1, random_state=0)
        filled[rows, column] = forest.fit(inputs[~rows], x[~rows, column]).predict(inputs[rows])
    return filled


def impute_by_neighbours(x: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The mean of the five nearest rows, with standardized numbers and one-hot categories."""
    scale = np.where(sizes, 1, np.nanstd(x, axis=0))
    return _from_one_hot(KNNImputer().fit_transform(_to_one_hot(x / scale, sizes)), sizes) * scale


def _to_matrix(table: pd.DataFrame, levels: dict[Any, Any]) -> np.ndarray:
    columns = [
        table[name]
        if each is None
        else np.where(table[name].isna(), np.nan, each.get_indexer(table[name]))
        for name, each in levels.items()
    ]
    return np.stack(columns, axis=1, dtype=float)


def _to_one_hot(x: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    columns = (
        np.where(np.isnan(column), np.nan, column == np.arange(size)) if size else column
        for column, size in zip(x.T[..., None], sizes, strict=True)
    )
    return np.concatenate([*columns], axis=1)


def _from_one_hot(x: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    parts = zip(np.split(x, np.cumsum(sizes.clip(1))[:-1], axis=1), sizes, strict=True)
    return np.stack([part.argmax(axis=1) if size else part[:, 0] for part, size in parts], axis=1)
