"""Binarized MNIST (Mescheder et al., 2017): a VAE and AVB with one decoder design, scored by AIS.

    python -m experiments.binarized_mnist DATA --out DIR

Grey images are binarized anew each epoch, and binary ones are taken as they are. --full has the
paper's two latent sizes and its effort in annealing.
"""

import itertools

from matplotlib.figure import Figure

import gpvae_jax
from experiments import common


def main(arguments: list[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--methods", nargs="+", default=["vae", "avb", "avb-prior"])
    parser.add_argument("--latent-dims", nargs="+", type=int, default=[32])
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--limit", type=int, default=256, help="test images, drawn at random")
    parser.add_argument("--temperatures", type=int, default=500)
    parser.add_argument("--chains", type=int, default=4)
    quick = {"epochs": 1, "limit": 4, "temperatures": 5}
    full = {
        "latent_dims": [8, 32],
        "epochs": 1000,
        "limit": 2048,
        "temperatures": 1000,
        "chains": 5,
    }
    options = common.parse(parser, arguments, quick, full)
    effort = {name: getattr(options, name) for name in ("limit", "temperatures", "chains")}
    rows, columns, results = len(options.latent_dims), len(options.methods), {}
    picture = Figure((4 * columns, 4.2 * rows), layout="constrained")
    for number, (d, method) in enumerate(itertools.product(options.latent_dims, options.methods)):
        run = gpvae_jax.train(
            options.data,
            options.out / f"{method.replace(':', '_')}-d{d}",
            method=method,
            likelihood="bernoulli",
            latent_dim=d,
            epochs=options.epochs,
            seed=options.seed,
        )
        name = method if rows == 1 else f"{method}, d = {d}"
        results[name] = gpvae_jax.evaluate(run, ais=True, **effort)
        images = gpvae_jax.sample(run, count=64, noise=False).squeeze()
        sheet = images.reshape(8, 8, *images.shape[1:]).swapaxes(1, 2)
        axes = picture.add_subplot(rows, columns, number + 1, title=name, xticks=[], yticks=[])
        axes.imshow(sheet.reshape(8 * images.shape[1], -1), cmap="gray")
    common.save(options.out, results, samples=picture)


if __name__ == "__main__":
    main()
