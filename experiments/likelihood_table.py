"""Kim's table (2022): the test IWAE-100 of every method, on the same splits and decoder design.

    python -m experiments.likelihood_table DATA --out DIR
    python -m experiments.likelihood_table --full --out DIR

--full is the paper's five data sets and three latent sizes, with its sweep over K.
"""

from pathlib import Path

from experiments import common

_GP_AND_PLAIN = ["vae", "gpvae", "gpvae-residual"]
_WITH_K = ["sa", "iaf", "hf", "me", "rme"]
_METHODS = [*_GP_AND_PLAIN, *(f"{name}:2" for name in _WITH_K), "avb", "avb-prior", "aae"]
# A mixture of one is the VAE.
_SWEEP = [f"{name}:{k}" for name in _WITH_K for k in (1, 2, 4, 8) if k > 1 or "me" not in name]


def main(arguments: list[str] | None = None) -> None:
    parser = common.comparison_parser(__doc__, _METHODS)
    parser.add_argument("data", nargs="*", metavar="DATA", default=["mnist"])
    full = {
        "data": ["mnist", "omniglot", "cifar10", "svhn", "celeba"],
        "methods": _GP_AND_PLAIN + _SWEEP,
        "latent_dims": [10, 20, 50],
        "epochs": 60,
        "limit": None,
    }
    options = common.parse(parser, arguments, {"methods": ["vae"], "runs": 2, "epochs": 1}, full)
    results: dict[str, dict] = {}
    for data in options.data:
        results |= common.compare(options, data, Path(data).stem)
    common.save(options.out, results)


if __name__ == "__main__":
    main()
