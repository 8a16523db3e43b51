"""Applies a function of one example, or of one code, to many."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from gpvae_jax.data.scaling import Scaling
from gpvae_jax.data.source import Rows, select
from gpvae_jax.data.splits import draw_fixed_subset
from gpvae_jax.devices import mapping
from gpvae_jax.methods import Model
from gpvae_jax.runs.run import prepare_for_scoring
from gpvae_jax.workflows.progress import SILENT, Reporter


def get_codes_per_pass(model: Model) -> int:
    """How many codes to decode at once, over all the devices."""
    parts = model.method.parts
    # Refinement keeps a d × d matrix for each example, which matters only for a very long code.
    return mapping.get_pass_size(max(math.prod(parts.shape), parts.latent_dim**2 // 64))


def select_subset(rows: Rows, limit: int | None) -> Rows:
    """At most `limit` of `rows`, chosen at random but identically in every call."""
    return select(rows, draw_fixed_subset(len(rows), limit))


def iterate_results(
    function: Callable[..., Any],
    model: Model,
    inputs: tuple[Any, ...],
    *,
    scaling: Scaling | None = None,
    codes_each: int = 1,
    **options: Any,
) -> Iterator[tuple[slice, Any]]:
    """Computes `function(model, *inputs, **options)` for each row of `inputs`.

    Args:
        function: written for one row. It is compiled once for each model and options.
        model: passed on.
        inputs: pytrees of arrays or `Rows`, all of one length.
        scaling: if given, the first input is compact examples. The function then gets two arguments
            for it: the example on the model's scale, and a key that depends only on its contents.
        codes_each: how many codes the function decodes at once.
        **options: hashable keywords for the function.

    Yields:
        The indices of each chunk, and its stacked results.
    """
    return mapping.iterate_chunks(
        apply_to_chunk,
        (function, tuple(options.items()), scaling),
        model,
        lambda indices: jax.tree.map(lambda rows: rows[indices], inputs),
        len(jax.tree.leaves(inputs)[0]),
        get_codes_per_pass(model) // codes_each,
    )


def map_rows(
    function: Callable[..., Any],
    model: Model,
    *inputs: Any,
    task: str = "",
    reporter: Reporter = SILENT,
    **options: Any,
) -> Any:
    """All of `iterate_results` as one pytree, with progress reported under the name `task`."""
    results = []
    with reporter.track(task, len(jax.tree.leaves(inputs)[0])) as update:
        for indices, result in iterate_results(function, model, inputs, **options):
            results.append(result)
            update(indices.stop, "")
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def apply_to_chunk(
    function: Callable[..., Any],
    options: tuple[tuple[str, Any], ...],
    scaling: Scaling | None,
    model: Model,
    inputs: tuple[Any, ...],
) -> Any:
    """The traced part of `iterate_results`."""
    if scaling is not None:
        inputs = (*prepare_for_scoring(scaling, inputs[0]), *inputs[1:])
    return jax.vmap(functools.partial(function, model, **dict(options)))(*inputs)
