"""Compiles the library's programs, with options that affect no other program."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax

# These are experimental in XLA. A test compiles with each, so it fails on a JAX that rejects one.
_CPU_OPTIONS = {
    # By default XLA hands convolutions to a library that runs them at half its own kernel's speed.
    "xla_cpu_experimental_ynn_fusion_type": (
        "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
    ),
    "xla_cpu_prefer_vector_width": 512,
    # This pass would remove our optimization barriers before they could stop a fusion.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}


def compiler_options() -> dict[str, Any]:
    """The options for `jax.jit` under which our networks run fastest on this platform.

    JAX takes options only on the outermost transformation, so put `grad` and `vmap` inside it.

    Returns:
        The value for `compiler_options`. It is empty on an accelerator.
    """
    return dict(_CPU_OPTIONS) if jax.default_backend() == "cpu" else {}


@functools.lru_cache(maxsize=12)
def get_program(function: Callable[..., Any], *constants: Hashable, owner: Hashable = None) -> Any:
    """`jax.jit` of a function whose first arguments are constants, tuned for the platform.

    It cannot be called inside another `jit`. Each `owner` gets a program of its own, and only the
    latest are kept, or a long comparison would run out of memory maps.
    """
    return jax.jit(functools.partial(function, *constants), compiler_options=compiler_options())


def jit_for_one_call(function: Callable[..., Any]) -> Any:
    """Optimizing a program that runs once takes longer than running it slowly."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})
