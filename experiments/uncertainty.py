"""Does a GP encoder know where it errs? Its uncertainty, against each test image's measured gap.

    python -m experiments.uncertainty DATA --out DIR

At d = 2, the true posteriors of the most and least uncertain images are drawn with the encoder's.
"""

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

import gpvae_jax
from experiments import common

_SHOWN, _GRID = 4, 81


def main(arguments: list[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--methods", nargs="+", default=["gpvae", "gpvae-residual"])
    parser.add_argument("--latent-dims", nargs="+", type=int, default=[20, 2])
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--limit", type=int, default=256, help="test images, drawn at random")
    parser.add_argument("--fit-steps", type=int, default=100)
    parser.add_argument("--temperatures", type=int, default=20, help="for the approximation gap")
    quick = {"methods": ["gpvae"], "latent_dims": [2], "epochs": 1, "limit": 10, "fit_steps": 50}
    full = {"epochs": 60, "limit": 2048, "fit_steps": 300, "temperatures": 500}
    options = common.parse(parser, arguments, quick, full)
    effort = {name: getattr(options, name) for name in ("limit", "fit_steps", "temperatures")}
    results, pictures = {}, {}
    for method in options.methods:
        for d in options.latent_dims:
            name = f"{method.replace(':', '_')}-d{d}"
            settings = {"method": method, "latent_dim": d, "epochs": options.epochs}
            run = gpvae_jax.train(options.data, options.out / name, seed=options.seed, **settings)
            gpvae_jax.report(run)  # Its page shows the most and least uncertain images.
            results[name] = gpvae_jax.evaluate(run, gaps=True, **effort)
            del results[name]["kl_per_dimension"]
            if d == 2:
                pictures[name] = draw_posteriors(run)
    common.save(options.out, results, **pictures)


def draw_posteriors(run: gpvae_jax.Run) -> Figure:
    """The true posterior in grey, and two standard deviations of the encoder's in red."""
    x, key = run.examples("test", limit=1000), jax.random.key(0)
    order = np.argsort(jax.jit(run.model.diagnostics)(x, key)["uncertainty"])
    chosen = {"most uncertain": order[: -_SHOWN - 1 : -1], "least uncertain": order[:_SHOWN]}
    picture = Figure((2.6 * _SHOWN, 5.4), layout="constrained")
    log_joint, get_posterior = jax.jit(run.model.log_joint), jax.jit(run.model.posterior)
    for row, (title, positions) in zip(picture.subplots(2, _SHOWN), chosen.items(), strict=True):
        row[0].set_ylabel(title)
        for axes, example in zip(row, x[positions], strict=True):
            q = gpvae_jax.distributions.match_moments(get_posterior(example, key), key)
            lines = jnp.linspace(q.mean - 12 * q.std, q.mean + 12 * q.std, _GRID).T
            density = log_joint(example, jnp.stack(jnp.meshgrid(*lines), axis=-1))
            axes.contourf(*lines, jnp.exp(density - density.max()), cmap="Greys")
            (across, up), (width, height) = q.mean.tolist(), (4 * q.std).tolist()
            axes.add_patch(Ellipse((across, up), width, height, fill=False, color="red"))
            inset = axes.inset_axes((0.72, 0.72, 0.28, 0.28), xticks=[], yticks=[])
            inset.imshow((example - example.min()).mean(axis=-1), cmap="gray")
    return picture


if __name__ == "__main__":
    main()
