"""Eight Schools (Mescheder et al., 2017): five samplers against the exact posterior.

    python -m experiments.eight_schools --out DIR

y_i ~ N(μ + τ η_i, σ_i²), with N(0, 1) priors. The samplers see only the log density. The exact
posterior is there to judge them.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from scipy import special, stats

import gpvae_jax
from experiments import common
from gpvae_jax.inference import figure, nearest_neighbour_kl

Y = np.array([2.8, 0.8, -0.3, 0.7, -0.1, 0.1, 1.8, 1.2])
SIGMA = np.array([0.8, 0.5, 0.8, 0.6, 0.5, 0.6, 0.5, 0.4])
# `fit_sampler`'s defaults add three things to the paper's method. "avb-paper" has none of them.
METHODS: dict[str, dict[str, Any]] = {
    "avb": {},
    "avb-paper": {"tempering": 0, "informed": False, "moment_gradients": False},
    **{method: {"method": method} for method in ("avb-prior", "mean-field", "full-rank")},
}
_TAUS = np.linspace(-6, 6, 24_001)
_POINTS_ON_CURVE = 10


def log_joint(z: jax.Array) -> jax.Array:
    """log p(y, z) for z = (μ, τ, η₁, …, η₈)."""
    fit = jax.scipy.stats.norm.logpdf(Y, z[0] + z[1] * z[2:], SIGMA)
    return fit.sum() + jax.scipy.stats.norm.logpdf(z).sum()


def _given_tau(tau: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """log p(y, τ), and the mean and precision of μ given y and τ."""
    variance = SIGMA**2 + tau[:, None] ** 2
    precision = 1 + np.sum(1 / variance, axis=1)
    mean = np.sum(Y / variance, axis=1) / precision
    at_zero = stats.norm.logpdf(Y, 0, np.sqrt(variance)).sum(axis=1)
    marginal = at_zero + 0.5 * (precision * mean**2 - np.log(precision))
    return marginal + stats.norm.logpdf(tau), mean, precision


def log_evidence() -> float:
    return special.logsumexp(_given_tau(_TAUS)[0]) + np.log(_TAUS[1] - _TAUS[0])


def exact_draws(count: int, seed: int) -> np.ndarray:
    """τ from its marginal by quadrature, then μ and η from their Gaussian conditionals."""
    random = np.random.default_rng(seed)
    tau = np.interp(random.random(count), np.cumsum(special.softmax(_given_tau(_TAUS)[0])), _TAUS)
    _, mean, precision = _given_tau(tau)
    mu = random.normal(mean, precision**-0.5)
    precision = 1 + tau[:, None] ** 2 / SIGMA**2
    eta = random.normal(tau[:, None] * (Y - mu[:, None]) / SIGMA**2 / precision, precision**-0.5)
    return np.c_[mu, tau, eta]


def judge(draws: np.ndarray, exact: np.ndarray) -> dict[str, Any]:
    log_density = jax.vmap(log_joint)(jnp.asarray(draws)) - log_evidence()
    return {
        "kl_to_exact": figure(nearest_neighbour_kl(draws, exact), "estimate"),
        "kl_from_exact": figure(nearest_neighbour_kl(exact, draws), "estimate"),
        "mean_log_density": figure(log_density, "estimate"),
        "positive_tau": figure(draws[:, 1] > 0, "estimate"),
    }


def plot_marginals(draws: dict[str, np.ndarray]) -> Figure:
    picture = Figure((2.4 * len(draws), 4.8), layout="constrained")
    grid = picture.subplots(2, len(draws), sharex="row", sharey="row")
    for (top, bottom), (name, z) in zip(grid.T, draws.items(), strict=True):
        top.hist2d(z[:, 0], z[:, 1], 50, range=[(-0.8, 2.4), (-2, 2)], cmap="Blues")
        bottom.hist2d(z[:, 1], z[:, 2], 50, range=[(-2, 2), (-4, 4)], cmap="Blues")
        top.set(title=name, xlabel="μ", ylabel="τ")
        bottom.set(xlabel="τ", ylabel="η₁")
    return picture


def plot_curves(curves: dict[str, dict[int, Any]]) -> Figure:
    picture = Figure((9, 3.6), layout="constrained")
    titles = {"kl_to_exact": "KL(q ‖ p), estimate", "kl_from_exact": "KL(p ‖ q), estimate"}
    for axes, (direction, title) in zip(picture.subplots(1, 2), titles.items(), strict=True):
        for name, curve in curves.items():
            mean, stderr = (
                [each[direction][part] for each in curve.values()] for part in ("mean", "stderr")
            )
            axes.errorbar(list(curve), mean, stderr, label=name)
        axes.set(title=title, xlabel="step", yscale="asinh")
        axes.legend(frameon=False)
    return picture


def main(arguments: list[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args(arguments)
    count, steps = (500, 100) if options.quick else (10_000, 6000)
    size: dict[str, Any] = {"batch_size": 16, "width": 8, "blocks": 0} if options.quick else {}
    fit_key, draw_key = jax.random.split(jax.random.key(options.seed))
    exact = exact_draws(count, options.seed)
    draws = {"exact": exact_draws(count, options.seed + 1)}
    curves: dict[str, dict[int, Any]] = {method: {} for method in options.methods}

    def track(method: str, sampler: Any) -> None:
        if sampler.steps % max(steps // _POINTS_ON_CURVE, 1) == 0:
            few = np.asarray(sampler.sample(draw_key, count // 4))
            curves[method][sampler.steps] = judge(few, exact[: len(few)])

    for method in options.methods:
        watch = functools.partial(track, method)
        sampler = gpvae_jax.fit_sampler(
            fit_key, log_joint, 10, steps=steps, on_progress=watch, **METHODS[method] | size
        )
        draws[method] = np.asarray(sampler.sample(draw_key, count))
    results = {name: judge(each, exact) for name, each in draws.items()}
    common.save(options.out, results, marginals=plot_marginals(draws), kl=plot_curves(curves))
    # Chosen beforehand, so that the exact posterior does not affect which draws are saved.
    if "avb" in draws:
        np.save(options.out / "samples.npy", draws["avb"])


if __name__ == "__main__":
    main()
