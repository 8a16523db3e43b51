"""Summarizes each example's fitted posterior and annealed bound, for `evaluate(gaps=True)`."""

import jax
import numpy as np
from scipy import stats

from gpvae_jax import inference
from gpvae_jax.distributions import Gaussian
from gpvae_jax.losses import gaussian_kl
from gpvae_jax.methods import Model
from gpvae_jax.statistics.estimates import Estimate, estimate_by_bootstrap, figure
from gpvae_jax.workflows.estimators import ExampleScores, FittedScores

# The fit has converged if its second half added less than this fraction of the gap, or these nats.
_CONVERGED_FRACTION, _CONVERGED_NATS = 0.02, 0.01
_MIN_EXAMPLES = 10


def estimate_gaps(
    scores: ExampleScores, fitted: FittedScores, ais: np.ndarray, fit_steps: int
) -> dict[str, Estimate]:
    """Both gaps, whether the fit converged, and how well an uncertainty ranks the first gap."""
    gap, late_gain = fitted.elbo - scores.elbo, float(np.mean(fitted.elbo - fitted.halfway_elbo))
    converged = abs(late_gain) < max(_CONVERGED_FRACTION * float(gap.mean()), _CONVERGED_NATS)
    estimates = {
        "fitted_elbo": figure(fitted.elbo, "lower bound", steps=2 * fit_steps),
        "amortization_gap": figure(gap, "estimate", converged=converged, late_gain=late_gain),
        "approximation_gap": figure(ais - fitted.elbo, "estimate"),
    }
    # The loss needs no special encoder, so it is the baseline for an uncertainty.
    rankings = {"uncertainty": scores.diagnostics.get("uncertainty"), "loss": -scores.elbo}
    for name, ranking in rankings.items():
        if ranking is not None and len(gap) >= _MIN_EXAMPLES and np.ptp(gap) and np.ptp(ranking):
            estimates[f"{name}_rank_correlation"] = estimate_by_bootstrap(
                lambda *pair: stats.spearmanr(*pair).statistic, ranking, gap
            )
    return estimates


def estimate_latent_use(
    model: Model, scores: ExampleScores, fitted: FittedScores
) -> dict[str, Estimate | list[Estimate]]:
    """Active units, the KL of each dimension, and the KL of the aggregate posterior."""
    moments, prior, count = scores.moments, model.prior(), len(fitted.code)
    if count < _MIN_EXAMPLES:
        return {}
    prior_codes = np.asarray(jax.vmap(prior.sample)(jax.random.split(jax.random.key(0), count)))
    estimates: dict[str, Estimate | list[Estimate]] = {
        "active_units": estimate_by_bootstrap(inference.active_units, moments.mean),
        "aggregate_kl": figure(
            inference.nearest_neighbour_kl(fitted.code, prior_codes), "estimate"
        ),
    }
    if isinstance(prior, Gaussian):
        mean, std = np.asarray(prior.mean), np.asarray(prior.std)
        kl = np.asarray(gaussian_kl((moments.mean - mean) / std, moments.variance / std**2))
        estimates["kl_per_dimension"] = [figure(column, "estimate") for column in kl.T]
    return estimates
