"""Starts a run from the weights of another, which `init_from` or `decoder_from` names."""

from pathlib import Path

import numpy as np

from gpvae_jax.data.source import Source
from gpvae_jax.data.splits import UNKNOWN, Assignment, match_edited_examples
from gpvae_jax.errors import InputError
from gpvae_jax.methods import Model
from gpvae_jax.options import format_option
from gpvae_jax.runs import checkpoints, training_data
from gpvae_jax.runs.components import CustomComponents
from gpvae_jax.runs.directory import RunDirectory
from gpvae_jax.runs.fingerprints import GENERATIVE_PARTS, Fingerprints, find_changed_part
from gpvae_jax.runs.loading import read_weights
from gpvae_jax.runs.model_builder import get_support
from gpvae_jax.runs.settings import Settings, TrainOptions
from gpvae_jax.workflows.progress import Reporter

# The saved weights, scaling or splits depend on these.
_FIXED_SETTINGS = ("latent_dim", "network", "held_out", "layout", "pixel_range", "columns", "types")


def check_compatible(
    parent: RunDirectory, settings: TrainOptions, components: CustomComponents
) -> None:
    """Refuses `settings` under which the weights of `parent` would mean something else."""
    saved, description = parent.read_settings(), parent.read_description()
    modelled = description.layout.columns or description.layout.positional_columns or ()
    for name in _FIXED_SETTINGS:
        value = getattr(settings, name)
        if value != getattr(saved, name) and not (name == "columns" and value == modelled):
            raise InputError(
                f"The weights of {parent.path} were trained with "
                f"{format_option(name, getattr(saved, name))}. Leave that option out."
            )
    if dropped := set(settings.drop) & set(modelled):
        raise InputError(f"{parent.path} models the column {dropped.pop()!r}. Leave `drop` out.")
    if "likelihood" in saved.own and not (components.likelihood or settings.likelihood):
        raise InputError(f"{parent.path} was trained with your own likelihood. Pass it again.")
    if get_support(settings.likelihood, components) != description.scaling.support:
        raise InputError(f"{parent.path} has another likelihood. Leave `likelihood` out.")


def find_parent_assignment(
    parent: RunDirectory, source: Source, hashes: np.ndarray, split_by: str, reporter: Reporter
) -> Assignment | None:
    """The splits of the examples that `parent` has seen. It refuses to risk a leak by default."""
    assignment = training_data.find_assignment(parent, source)
    if assignment is None:
        if "test" not in source.splits:
            risk = (
                f"{parent.path} has format 1 and its data is unavailable, so the examples that it "
                "was trained on are unknown, and some could join the test split."
            )
            if split_by == "content":
                raise InputError(
                    f"{risk}\nRestore that data, give a test split, or if the examples are new, "
                    "add `split_by='row'`."
                )
            reporter.notify(risk)
        return None
    unknown_count = np.count_nonzero(assignment.find_labels(hashes)[0] == UNKNOWN)
    if not unknown_count or source.groups is not None:  # A group keeps its split by its name.
        return assignment
    count = sum(parent.read_description().sizes.values())
    edited = match_edited_examples(hashes, Assignment(*(each[:count] for each in assignment)))
    reporter.notify(
        f"{unknown_count:,} of {len(hashes):,} examples are new to {parent.path}. In case they are "
        f"edited ones, {len(edited.hashes):,} take the split of the row that each replaces."
    )
    return Assignment(*map(np.concatenate, zip(assignment, edited, strict=True)))


def load_pretrained_weights(
    model: Model, settings: Settings, fingerprints: Fingerprints, reporter: Reporter
) -> Model:
    """Puts in the weights of the parent run, and shows what differs from that run.

    Args:
        model: a model with new weights.
        settings: complete settings of the new run.
        fingerprints: those of its custom components.
        reporter: shows the differences.

    Returns:
        The model, unchanged if there is no parent.
    """
    path = settings.init_from or settings.decoder_from
    if path is None:
        return model
    parent = RunDirectory(Path(path))
    saved = read_weights(parent.path).arrays["weights"]
    if settings.decoder_from:
        _check_same_generative_parts(parent, settings, fingerprints)
        saved = {name: array for name, array in saved.items() if name.split(".")[1] == "decoder"}
    required = checkpoints.flatten_by_name(model.variables).keys()
    if any(name.split(".")[1] == "decoder" for name in required ^ saved.keys()):
        raise InputError(
            f"The decoder of {path} has another design. Leave `network` and `likelihood` out, "
            "and pass the custom components that it was trained with."
        )
    variables = checkpoints.fill_template(model.variables, saved, allow_missing=True)
    if settings.decoder_from:
        reporter.notify(f"Taking the decoder of {path}, which stays frozen.")
        return Model(model.method, variables)
    reporter.notify(
        f"Taking {len(required & saved.keys())} of {len(required)} weight arrays from {path}."
    )
    changes = settings.describe_differences(parent.read_settings(), ignored=["init_from"])
    model_parts = {name: fingerprints[name] for name in settings.own if name in fingerprints}
    if part := find_changed_part(parent.read_fingerprints(), model_parts):
        changes.append(f"another {part}")
    reporter.notify(*(f"Changed from that run: {change}." for change in changes))
    return Model(model.method, variables)


def _check_same_generative_parts(
    parent: RunDirectory, settings: Settings, fingerprints: Fingerprints
) -> None:
    current = {name: fingerprints[name] for name in GENERATIVE_PARTS if name in fingerprints}
    saved_parts = parent.read_settings().own
    changed = [name for name in GENERATIVE_PARTS if (name in saved_parts) != (name in settings.own)]
    if part := next(iter(changed), None) or find_changed_part(parent.read_fingerprints(), current):
        raise InputError(
            f"`decoder_from` keeps the {part} of {parent.path}, but this run has another. "
            "Pass exactly the prior, decoder and likelihood that it was trained with."
        )
