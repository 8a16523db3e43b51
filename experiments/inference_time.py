"""The time to infer a batch's codes (Kim, 2022): the GP encoders against K gradient steps.

    python -m experiments.inference_time --out DIR

It needs no data, since the time does not depend on the weights. The methods take turns.
"""

import functools
import timeit

import jax
import numpy as np

from experiments import common
from gpvae_jax import networks, training
from gpvae_jax.distributions import likelihoods
from gpvae_jax.inference import figure
from gpvae_jax.methods import Model, Parts, build


def main(arguments: list[str] | None = None) -> None:
    parser = common.parser(__doc__)
    methods = ["vae", "gpvae", "gpvae-residual", "sa:1", "sa:2", "sa:4", "sa:8"]
    parser.add_argument("--methods", nargs="+", default=methods)
    parser.add_argument("--shape", nargs=3, type=int, default=[28, 28, 1], metavar=("H", "W", "C"))
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=30)
    quick = {"methods": ["gpvae", "sa:1"], "shape": [4, 4, 1], "batch_size": 2, "rounds": 2}
    options = common.parse(parser, arguments, quick, {"rounds": 1000})
    shape, key = tuple(options.shape), jax.random.key(options.seed)
    parts = Parts(
        shape, 20, networks.ConvTrunk(), networks.ConvDecoder(shape), likelihoods.gaussian()
    )
    x = jax.random.normal(key, (options.batch_size, *shape))
    keys = jax.random.split(key, len(x))
    code = jax.jit(Model.code, compiler_options=training.compiler_options())
    models = [
        jax.jit(functools.partial(Model.init, build(method, parts)))(key)
        for method in options.methods
    ]

    def milliseconds(model: Model) -> float:
        return 1000 * timeit.timeit(lambda: code(model, x, keys).block_until_ready(), number=1)

    rounds = np.array([list(map(milliseconds, models)) for _ in range(options.rounds + 1)])
    results = {
        method: {"milliseconds": figure(times, "estimate")}
        for method, times in zip(options.methods, rounds[1:].T, strict=True)
    }
    common.save(options.out, results)


if __name__ == "__main__":
    main()
