"""Generated data whose structure is known."""

from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.cluster import KMeans
from sklearn.datasets import make_moons
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import gpvae_jax
from gpvae_jax.inference import figure
from gpvae_jax.statistics.estimates import estimate_by_bootstrap

_TYPE_COUNT = 4


def simulate_counts(
    seed: int, cell_count: int = 2000, gene_count: int = 1000
) -> tuple[Any, np.ndarray]:
    """Overdispersed sparse counts of four types of cell with log-normal totals, and the types."""
    random = np.random.default_rng(seed)
    shape, types = (_TYPE_COUNT, gene_count), random.integers(_TYPE_COUNT, size=cell_count)
    effects = random.normal(0, 0.6, shape) * (random.random(shape) < 0.4)
    proportions = special.softmax(random.normal(0, 1.2, gene_count) + effects, axis=1)
    means = proportions[types] * random.lognormal(np.log(400), 0.6, (cell_count, 1))
    return sparse.csr_array(random.poisson(means * random.gamma(2, 0.5, means.shape))), types


def compare_clusters(seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    """The adjusted Rand index of k-means, on our codes and on 20 principal components."""
    counts, types = simulate_counts(seed)
    run, dense = gpvae_jax.train(counts, None, seed=seed, quiet=True, **settings), counts.toarray()
    totals, project = dense.sum(axis=1, keepdims=True), PCA(20, random_state=0).fit_transform
    codes = {
        "ours": gpvae_jax.encode(run, counts, samples=1, quiet=True)["mean"],
        "pca": project(np.log1p(dense)),
        "pca_at_equal_totals": project(np.log1p(dense / totals * np.median(totals))),
    }
    cluster = KMeans(_TYPE_COUNT, n_init=10, random_state=0).fit_predict
    return {
        name: estimate_by_bootstrap(adjusted_rand_score, types, cluster(each))
        for name, each in codes.items()
    }


def compare_densities(seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Scores of new rows of two moons, in nats."""
    train, test = np.split(make_moons(4000, noise=0.05, random_state=seed)[0], 2)
    run = gpvae_jax.train(train, None, seed=seed, quiet=True, **settings)
    ours = gpvae_jax.encode(run, test, quiet=True)["log_px_lower_bound"]
    mixture = GaussianMixture(10, random_state=0).fit(train).score_samples(test)
    return {
        "ours": figure(ours, "lower bound"),
        "mixture": figure(mixture, "estimate"),
        "gap": figure(mixture - ours, "upper bound"),
    }
