"""`compare`: several methods or settings on the same data."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import optax

from gpvae_jax.data.readers import Data
from gpvae_jax.distributions import Distribution, Likelihood
from gpvae_jax.errors import InputError
from gpvae_jax.methods import registry
from gpvae_jax.options import DEFAULT
from gpvae_jax.paths import COMPARISON_MARKER, PathLike, to_local_path
from gpvae_jax.runs.components import CustomComponents, Optimizers, split_arguments
from gpvae_jax.runs.files import write_text
from gpvae_jax.runs.loading import open_run
from gpvae_jax.runs.outputs import COMPARISON_REPORTS, protect_inputs
from gpvae_jax.runs.run import Run
from gpvae_jax.runs.settings import (
    LayoutName,
    LikelihoodName,
    NetworkName,
    SplitRule,
    list_varied_settings,
)
from gpvae_jax.workflows.compare.grid import Cell, Grid, list_variants
from gpvae_jax.workflows.compare.measurement import measure_run
from gpvae_jax.workflows.compare.reporting import write_reports
from gpvae_jax.workflows.compare.results import Comparison, Result
from gpvae_jax.workflows.compare.seeds import is_together_default, train_seeds
from gpvae_jax.workflows.options import AXES, CompareOptions
from gpvae_jax.workflows.predict.reporting import describe_settings
from gpvae_jax.workflows.progress import ProgressCallback, Reporter
from gpvae_jax.workflows.train.epoch_metrics import EpochMetrics
from gpvae_jax.workflows.train.plan import TrainingPlan
from gpvae_jax.workflows.train.trainer import Trainer

_SEQUENCE_SETTINGS = ("own", "columns", "drop", "types", "resize", "pixel_range")


def compare(
    data: Data = None,
    out: PathLike = "comparison",
    *,
    methods: Sequence[str] = ("vae", "gpvae", "iaf:2"),
    latent_dims: Sequence[int] | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    vary: Mapping[str, Sequence[Any]] | None = None,
    samples: int = 100,
    limit: int | None = None,
    together: bool | None = None,
    task: int | None = None,
    collect: bool = False,
    epochs: int | None = DEFAULT,
    network: NetworkName | None = DEFAULT,
    likelihood: LikelihoodName | Likelihood | None = DEFAULT,
    batch_size: int = DEFAULT,
    learning_rate: float | None = DEFAULT,
    weight_decay: float | None = DEFAULT,
    variance: float | None = DEFAULT,
    kl_weight: float | optax.Schedule = DEFAULT,
    kl_warmup: float = DEFAULT,
    free_bits: float = DEFAULT,
    average: float = DEFAULT,
    bfloat16: bool = DEFAULT,
    encoder_width: float = DEFAULT,
    init_from: PathLike | None = DEFAULT,
    decoder_from: PathLike | None = DEFAULT,
    held_out: float = DEFAULT,
    split_by: SplitRule = DEFAULT,
    group_by: str | None = DEFAULT,
    pixel_range: float | tuple[float, float] | None = DEFAULT,
    layout: LayoutName | None = DEFAULT,
    columns: Sequence[str] | None = DEFAULT,
    drop: Sequence[str] = DEFAULT,
    types: Mapping[str, str] = DEFAULT,
    header: bool | None = DEFAULT,
    encoding: str = DEFAULT,
    resize: tuple[int, int] | None = DEFAULT,
    trunk: nn.Module | None = None,
    decoder: nn.Module | None = None,
    prior: Distribution | nn.Module | None = None,
    optimizer: Optimizers | None = None,
    config: PathLike | None = None,
    stream: bool | None = None,
    on_epoch: Callable[[EpochMetrics], object] | None = None,
    on_progress: ProgressCallback | None = None,
    quiet: bool = False,
) -> Comparison:
    """Trains a grid of runs, and writes tables and a page. Repeating the call resumes.

    A run that diverges, or that another process is training, is reported and skipped. The keywords
    from `epochs` on are those of `train`, and apply to every run.

    Args:
        data: as for `train`.
        out: the directory for the runs and the reports.
        methods: names with options. "gpvae" adds a VAE with as many parameters.
        latent_dims: the lengths of the code. By default, the one that suits the data.
        seeds: one run for each.
        vary: the values to try for other settings, such as {"kl_weight": [1, 4]}.
        samples: the importance samples for each test example.
        limit: score a fixed random subset of this size.
        together: train the seeds of a design as one program. By default, on an accelerator.
        task: train only the run of this index, as one task of an array job.
        collect: train nothing, and report on the finished runs.

    Returns:
        The results of every run in `out`, including those of earlier calls.
    """
    arguments = locals() | {"vary": vary or {}}
    options = CompareOptions.from_arguments(arguments)
    components, given = split_arguments(arguments)
    options.check_varied({*given, *components.names})
    if out is None:
        raise InputError("compare needs a directory for its runs, so out cannot be None.")
    for name, value in given.items():
        if isinstance(value, list | tuple) and name not in _SEQUENCE_SETTINGS:
            raise InputError(f"{name} takes one value. Use vary={{{name!r}: {value}}} for several.")
    path, reporter = to_local_path(out), Reporter.create(on_progress, quiet)
    for name in COMPARISON_REPORTS:
        protect_inputs(path / name, [data, config])
    grid = Grid(path, data, components, reporter)
    cells = grid.build_cells(options, config, given | {"method": options.methods[0]})
    saved_cells = grid.load_other_cells(cells)
    if options.task is not None:
        if options.task >= len(cells):
            raise InputError(f"There are {len(cells)} runs, so `task` is 0 to {len(cells) - 1}.")
        reporter.notify(f"Task {options.task}, of tasks 0 to {len(cells) - 1}.")
        cells, saved_cells = [cells[options.task]], []

    _claim_directory(path)
    runs: dict[Cell, Run] = {}
    problems: dict[Cell, str] = {}
    if not options.collect:
        runs, problems = _train_cells(
            cells, components, options.together, stream, reporter, on_epoch
        )
    for cell in [*cells, *saved_cells] if options.collect else saved_cells:
        try:
            runs[cell] = _load_finished_run(cell, components, options.methods)
        except _UnavailableRunError as error:
            problems[cell] = str(error)

    cells += saved_cells
    results, row_runs = [], dict[str, list[Run]]()
    for cell, variant in zip(cells, list_variants(cells, options.vary), strict=True):
        result = Result(cell.label, cell.settings.latent_dim, cell.settings.seed, variant=variant)
        if cell in runs:
            result = measure_run(result, runs[cell], options, reporter)
        else:
            result = dataclasses.replace(result, problem=problems[cell].splitlines()[0])
        if result.problem:
            reporter.notify(f"{cell.directory.path.name}: {problems.get(cell, result.problem)}")
        else:
            row_runs.setdefault(result.name, []).append(runs[cell])
        results.append(result)
    varied = {*AXES, *options.vary, *list_varied_settings([cell.settings for cell in cells])}
    shared = {k: v for k, v in describe_settings(cells[0].settings).items() if k not in varied}
    comparison = Comparison(path, results, options.samples, shared)
    if not row_runs:
        raise InputError(f"No run has finished. {comparison.problems()[0]}")
    if options.task is None:
        write_reports(comparison, row_runs)
    return comparison


class _UnavailableRunError(Exception):
    """A saved run cannot be scored yet."""


def _claim_directory(path: Path) -> None:
    """Marks the directory as a comparison's, so that its reports never replace a user's files."""
    marker = path / COMPARISON_MARKER
    if (path.is_file() or any(path.glob("[!.]*"))) and not marker.exists():
        raise InputError(f"{path} exists and is not a comparison. Choose another `out`.")
    write_text(marker, "")


def _train_cells(
    cells: list[Cell],
    components: CustomComponents,
    together: bool | None,
    stream: bool | None,
    reporter: Reporter,
    on_epoch: Callable[[EpochMetrics], object] | None,
) -> tuple[dict[Cell, Run], dict[Cell, str]]:
    """The finished runs, and for each other cell the reason why it has none."""
    together = is_together_default() if together is None else together
    runs, problems = {}, {}
    for _, members in itertools.groupby(cells, lambda cell: cell.design):
        seeds = list(members)
        plan = TrainingPlan(seeds[0].settings, seeds[0].dataset, components)
        for group in itertools.batched(seeds, len(seeds) if together else 1):
            numbers = ", ".join(str(cells.index(cell) + 1) for cell in group)
            names = ", ".join(cell.directory.path.name for cell in group)
            reporter.notify(f"Run {numbers} of {len(cells)}: {names}")
            trainers = [Trainer(plan, c.settings, c.directory, reporter, on_epoch) for c in group]
            failures: dict[Trainer, Exception] = {}
            train_seeds(trainers, stream, failures.__setitem__)
            for cell, trainer in zip(group, trainers, strict=True):
                if trainer in failures:
                    problems[cell] = str(failures[trainer])
                else:
                    runs[cell] = trainer.finish()
    return runs, problems


def _load_finished_run(cell: Cell, components: CustomComponents, methods: Sequence[str]) -> Run:
    if not cell.directory.has_checkpoint():
        raise _UnavailableRunError("It has no checkpoint yet.")
    name, _ = registry.split_name(cell.settings.method)
    if name not in (*registry.BUILT_IN, *(registry.split_name(each)[0] for each in methods)):
        raise _UnavailableRunError(f"Its method is imported only if you name {name} in `methods`.")
    factory = registry.import_factory(name)
    run = open_run(cell.directory, dataclasses.replace(components, method=factory))
    if not run.finished:
        raise _UnavailableRunError(f"It is unfinished, at epoch {len(run.progress.history)}.")
    return dataclasses.replace(run, dataset=cell.dataset)
