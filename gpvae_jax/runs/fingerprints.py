"""Records what custom components compute on a fixed probe, since their code cannot be saved.

The parts that define a model are probed with weights and inputs from NumPy's frozen generator, so
that a run still opens after JAX has changed its initializers or random streams. What only training
depends on has separate entries, which are compared only when a run resumes.
"""

import math
import zlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from gpvae_jax.devices import compilation
from gpvae_jax.errors import InputError
from gpvae_jax.methods import Model
from gpvae_jax.runs.components import TRAINING_COMPONENTS
from gpvae_jax.training import Phase
from gpvae_jax.training.players import make_batch

# Values by part. None stands for a value that is not finite.
Fingerprints = dict[str, list[float | None]]
GENERATIVE_PARTS = ("prior", "decoder", "likelihood")
_INPUT_SCALES = np.array([0.03, 0.3, 1.0, 3.0, 20.0], np.float32)
_TOLERANCE = 2e-4  # Of a value plus the part's typical value. It covers rounding on any device.
_SCHEDULE_POINTS, _KL_SCHEDULE_POINTS = 16, 257
_GRADIENT_SCALES = (0.0, 1e-6, 1e-2, 10.0)  # These expose weight decay, epsilon and clipping.


def probe_model(abstract_model: Model, components: Collection[str]) -> Fingerprints:
    """Computes the outputs of a model's custom components.

    Args:
        abstract_model: a model with shapes in place of its weights.
        components: any of "prior", "decoder", "likelihood", "trunk" and "method".

    Returns:
        An entry for each, ordered so that a change shows first in the part that caused it.
    """
    names = [name for name in (*GENERATIVE_PARTS, "trunk", "method") if name in components]
    if not names:
        return {}

    def compute(model: Model, x: Array, z: Array) -> list[Any]:
        def encode() -> Array:
            return model.posterior(x, jax.random.split(jax.random.key(0), len(x))).log_prob(z)

        probes: dict[str, Callable[[], Array]] = {
            "prior": lambda: jax.vmap(model.prior().log_prob)(jnp.concatenate([z, jnp.abs(z)])),
            "decoder": lambda: _project(model.typical(z)),
            "likelihood": lambda: _project(model.value_log_likelihoods(x, z)),
            "trunk": encode,
            "method": encode,
        }
        return [probes[name]() for name in names]

    values = _run_probe(compute, _make_weights(abstract_model), *_make_inputs(abstract_model))
    return dict(zip(names, values, strict=True))


def probe_training(
    abstract_model: Model, phases: Sequence[Phase], components: Collection[str]
) -> Fingerprints:
    """Computes the initial weights, losses and updates that custom components give.

    Args:
        abstract_model: a model with shapes in place of its weights.
        phases: its players.
        components: as for `probe_model`, and "optimizer".

    Returns:
        The entries that apply to those parts.
    """
    total_steps = sum(int(phase.steps) for phase in phases)
    players = [(player, int(phase.steps)) for phase in phases for player in phase.players]
    has_networks = bool({"trunk", "decoder", "method"} & set(components))
    if not components:
        return {}

    def compute(model: Model, x: Array, _: Array) -> list[Any]:
        key, params, buffers = jax.random.key(0), model.params, model.buffers
        batch = make_batch(x, key, total_steps // 2)
        outcomes = [player.loss(params, buffers, batch) for player, _ in players if has_networks]
        initial = Model.init(model.method, key) if set(components) - TRAINING_COMPONENTS else None
        updates = [
            _trace_updates(
                player.get_optimizer(), player.select_params(params), steps * player.steps
            )
            for player, steps in players
            if "optimizer" in components
        ]
        return [
            _project(jax.vmap(model.simulate)(batch.keys)[1])
            if {"prior", "likelihood"} & set(components)
            else [],
            [outcome.loss for outcome in outcomes],
            [jnp.abs(leaf).mean() for leaf in jax.tree.leaves([each.buffers for each in outcomes])],
            [jnp.abs(leaf).mean() for leaf in jax.tree.leaves(initial)],
            updates,
        ]

    values = _run_probe(compute, _make_weights(abstract_model), *_make_inputs(abstract_model))
    names = "sampling function", "loss or dropout", "normalization", "initializer", "optimizer"
    return {name: each for name, each in zip(names, values, strict=True) if each}


def probe_kl_schedule(schedule: optax.Schedule, step_count: int) -> list[float | None]:
    """The KL's weight at steps from the first to the last. It refuses an invalid schedule."""
    steps = np.linspace(0, step_count - 1, _KL_SCHEDULE_POINTS).astype(np.int32)
    try:
        (weights,) = _run_probe(lambda steps: [jax.vmap(schedule)(steps)], steps)
    except TypeError as error:
        raise InputError(
            "The kl_weight schedule must be a traceable function of the step, as in Optax."
        ) from error
    if len(weights) != len(steps) or any(each is None or each < 0 for each in weights):
        raise InputError("The kl_weight schedule must give one finite number from 0 up each step.")
    return weights


def find_changed_part(saved: Fingerprints, current: Fingerprints) -> str | None:
    """The first entry of `current` that `saved` has with other values, or None."""
    for name in (name for name in current if name in saved):
        old, new = (np.array(each[name], float) for each in (saved, current))
        finite = np.abs(old[np.isfinite(old)])
        typical = np.median(finite) if len(finite) else 0
        if old.shape != new.shape or not np.allclose(
            new, old, rtol=_TOLERANCE, atol=_TOLERANCE * typical, equal_nan=True
        ):
            return name
    return None


def _trace_updates(optimizer: optax.GradientTransformation, params: Any, steps: int) -> Array:
    """The log norm of the updates for fixed gradients, at points throughout any schedule."""

    def update(state: optax.OptState, inputs: Any) -> tuple[optax.OptState, Array]:
        count, scale = inputs
        if optax.tree.get_all_with_path(state, "count"):
            state = optax.tree.set(state, count=count)
        gradient = jax.tree.map(lambda leaf: scale * jnp.cos(99 * leaf + count), params)
        try:
            updates, state = optimizer.update(gradient, state, params)
        except TypeError as error:
            raise InputError(
                f"The optimizer must update from (gradients, state, params) alone: {error}."
            ) from error
        return state, jnp.log(optax.tree.norm(updates))

    counts = np.linspace(0, max(steps - 1, 0), _SCHEDULE_POINTS).astype(np.int32)
    scales = np.tile(np.float32(_GRADIENT_SCALES), len(counts))
    inputs = counts.repeat(len(_GRADIENT_SCALES)), scales
    return jax.lax.scan(update, optimizer.init(params), inputs)[1]


def _run_probe(function: Callable[..., list[Any]], *arguments: Any) -> list[list[float | None]]:
    with jax.default_matmul_precision("highest"):
        parts = jax.device_get(compilation.jit_for_one_call(function)(*arguments))
    flat = (np.concatenate([[], *map(np.ravel, jax.tree.leaves(part))]).tolist() for part in parts)
    return [[value if math.isfinite(value) else None for value in part] for part in flat]


def _project(batch: Array) -> Array:
    """One number for each example, which depends on all its values and their order."""
    values = batch.reshape(len(batch), -1)
    return values @ _draw_normal("projection", values.shape[1:])


def _make_inputs(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Examples in the likelihood's support, and codes of several sizes."""
    parts, count = model.method.parts, len(_INPUT_SCALES)
    x = _draw_normal("x", (count, *parts.shape))
    whole = np.rint(np.abs(x))
    real = (x.T * _INPUT_SCALES).T
    examples = {"real": real, "binary": np.sign(whole), "8-bit": whole * 40 / 255}
    z = _INPUT_SCALES[:, None] * _draw_normal("z", (count, parts.latent_dim))
    return examples.get(parts.likelihood.support, whole), z


def _make_weights(abstract_model: Model) -> Model:
    def make_leaf(path: jax.tree_util.KeyPath, leaf: Any) -> Any:
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return jnp.zeros(leaf.shape, leaf.dtype)
        name = jax.tree_util.keystr(path, simple=True, separator=".")
        values = _draw_normal(name, leaf.shape)
        if not name.startswith("params."):  # Variances in batch statistics must be positive.
            values = np.exp(0.3 * values)
        elif leaf.ndim > 1:
            values = values / math.sqrt(max(math.prod(leaf.shape[:-1]), 1))
        else:
            values = 0.1 * values
        return np.asarray(values, leaf.dtype)

    return Model(abstract_model.method, jax.tree.map_with_path(make_leaf, abstract_model.variables))


def _draw_normal(name: str, shape: Sequence[int]) -> np.ndarray:
    random = np.random.RandomState(zlib.crc32(name.encode()))
    return np.asarray(random.standard_normal(tuple(shape)), np.float32)
