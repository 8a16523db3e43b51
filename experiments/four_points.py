"""Four points (Mescheder et al., 2017): a VAE against AVB where log p(x) is known exactly.

    python -m experiments.four_points --out DIR

The data are the four one-hot 2×2 images, so no model can beat −log 4 = −1.386.
"""

from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import gpvae_jax
from experiments import common
from gpvae_jax.inference import figure, nearest_neighbour_kl

POINTS = np.eye(4, dtype=np.uint8).reshape(4, 2, 2)
METHODS = {
    "vae": "vae",
    "avb": "avb:sampler=noise,shape_pace=1,momentum=0.5,width=64,adversary_pace=10",
}


def train(method: str, out: Path, seed: int, quick: bool) -> gpvae_jax.Run:
    width = 16 if quick else 512
    layers: list[Any] = [nn.Dense(width), nn.relu, nn.Dense(width), nn.relu]
    return gpvae_jax.train(
        {
            "x_train": POINTS.repeat(256 if quick else 4096, axis=0),
            "x_valid": POINTS.repeat(16 if quick else 256, axis=0),
            "x_test": POINTS,
        },
        out,
        method=method,
        trunk=nn.Sequential([lambda x: x.reshape(len(x), 4), *layers]),
        decoder=nn.Sequential([*layers, nn.Dense(4)]),
        latent_dim=2,
        epochs=1 if quick else 60,
        learning_rate=5e-4,
        weight_decay=0,
        seed=seed,
    )


def log_likelihood(run: gpvae_jax.Run, side: int) -> dict[str, Any]:
    """By quadrature. The error is the change from a grid of half as many points a side."""

    def on_grid(side: int) -> float:
        line = jnp.linspace(-5, 5, side)

        def row(x: jax.Array, first: jax.Array) -> jax.Array:
            return run.model.log_joint(x, jnp.stack([jnp.full(side, first), line], axis=-1))

        def whole(x: jax.Array) -> jax.Array:
            return jax.nn.logsumexp(jax.lax.map(lambda first: row(x, first), line))

        return float(
            jax.lax.map(whole, run.prepare(POINTS)).mean() + 2 * jnp.log(line[1] - line[0])
        )

    fine = on_grid(side)
    return {"mean": fine, "stderr": abs(fine - on_grid(side // 2)), "kind": "exact"}


def measure(run: gpvae_jax.Run, quick: bool) -> tuple[dict[str, Any], np.ndarray]:
    """The figures, and draws of the encoder for each point."""
    images = POINTS.repeat(100 if quick else 2500, axis=0)
    x, keys = run.prepare(images), jax.random.split(jax.random.key(0), len(images))
    z = np.asarray(jax.jit(run.model.code)(x, keys))
    cross_entropy = -jax.jit(run.model.value_log_likelihoods)(x, z).mean(axis=(1, 2, 3))
    prior = np.asarray(np.random.default_rng(0).normal(size=z.shape))
    scores = gpvae_jax.evaluate(run, images, samples=1, quiet=True)
    figures = {
        "log_likelihood": log_likelihood(run, 40 if quick else 500),
        "elbo": scores.get("adversarial_elbo", scores["elbo"]),
        "reconstruction_per_pixel": figure(cross_entropy, "estimate"),
        "aggregate_kl": figure(nearest_neighbour_kl(z, prior), "estimate"),
    }
    return figures, z.reshape(4, -1, 2)


def main(arguments: list[str] | None = None) -> None:
    options = common.parser(__doc__).parse_args(arguments)
    picture, results = Figure((8, 4.2), layout="constrained"), {}
    for axes, (name, method) in zip(picture.subplots(1, 2), METHODS.items(), strict=True):
        run = train(method, options.out / name, options.seed, options.quick)
        results[name], codes = measure(run, options.quick)
        for of_one_point in codes:
            axes.scatter(*of_one_point.T, s=2)
        axes.set(title=name, xlim=(-3.5, 3.5), ylim=(-3.5, 3.5), aspect="equal")
    common.save(options.out, results, latent_space=picture)


if __name__ == "__main__":
    main()
