"""Estimators that work on any log joint. Each is written for one example: `vmap` for more."""

from gpvae_jax.inference.annealing import Annealed, Annealing, Bracket, Tuning, ais, bdmc, tune
from gpvae_jax.inference.fitting import BestFit, best_fit
from gpvae_jax.inference.importance import Bounds, importance_bounds
from gpvae_jax.inference.latent_use import active_units, nearest_neighbour_kl
from gpvae_jax.inference.refinement import refine
from gpvae_jax.statistics.estimates import figure, format_figure

__all__ = [
    "Annealed",
    "Annealing",
    "BestFit",
    "Bounds",
    "Bracket",
    "Tuning",
    "active_units",
    "ais",
    "bdmc",
    "best_fit",
    "figure",
    "format_figure",
    "importance_bounds",
    "nearest_neighbour_kl",
    "refine",
    "tune",
]
