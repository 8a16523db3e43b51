"""`sample`, `decode` and `reconstruct`: examples from the model, in the data's own units."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from gpvae_jax.data.readers import Data
from gpvae_jax.data.source import Rows
from gpvae_jax.data.writers import write_csv
from gpvae_jax.devices import memory
from gpvae_jax.errors import InputError
from gpvae_jax.methods import Model
from gpvae_jax.paths import PathLike
from gpvae_jax.runs.files import replace_atomically
from gpvae_jax.runs.loading import as_run
from gpvae_jax.runs.outputs import check_output, list_data_locations
from gpvae_jax.runs.run import Run
from gpvae_jax.workflows.estimators import compute_moments
from gpvae_jax.workflows.mapping import iterate_results, map_rows
from gpvae_jax.workflows.options import PosteriorOptions, SampleOptions
from gpvae_jax.workflows.progress import SILENT, ProgressCallback, Reporter

_MAX_VALUES, _MAX_PNG_VALUES = 2**30, 2**26


def sample(
    run: Run | PathLike,
    out: PathLike | None = None,
    *,
    count: int = 64,
    seed: int = 0,
    noise: bool | None = None,
) -> np.ndarray:
    """Draws new examples.

    Args:
        run: a run or its directory.
        out: a `.png`, `.npy` or `.csv` file to write.
        count: how many to draw.
        seed: seeds the draws.
        noise: add the likelihood's noise to the decoder's mean. By default, except for a `.png`.

    Returns:
        The examples along the first axis, in the shape and units of the training data. The array
        holds objects if a column has text.
    """
    options, run = SampleOptions.from_arguments(locals()), as_run(run)
    suffixes = (".png", ".npy", ".csv")
    path = None if out is None else check_output(out, suffixes, list_data_locations(run.settings))
    if path and path.suffix.lower() == ".npy":
        run.description.require_numbers(path)
    is_png = path is not None and path.suffix.lower() == ".png"
    layout, scaling = run.description.layout, run.description.scaling
    max_count = (_MAX_PNG_VALUES if is_png else _MAX_VALUES) // math.prod(layout.shape)
    if options.count > max_count:
        raise InputError(
            f"`count` can be at most {max_count:,} here. Draw more with another `seed`."
        )
    noise = not is_png if options.noise is None else options.noise
    examples = draw_examples(run, options.count, options.seed, noise)
    if noise and scaling.support == "8-bit" and scaling.unit == 255:
        np.rint(examples, out=examples)
    if path:
        _write_examples(path, examples, run)
    return run.description.restore_examples(examples)


def decode(run: Run | PathLike, codes: ArrayLike) -> np.ndarray:
    """Computes the centre of p(x | z) for given codes, with no noise.

    Args:
        run: a run or its directory.
        codes: of shape (count, latent_dim), such as the `mean` from `encode`, or (latent_dim,).

    Returns:
        An example for each code, in the shape and units of the training data.
    """
    run = as_run(run)
    latent_dim, array = run.settings.latent_dim, np.asarray(codes)
    if array.dtype.kind not in "biuf" or array.shape[-1:] != (latent_dim,) or array.ndim > 2:
        raise InputError(
            f"codes must be numbers of shape (count, {latent_dim}) or ({latent_dim},), not "
            f"{array.dtype} of shape {array.shape}."
        )
    batch = np.atleast_2d(array).astype(np.float32)
    if len(invalid := np.flatnonzero(~np.isfinite(batch).all(axis=1))):
        raise InputError(f"codes must be finite, but the code at index {invalid[0]} is not.")
    layout = run.description.layout
    if not len(batch):
        return np.empty((0, *layout.stored_shape))
    examples = run.description.restore_examples(
        _generate(run, Model.typical, (batch,), "Decode fewer at a time.")
    )
    return examples if array.ndim == 2 else examples[0]


def reconstruct(
    run: Run | PathLike,
    data: Data,
    *,
    refine: int = 0,
    encoding: str | None = None,
    header: bool | None = None,
    on_progress: ProgressCallback | None = None,
    quiet: bool = False,
) -> np.ndarray:
    """Decodes the posterior mean of every example, in the order of `encode`.

    Args:
        run: a run or its directory.
        data: the examples.
        refine: the steps that improve each example's Gaussian posterior first.
        encoding: the text encoding of a table in `data`, if not UTF-8.
        header: whether a first row of numbers in that table is a header.
        on_progress: receives the messages and progress, instead of the console.
        quiet: show nothing on the console.

    Returns:
        The reconstructions, in the shape and units of the training data. Those of a table have its
        modelled columns, `run.description.layout.column_names`.
    """
    options = PosteriorOptions.from_arguments(locals())
    run, reporter = as_run(run), Reporter.create(on_progress, quiet)
    source, parts = run.read(data, encoding=encoding, header=header)
    reporter.notify(*source.notes)
    means = [
        compute_mean_codes(run, parts[name], options.refine, reporter)
        for name in source.split_names
    ]
    return decode(run, np.concatenate(means))


def compute_mean_codes(
    run: Run, rows: Rows, refine: int, reporter: Reporter = SILENT
) -> np.ndarray:
    """The posterior means of compact `rows`, after `refine` steps."""
    options = {"scaling": run.description.scaling, "refine": refine}
    return map_rows(
        compute_moments, run.model, rows, task="Encoding", reporter=reporter, **options
    ).mean


def draw_examples(run: Run, count: int, seed: int = 0, noise: bool = True) -> np.ndarray:
    """Draws of x, or without `noise` the decoder's means, in the model's shape and data's units."""
    inputs = np.broadcast_to(np.uint32(seed), count), np.arange(count, dtype=np.int32)
    return _generate(run, _draw_example, inputs, "Lower `count`.", noise=noise)


def _draw_example(model: Model, seed: Array, index: Array, noise: bool) -> Array:
    return model.simulate(jax.random.fold_in(jax.random.key(seed), index), noise)[1]


def _generate(
    run: Run, function: Callable[..., Array], inputs: tuple[Any, ...], remedy: str, **options: Any
) -> np.ndarray:
    """Converts each chunk of results to the data's units, so that only one full array exists."""
    scaling, count = run.description.scaling, len(inputs[0])
    # A column such as 1.7e9 ± 10 needs float64, and pixels do not.
    shape, dtype = (
        (count, *run.description.layout.shape),
        np.dtype("f4" if scaling.pixels else "f8"),
    )
    byte_count, subject = math.prod(shape) * dtype.itemsize, f"Generating {count:,} examples"
    memory.require_memory(byte_count, memory.get_host_memory(), subject, remedy)
    examples = np.empty(shape, dtype)
    for indices, chunk in iterate_results(function, run.model, inputs, **options):
        scaling.to_stored_units(chunk, out=examples[indices])
    return examples


def _write_examples(path: Path, examples: np.ndarray, run: Run) -> None:
    layout = run.description.layout
    with replace_atomically(path) as temporary:
        if path.suffix.lower() == ".png":
            from gpvae_jax.reports import example_plots  # Matplotlib is slow to import.

            temporary.write_bytes(example_plots.plot_examples(examples, run.description))
        elif path.suffix.lower() == ".csv":
            by_column = run.description.restore_columns(
                layout.to_stored_shape(examples), as_labels=True
            )
            write_csv(temporary, dict(zip(layout.column_names, by_column, strict=True)))
        else:
            with temporary.open("wb") as file:
                np.save(file, run.description.restore_examples(examples))
