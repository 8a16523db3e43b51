"""Trains on half of the normal rows, and ranks the rest together with the anomalies."""

import functools
from typing import Any

import numpy as np
from scipy import stats
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import gpvae_jax
from gpvae_jax.statistics.estimates import estimate_by_bootstrap


def compare(x: np.ndarray, y: np.ndarray, seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Each score's AUROC, where `y` is 1 for an anomaly."""
    normal = np.random.default_rng(seed).permutation(np.flatnonzero(y == 0))
    is_training = np.isin(np.arange(len(x)), normal[: len(normal) // 2])
    train, test, is_anomaly = x[is_training], x[~is_training], y[~is_training] == 1
    run = gpvae_jax.train(train, None, seed=seed, quiet=True, **settings)
    codes, scaler = gpvae_jax.encode(run, test, quiet=True), StandardScaler().fit(train)
    distances, _ = (
        NearestNeighbors().fit(scaler.transform(train)).kneighbors(scaler.transform(test))
    )
    scores = {
        "anomaly_score": codes["anomaly_score"],
        "bound": -codes["log_px_lower_bound"],
        "neighbours": distances.mean(axis=1),
        "isolation_forest": -IsolationForest(random_state=seed).fit(train).score_samples(test),
    }
    estimate = functools.partial(estimate_by_bootstrap, compute_auroc, is_anomaly)
    figures = {name: estimate(each) for name, each in scores.items()}
    figures["lead_over_neighbours"] = estimate_by_bootstrap(
        lambda labels, ours, theirs: compute_auroc(labels, ours) - compute_auroc(labels, theirs),
        *(is_anomaly, scores["anomaly_score"], scores["neighbours"]),
    )
    return figures | {"shape": list(x.shape)}


def compute_auroc(is_anomaly: np.ndarray, scores: np.ndarray) -> float:
    """The probability that an anomaly scores above a normal row, from their ranks."""
    is_anomaly = is_anomaly.astype(bool)
    count, mean_rank = is_anomaly.sum(), stats.rankdata(scores)[is_anomaly].mean()
    return float((mean_rank - (count + 1) / 2) / (len(scores) - count))
