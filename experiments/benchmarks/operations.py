"""How much arithmetic a function needs, and how much this machine can do."""

import importlib.metadata
import math
import os
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core


def count(function: Callable[..., Any], *arguments: Any) -> int:
    """The multiplications and additions in a function's products and convolutions.

    A loop whose length is not known when it is traced counts once.
    """
    return _in_jaxpr(jax.make_jaxpr(function)(*arguments).jaxpr)


def machine() -> dict[str, Any]:
    """What a timing depends on, besides its case."""
    names, installed = ("jax", "torch", "pythae"), importlib.metadata.distributions()
    return {
        "device": jax.devices()[0].device_kind,
        "cores": os.cpu_count(),
        "versions": {each.name: each.version for each in installed if each.name in names},
        "peak_rate": round(_peak_rate()),
    }


def _peak_rate(size: int = 2048) -> float:
    """The operations in a second of a large product of matrices, at best."""
    matrix, product = jnp.ones((size, size)), jax.jit(jnp.matmul)
    runs = timeit.repeat(lambda: product(matrix, matrix).block_until_ready(), number=1, repeat=12)
    return 2 * size**3 / min(runs)


def _in_jaxpr(jaxpr: core.Jaxpr) -> int:
    return sum(map(_in_equation, jaxpr.eqns))


def _in_equation(equation: core.JaxprEqn) -> int:
    shapes = [getattr(each.aval, "shape", ()) for each in (*equation.invars, *equation.outvars)]
    if equation.primitive.name == "dot_general":
        (summed, _), _ = equation.params["dimension_numbers"]
        return 2 * math.prod(shapes[-1]) * math.prod(shapes[0][axis] for axis in summed)
    if equation.primitive.name == "halving_convolution":
        shapes.insert(equation.params["output"], shapes.pop())
        _, kernel, features = shapes
        return 2 * math.prod(kernel) * math.prod(features[:-1])
    inner = map(_in_jaxpr, core.jaxprs_in_params(equation.params))
    if equation.primitive.name == "cond":
        return max(inner)
    return equation.params.get("length", 1) * sum(inner)
