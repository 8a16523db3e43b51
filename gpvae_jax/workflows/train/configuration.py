"""Merges the options of a new or resumed run from their sources."""

from typing import Any

from gpvae_jax.data import readers
from gpvae_jax.data.readers import Data
from gpvae_jax.errors import InputError
from gpvae_jax.methods import registry
from gpvae_jax.options import format_option
from gpvae_jax.paths import PathLike, to_local_path
from gpvae_jax.runs.components import CustomComponents
from gpvae_jax.runs.directory import RunDirectory, read_settings_file
from gpvae_jax.runs.settings import FORMAT_VERSION, Settings, TrainOptions

# These decide how the data is read, split and scaled.
DATA_SETTINGS = frozenset(
    {
        *("likelihood", "layout", "pixel_range", "held_out", "split_by", "group_by"),
        *("columns", "drop", "types", "header", "encoding", "resize"),
    }
)
# What `decoder_from` inherits. `init_from` also inherits the encoder and the training settings.
_DECODER_SETTINGS = {"data", "latent_dim", "network", "variance", *DATA_SETTINGS}
_ENCODER_SETTINGS = {"method", "encoder_width"}
# The KL warm-up is not among them: the weights have had theirs.
_TRAINING_SETTINGS = {
    *("epochs", "seed", "batch_size", "learning_rate", "weight_decay", "kl_weight", "free_bits"),
    *("average", "bfloat16"),
}


def merge_options(
    data: Data,
    saved: RunDirectory | None,
    config: PathLike | None,
    given: dict[str, Any],
    components: CustomComponents,
) -> TrainOptions:
    """Merges, each over the one before: a parent run's settings, a settings file, and `given`.

    Args:
        data: the user's data, if any.
        saved: the run that is being resumed, if any.
        config: a settings file.
        given: the user's keywords.
        components: the custom components.

    Returns:
        Options in which None selects a default that suits the data.
    """
    values = read_settings_file(to_local_path(config)) if config else {}
    recorded = TrainOptions.check(own=values.get("own", ())).own
    if missing := [name for name in recorded if name not in (*components.names, *given)]:
        raise InputError(
            f"{config} is of a run with a custom {missing[0]}, which a file cannot hold. Pass "
            f'{missing[0]}=... in Python, or remove it from "own" in a copy of the file.'
        )
    values |= given
    values["format_version"] = FORMAT_VERSION
    if data is not None:
        values["data"] = readers.get_data_location(data)
    if components.method:
        values["method"] = registry.get_factory_name(components.method)
    options = TrainOptions.check(**values)
    if options.init_from and options.decoder_from:
        raise InputError("`init_from` and `decoder_from` both give the decoder. Choose one.")
    if saved and (previous := saved.read_settings()).format_version == 1:
        # Its command names none of these, which then had other defaults and were not inherited.
        names = {"split_by", "likelihood", *(_TRAINING_SETTINGS if previous.init_from else ())}
        values = previous.model_dump(include=names) | values
    if parent := find_parent(options, saved):
        inherited = _get_inherited_values(parent.read_settings(), options)
        if values.get("data", inherited["data"]) != inherited["data"]:
            del inherited["encoding"]  # A wrong legacy encoding would garble text silently.
        values = inherited | values
    options = TrainOptions.check(**values)
    if options.types and (options.likelihood not in (None, "mixed") or components.likelihood):
        raise InputError("`types` needs `likelihood='mixed'`. Leave one of them out.")
    if options.group_by is not None and options.split_by != "content":
        raise InputError(f"`group_by` needs `split_by='content'`, not {options.split_by}.")
    name, _ = registry.split_name(options.method)
    if name not in registry.BUILT_IN and not components.method and "method" not in given:
        raise InputError(
            f"The saved settings use the method {name}, which is imported only if you name it. "
            f"If you trust it, add {format_option('method', options.method)}."
        )
    if "data" in values and values["data"] is None and data is None:
        raise InputError("The saved settings are of a run on an array in memory. Pass the data.")
    resolved = {
        "data": values.get("data", "digits"),
        "method": registry.parse_spec(options.method, components.method).spec,
        "init_from": readers.get_data_location(options.init_from),
        "decoder_from": readers.get_data_location(options.decoder_from),
    }
    return options.model_copy(update=resolved)


def find_parent(options: TrainOptions, saved: RunDirectory | None) -> RunDirectory | None:
    """The run whose weights are reused. If it is gone, the `saved` run replaces it."""
    path = options.init_from or options.decoder_from
    if path is None:
        return None
    parent = RunDirectory(to_local_path(path))
    return saved if saved and not parent.exists() else parent


def _get_inherited_values(parent: Settings, child: TrainOptions) -> dict[str, Any]:
    names = _DECODER_SETTINGS | (
        _ENCODER_SETTINGS | _TRAINING_SETTINGS if child.init_from else set()
    )
    if parent.format_version == 1:  # Its rule was not the user's choice.
        names = names - {"split_by"}
    return parent.model_dump(include=names)
