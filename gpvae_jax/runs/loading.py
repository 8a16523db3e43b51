"""Opens a saved run."""

import dataclasses
import functools
import warnings
from pathlib import Path
from typing import Literal

import flax.linen as nn
import jax

from gpvae_jax.distributions import Distribution, Likelihood
from gpvae_jax.errors import InputError
from gpvae_jax.methods import Model, registry
from gpvae_jax.options import format_option
from gpvae_jax.paths import PathLike, to_local_path
from gpvae_jax.runs import checkpoints, fingerprints
from gpvae_jax.runs.components import TRAINING_COMPONENTS, CustomComponents
from gpvae_jax.runs.directory import RunDirectory
from gpvae_jax.runs.model_builder import build_method
from gpvae_jax.runs.progress import Progress
from gpvae_jax.runs.run import Run
from gpvae_jax.runs.settings import Settings

CheckpointName = Literal["best", "last"]


def load(
    path: PathLike,
    *,
    checkpoint: CheckpointName = "best",
    method: str | registry.Factory | None = None,
    trunk: nn.Module | None = None,
    decoder: nn.Module | None = None,
    prior: Distribution | nn.Module | None = None,
    likelihood: Likelihood | None = None,
) -> Run:
    """Opens a run. It imports no code that the caller does not name.

    Pass the custom components that the run was trained with. They must compute what they did then.

    Args:
        path: the run's directory.
        checkpoint: the weights of the best epoch so far, or the last that were saved.
        method: its custom method, as a class or as "package.module:factory".
        trunk: its custom trunk.
        decoder: its custom decoder.
        prior: its custom prior.
        likelihood: its custom likelihood.

    Returns:
        The run.
    """
    if checkpoint not in ("best", "last"):
        raise InputError(f"`checkpoint` cannot be {checkpoint!r}: it should be 'best' or 'last'.")
    directory = RunDirectory(to_local_path(path))
    factory = registry.parse_spec(method).factory if isinstance(method, str) else method
    components = CustomComponents(factory, trunk, decoder, prior, likelihood)
    _check_components(directory.path, directory.read_settings(), components)
    return open_run(directory, components, checkpoint)


def open_run(
    directory: RunDirectory, components: CustomComponents, name: CheckpointName = "best"
) -> Run:
    """`load`, for components that are known to be the right set."""
    settings, description = directory.read_settings(), directory.read_description()
    method = build_method(settings, description, components)
    checkpoint = read_weights(directory.path, name)
    template = jax.eval_shape(functools.partial(Model.init, method), jax.random.key(0))
    variables = checkpoints.fill_template(template.variables, checkpoint.arrays["weights"])
    saved = directory.read_fingerprints()
    if part := fingerprints.find_changed_part(saved, fingerprints.probe_model(template, saved)):
        raise InputError(
            f"{directory.path} was trained with another {part}: it computed other values than "
            "this one does. Pass the one that it was trained with."
        )
    model = Model(method, jax.tree.map(jax.numpy.asarray, variables))
    progress, predictor = Progress(**checkpoint.progress), directory.read_predictor()
    return Run(directory.path, settings, description, model, progress, predictor=predictor)


def as_run(run: Run | PathLike) -> Run:
    """Loads `run` if it is a path."""
    return run if isinstance(run, Run) else load(run)


def read_weights(path: Path, name: CheckpointName = "best") -> checkpoints.Checkpoint:
    """The newest intact checkpoint of a run, with the best or last variables as its "weights"."""
    checkpoint = checkpoints.restore(path, tree := "best" if name == "best" else "state")
    if checkpoint is None:
        raise InputError(f"{path} has no checkpoint yet. Repeat its train command.")
    if checkpoint.damaged:
        warnings.warn(
            f"The newest checkpoint of {path} is damaged, so the one from step {checkpoint.step} "
            "is used. Repeat the train command to redo the rest.",
            stacklevel=2,
        )
    arrays = checkpoint.arrays[tree]
    if name == "last":  # The moving average, if one is kept, comes later and so takes precedence.
        prefixes = {"buffers.": "", "params.": "params.", "average.": "params."}
        arrays = {
            new + key.removeprefix(old): array
            for old, new in prefixes.items()
            for key, array in arrays.items()
            if key.startswith(old)
        }
    return dataclasses.replace(checkpoint, arrays={"weights": arrays})


def _check_components(path: Path, settings: Settings, components: CustomComponents) -> None:
    name, _ = registry.split_name(settings.method)
    if name not in registry.BUILT_IN and components.method is None:
        raise InputError(
            f"{path} uses the method {name}, which is imported only if you name it. "
            f"If you trust it, load it with {format_option('method', name)}."
        )
    given = registry.get_factory_name(components.method) if components.method else name
    if name in registry.BUILT_IN and given != name:
        raise InputError(f"{path} was trained with the method {name}. Leave `method` out.")
    required = [each for each in settings.own if each not in TRAINING_COMPONENTS]
    if set(required) != set(components.names):
        listed = ", ".join(f"your own {each}" for each in required)
        keywords = "".join(f", {each}=..." for each in required)
        raise InputError(
            f"{path} was trained with {listed or 'no custom components'}. "
            f"Open it in Python with gpvae_jax.load(path{keywords})."
        )
