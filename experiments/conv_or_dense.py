"""Convolutional against dense networks (Kim, 2022), by test IWAE-100.

python -m experiments.conv_or_dense DATA --out DIR
"""

from experiments import common


def main(arguments: list[str] | None = None) -> None:
    parser = common.comparison_parser(__doc__, ["vae", "gpvae"])
    parser.add_argument("data", metavar="DATA")
    quick, full = {"methods": ["vae"], "runs": 1, "epochs": 1}, {"epochs": 60, "limit": None}
    options = common.parse(parser, arguments, quick, full)
    results: dict[str, dict] = {}
    for network in ("conv", "mlp"):
        results |= common.compare(options, options.data, network, network=network)
    common.save(options.out, results)


if __name__ == "__main__":
    main()
