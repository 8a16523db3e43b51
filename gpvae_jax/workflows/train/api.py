"""`train`: from data to a finished run, or onward from where that run stopped."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import flax.linen as nn
import optax

from gpvae_jax.data.readers import Data
from gpvae_jax.distributions import Distribution, Likelihood
from gpvae_jax.errors import InputError
from gpvae_jax.methods import registry
from gpvae_jax.options import DEFAULT
from gpvae_jax.paths import PathLike, to_local_path
from gpvae_jax.runs.components import Optimizers, split_arguments
from gpvae_jax.runs.directory import RunDirectory
from gpvae_jax.runs.run import Run
from gpvae_jax.runs.settings import LayoutName, LikelihoodName, NetworkName, SplitRule
from gpvae_jax.workflows.progress import ProgressCallback, Reporter
from gpvae_jax.workflows.train.configuration import merge_options
from gpvae_jax.workflows.train.defaults import complete_settings
from gpvae_jax.workflows.train.epoch_metrics import EpochMetrics
from gpvae_jax.workflows.train.plan import TrainingPlan
from gpvae_jax.workflows.train.predictor import start_predictor
from gpvae_jax.workflows.train.preparation import prepare_dataset
from gpvae_jax.workflows.train.trainer import Trainer


def train(
    data: Data = None,
    out: PathLike | None = "run",
    *,
    method: str | registry.Factory = DEFAULT,
    latent_dim: int | None = DEFAULT,
    seed: int = DEFAULT,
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
    overwrite: bool = False,
) -> Run:
    """Trains a model and saves it in a directory. Repeating the call resumes.

    A keyword left at `DEFAULT` comes from `config`, then from the run that the weights are taken
    from, and otherwise has the default given here. `gpvae train` is this, and then `report`.

    Args:
        data: a path, a data set's name, an array, a sparse matrix, a DataFrame or a mapping of
            splits. The default is "digits".
        out: the run's directory. With None, nothing is written.
        method: a name with options, such as "iaf:4", or a `Method` subclass. Default "gpvae".
        latent_dim: the length of the code. The default suits the data.
        seed: seeds the weights and the noise, never the splits. Default 0.
        epochs: the passes over the data. The default suits the data.
        network: the design of the trunk and the decoder. The default suits the data.
        likelihood: p(x | z), by name or as a `Likelihood`. The default suits the data.
        batch_size: the examples in a step, on all devices. Default 128.
        learning_rate: the peak of the schedule. The default suits the network.
        weight_decay: AdamW's decay. The default suits the network.
        variance: fixes the Gaussian likelihood's variance, which is otherwise learned.
        kl_weight: the KL's weight in the loss, or an Optax schedule of the step. Default 1.
        kl_warmup: the epochs over which that weight rises from zero. Default 0.
        free_bits: the nats of each dimension's mean KL that cost nothing. Default 0.
        average: score and keep a moving average of the weights, with this decay. Default 0.
        bfloat16: train with products in bfloat16. Default False.
        encoder_width: multiplies the trunk's widths. Default 1.
        init_from: start from the weights and settings of the run in this directory.
        decoder_from: train against the frozen decoder of the run in this directory.
        held_out: the fraction of the data for each missing split. Default 0.1.
        split_by: hold examples out by "content" (the default), by "row", or from the "end".
        group_by: hold out whole groups: a column, an array of an `.npz`, "file" or "directory".
        pixel_range: the stored values of black and white, or only that of white.
        layout: what an example is. By default it is inferred.
        columns: model only these columns of a table.
        drop: leave these columns out.
        types: by name, the types of columns, such as {"zip": "category"}. Others are inferred.
        header: whether a first row of numbers is a header. By default it is inferred.
        encoding: the text encoding of a table. Default "utf-8".
        resize: the height and width for a directory or named data set of images.
        trunk: a custom module from a batch of examples to features.
        decoder: a custom module from a batch of codes to the likelihood's inputs.
        prior: a custom p(z), or a module that returns one.
        optimizer: an Optax optimizer for every player, or some by the player's name.
        config: a settings file, such as another run's `settings.json`.
        stream: whether to read the data block by block. By default, if it is large.
        on_epoch: called after each epoch with its metrics and the model.
        on_progress: receives the messages and progress, instead of the console.
        quiet: show nothing on the console.
        overwrite: start anew, and delete the files of any run in `out`.

    Returns:
        The run, at its best epoch.

    Raises:
        InputError: if the data or settings are invalid, or are not those of the run in `out`.
        DivergedError: if the loss stops being finite. The last good checkpoint is kept.
    """
    components, given = split_arguments(locals())
    if overwrite not in (True, False):
        raise InputError(f"overwrite must be True or False, not {overwrite!r}.")
    reporter = Reporter.create(on_progress, quiet)
    directory = None if out is None else RunDirectory(to_local_path(out))
    saved = directory if directory and not overwrite and directory.has_checkpoint() else None
    options = merge_options(data, saved, config, given, components)
    dataset = prepare_dataset(data, options, saved, components, reporter)
    settings = complete_settings(options, dataset.description, components)
    if saved:
        saved.check_settings(settings)
    plan = TrainingPlan(settings, dataset, components)
    trainer = Trainer(plan, settings, directory, reporter, on_epoch)
    with (
        trainer.open(overwrite),
        start_predictor(dataset, settings, directory, reporter) as finish_predictor,
    ):
        trainer.fit(stream)
        return dataclasses.replace(trainer.finish(), predictor=finish_predictor())
