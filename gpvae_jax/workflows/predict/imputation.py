"""`impute`: a table with its missing values filled in."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpvae_jax import inference
from gpvae_jax.data.columns.column import stack_columns
from gpvae_jax.data.columns.scaling import ColumnScaling
from gpvae_jax.data.filling import fill_input, write_filled
from gpvae_jax.data.readers import Data
from gpvae_jax.data.source import gather
from gpvae_jax.devices import hosts, memory
from gpvae_jax.distributions import Gaussian, Posterior, mixed
from gpvae_jax.errors import InputError
from gpvae_jax.inference.linear_gaussian import solve_gaussian
from gpvae_jax.keys import Key
from gpvae_jax.methods import Model
from gpvae_jax.paths import PathLike
from gpvae_jax.runs.files import replace_atomically
from gpvae_jax.runs.loading import as_run
from gpvae_jax.runs.outputs import check_output, list_data_locations
from gpvae_jax.runs.run import Run
from gpvae_jax.workflows.mapping import map_rows
from gpvae_jax.workflows.options import ImputeOptions
from gpvae_jax.workflows.progress import ProgressCallback, Reporter

_REFINE_STEPS = 8
_BYTES_PER_DRAWN_VALUE = 40


class _Conditional(NamedTuple):
    """p(x | the observed values) for one row, on the model's scale.

    Attributes:
        centre: each cell's expected amount, or its most probable category.
        uncertainty: an amount's root mean square distance from `centre`, or the probability of
            another category.
        draws: rows, along the first axis.
    """

    centre: Any
    uncertainty: Any
    draws: Any


def impute(
    run: Run | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    uncertainty: bool = False,
    draws: int | None = None,
    samples: int = 256,
    seed: int = 0,
    encoding: str | None = None,
    header: bool | None = None,
    on_progress: ProgressCallback | None = None,
    quiet: bool = False,
) -> Any:
    """Fills the missing cells of a table's modelled columns, and changes no other cell.

    Args:
        run: a run on a table, or its directory.
        data: the rows. Each is filled from its own cells alone.
        out: a `.csv` or `.npy` file to write.
        uncertainty: also give an estimate for each modelled cell: an amount's standard deviation,
            or the probability that a category is wrong. It is 0 for a given cell.
        draws: fill this many copies with random draws, instead of one with the best estimates.
        samples: the importance samples of each row's code, for `uncertainty` and `draws`.
        seed: seeds those samples.
        encoding: the text encoding of a table in `data`, if not UTF-8.
        header: whether a first row of numbers in that table is a header.
        on_progress: receives the messages and progress, instead of the console.
        quiet: show nothing on the console.

    Returns:
        A DataFrame for a DataFrame, an array for an array, and a dictionary of columns for a
        table's file. With `draws`, a list of those. With `uncertainty`, a pair of the table and an
        array of shape (rows, modelled columns).
    """
    options = ImputeOptions.from_arguments(locals())
    run, reporter = as_run(run), Reporter.create(on_progress, quiet)
    if options.draws and options.uncertainty:
        raise InputError("`draws` and `uncertainty` both describe the error. Choose one.")
    if (kind := run.description.layout.kind) != "table":
        raise InputError(f"impute needs a run on a table, but this run has `layout={kind!r}`.")
    suffixes = (".csv",) if options.uncertainty else (".csv", ".npy")
    inputs = [data, *list_data_locations(run.settings)]
    path = None if out is None else check_output(out, suffixes, inputs)
    if path and path.suffix.lower() == ".npy":
        run.description.require_numbers(path)
    source, parts = run.read(data, encoding=encoding, header=header, keep_empty_rows=True)
    reporter.notify(*source.notes, *run.describe_missing_predictor())
    if source.labels and not source.cells:
        raise InputError(f"{source.name} has several tables with categories. Impute each alone.")
    shape = sum(map(len, parts.values())), *run.description.layout.shape
    size = _BYTES_PER_DRAWN_VALUE * (options.draws or 1) * shape[0] * shape[1]
    subject, remedy = f"Imputing {shape[0]:,} rows", "Give fewer rows, or lower `draws`."
    memory.require_memory(size, memory.get_host_memory(), subject, remedy)
    compact = np.concatenate([gather(parts[name]) for name in source.split_names])
    is_missing = np.isnan(compact)
    is_incomplete = is_missing.any(axis=1)

    estimates, errors = np.zeros((options.draws or 1, *shape)), np.zeros(shape)
    if is_incomplete.any():
        conditional = _estimate_conditionals(run, compact[is_incomplete], options, reporter)
        values = conditional.draws.swapaxes(0, 1) if options.draws else conditional.centre
        estimates[:, is_incomplete] = values
        errors[is_incomplete] = conditional.uncertainty
    description, scaling = run.description, run.description.scaling
    errors *= is_missing * np.where(_find_amounts(run), scaling.unit * np.array(scaling.scale), 1)
    copies = scaling.to_stored_units(estimates)
    if path and hosts.is_leader():
        with replace_atomically(path) as temporary:
            extra = errors if options.uncertainty else None
            write_filled(temporary, source, description, copies, extra, bool(options.draws))
    reporter.notify(f"Filled cells: {is_missing.sum():,}. Rows with one: {is_incomplete.sum():,}.")
    tables = [fill_input(data, source, description, each) for each in copies]
    if options.draws:
        return tables
    return (tables[0], errors) if options.uncertainty else tables[0]


def _find_amounts(run: Run) -> np.ndarray:
    """Whether each column's estimate is a mean. Otherwise it is one of its levels."""
    scaling = run.description.scaling
    if isinstance(scaling, ColumnScaling):
        return scaling.arrays.is_amount
    return np.ones(run.description.layout.shape, bool)


def _estimate_conditionals(
    run: Run, compact: np.ndarray, options: ImputeOptions, reporter: Reporter
) -> _Conditional:
    """The column predictor gives the centres if the run has one, and the decoder all the rest."""
    centres = None
    if run.predictor and not options.draws:
        centres = run.predictor.compute_centres(compact)
        if not options.uncertainty:
            return _Conditional(centres, 0, None)
    scaling, types = run.description.scaling, list(run.description.columns.values())
    return map_rows(
        _condition_row,
        run.model,
        compact,
        centres,
        scaling=scaling,
        task="Imputing",
        reporter=reporter,
        codes_each=max(options.samples, options.draws or 0),
        options=options,
        columns=stack_columns(types, with_sentinels=False) if types else None,
    )


def _condition_row(
    model: Model,
    x: Array,
    key: Key,
    centre: Array | None,
    options: ImputeOptions,
    columns: mixed.ColumnArrays | None,
) -> _Conditional:
    """Weights draws of the code by how well they explain the observed values of `x`."""
    keys = jax.random.split(jax.random.fold_in(key, options.seed), 6)
    log_joint, parts = functools.partial(model.log_joint, x), model.method.parts
    q: Posterior
    if parts.is_factor_analysis:
        q, _ = solve_gaussian(log_joint, parts.latent_dim)
    elif isinstance(q := model.posterior(x, keys[0]), Gaussian) and not columns:
        # Without column types, the encoder may never have seen a missing value.
        q = inference.refine(keys[1], log_joint, q, _REFINE_STEPS)
    z, log_prob = jax.vmap(q.sample_and_log_prob)(jax.random.split(keys[2], options.samples))
    weights = jax.nn.softmax(log_joint(z) - log_prob)
    if columns:  # A sentinel is no estimate of a missing value.
        parts = dataclasses.replace(parts, likelihood=mixed.mixed(columns))
        model = Model(model.method.clone(parts=parts), model.variables)

    def draw_rows(key: Key, z: Array) -> Array:
        return jax.vmap(model.sample)(jax.random.split(key, len(z)), z)

    if options.draws:
        codes = jax.random.choice(keys[3], z, (options.draws,), p=weights)
        return _Conditional(None, jnp.zeros_like(x), draw_rows(keys[4], codes))
    if parts.is_factor_analysis:
        return _condition_exactly(model, q)
    rows = draw_rows(keys[5], z)
    if centre is None:
        centre = weights @ model.typical(z)
        if columns:
            votes = weights @ jax.vmap(columns.match_levels)(rows)
            centre = jnp.where(columns.is_amount, centre, columns.select_levels(votes, -1, centre))
    distances = rows - centre[None]
    errors = jnp.sqrt(weights @ distances**2)
    if columns:
        errors = jnp.where(columns.is_amount, errors, weights @ (distances != 0))
    return _Conditional(centre, errors, None)


def _condition_exactly(model: Model, posterior: Any) -> _Conditional:
    """The moments of a conditional Gaussian. The likelihood's curvature gives its variance."""
    centre = model.typical(posterior.mean)
    loadings = jax.jacfwd(model.typical)(posterior.mean) @ posterior.cholesky
    slopes = jax.grad(lambda x: model.log_joint(x, posterior.mean))(centre + 1)
    return _Conditional(centre, jnp.sqrt(jnp.sum(loadings**2, axis=-1) - 1 / slopes), None)
