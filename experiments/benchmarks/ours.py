"""The gpvae-jax side: the loop that `gpvae train` runs, and the workflows themselves."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import gpvae_jax
from experiments.benchmarks import case as effort, operations
from experiments.benchmarks.case import Case, Round
from gpvae_jax import Run, inference, training
from gpvae_jax.devices import compilation
from gpvae_jax.distributions import Gaussian
from gpvae_jax.errors import InputError
from gpvae_jax.keys import draw, split_each
from gpvae_jax.methods import Model, Objective, registry
from gpvae_jax.methods.core.phases import bind_phases
from gpvae_jax.runs.components import CustomComponents
from gpvae_jax.runs.model_builder import build_method
from gpvae_jax.runs.progress import Progress
from gpvae_jax.training import Phase
from gpvae_jax.training.steps import BlockInputs, StepOptions, run_block
from gpvae_jax.workflows import estimators
from gpvae_jax.workflows.compare.seeds import is_together_default, iterate_seed_outputs
from gpvae_jax.workflows.progress import Reporter
from gpvae_jax.workflows.train.configuration import merge_options
from gpvae_jax.workflows.train.defaults import complete_settings
from gpvae_jax.workflows.train.plan import get_slice_size
from gpvae_jax.workflows.train.preparation import prepare_dataset

_EPOCHS = 1000
_ANNEALING = {"temperatures": effort.TEMPERATURES, "chains": effort.CHAINS}
_EVALUATIONS: dict[str, dict[str, Any]] = {
    "iwae": {"samples": effort.IWAE_SAMPLES},
    "refine": {"samples": 1, "refine": effort.REFINE_STEPS},
    "ais": {"samples": 1, "ais": True, **_ANNEALING},
    "gaps": {"samples": effort.IWAE_SAMPLES, "gaps": True, "fit_steps": effort.FIT_STEPS}
    | _ANNEALING,
}


def set_up(case: Case, method: str | None = None, together: bool = False) -> Round:
    """A round of the case, or of the same for another method, or with its seeds under `vmap`."""
    run, data = _make_untrained_run(case, method or case.method), case.data(case.examples)
    match case.task:
        case "train":
            return _make_training_round(case, run, data, together or is_together_default())
        case "infer":
            code = compilation.get_program(Model.code)
            x = run.prepare(data[: case.batch_size])
            keys = jax.random.split(jax.random.key(0), len(x))
            return lambda: [code(run.model, x, keys).block_until_ready() for _ in range(case.units)]
        case "encode":
            return lambda: gpvae_jax.encode(run, data, samples=effort.IWAE_SAMPLES, quiet=True)
        case "sample":
            return lambda: gpvae_jax.sample(run, count=case.examples)
    return lambda: gpvae_jax.evaluate(run, data, quiet=True, **_EVALUATIONS[case.task])


def check(cases: list[Case]) -> None:
    """Refuses, before anything is timed, a method that is unknown or cannot do its task."""
    for case in cases:
        registry.parse_spec(case.method)
        if case.task == "refine":
            model, x = _make_untrained_run(case, case.method).model, jnp.zeros(case.shape)
            if not isinstance(jax.eval_shape(model.posterior, x, jax.random.key(0)), Gaussian):
                raise InputError(f"refine needs a Gaussian posterior, which {case.method} lacks")


def write_reference(case: Case) -> None:
    """Saves what a peer needs to build our model, and to show that it computes our loss."""
    run = _make_untrained_run(case, case.method)
    model, scaling = run.model, run.description.scaling
    weights = {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(model.params)
    }
    data = run.prepare(case.data(case.examples))
    np.save(case.standardized, data)
    x = data[: effort.CHECKED_EXAMPLES]
    results = compilation.jit_for_one_call(functools.partial(_compute_reference, case))(model, x)
    np.savez(case.reference, scale=scaling.scale, **weights, **results)


def operation_count(case: Case, method: str | None = None) -> float:
    """The operations in products and convolutions, for one of the case's units."""
    run, key = _make_untrained_run(case, method or case.method), jax.random.key(0)
    model, example = run.model, jnp.zeros(case.shape)
    x, keys = jnp.zeros((case.batch_size, *case.shape)), jax.random.split(key, case.batch_size)
    if case.task == "train":
        (phase,) = _get_phases(case, run)
        state = training.initial_state([phase], model.params, {})
        step = functools.partial(run_block, tuple(phase.players), StepOptions())
        block = x[None], jnp.zeros((1, len(x)), int), jnp.ones((1, len(x)), bool)
        one = operations.count(
            step, BlockInputs(jax.random.key_data(key), state, block), 0, jnp.array(1)
        )
        return case.seeds * one
    if case.task == "infer":
        return operations.count(model.code, x, keys)
    if case.task == "sample":
        return operations.count(model.simulate, key)
    options = _EVALUATIONS.get(case.task, _EVALUATIONS["iwae"])
    samples, refine = options["samples"], options.get("refine", 0)
    start, annealing = Gaussian.standard(model.method.parts.latent_dim), inference.Annealing
    parts: list[Callable[[], Any]] = [
        lambda: estimators.compute_scores(model, example, key, samples, 1, refine)
    ]
    if "temperatures" in options:
        parts.append(
            lambda: estimators.run_ais(model, example, key, start, annealing(**_ANNEALING))
        )
    if "fit_steps" in options:
        parts.append(
            lambda: estimators.fit_posterior(model, example, key, samples, 0, effort.FIT_STEPS)
        )
    return sum(map(operations.count, parts))


@functools.cache
def _make_untrained_run(case: Case, method: str) -> Run:
    """Training would change no timing. New weights are jittered, so that none is exactly zero."""
    data, components = case.data(200), CustomComponents()
    options = merge_options(
        data, None, None, {"method": method, "likelihood": "gaussian"}, components
    )
    dataset = prepare_dataset(data, options, None, components, Reporter())
    settings = complete_settings(options, dataset.description, components)
    init = functools.partial(Model.init, build_method(settings, dataset.description, components))
    random = np.random.default_rng(0)
    model = jax.tree.map(
        lambda leaf: jnp.asarray(np.asarray(leaf) + random.normal(0, 0.003, leaf.shape), float),
        compilation.jit_for_one_call(init)(jax.random.key(0)),
    )
    return Run(case.directory, settings, dataset.description, model, Progress(), dataset)


def _get_phases(case: Case, run: Run) -> tuple[Phase]:
    """The method's last phase, which for `rme` is the expensive one."""
    model, steps = run.model, _EPOCHS * case.units
    *_, last = bind_phases(
        model,
        Objective(case.examples),
        steps,
        lambda _, n: training.default_optimizer(n, effort.LEARNING_RATE, effort.WEIGHT_DECAY),
        get_slice_size(run.settings, case.shape),
    )
    return (Phase(last.players, steps),)


def _make_training_round(case: Case, run: Run, data: np.ndarray, together: bool) -> Round:
    """An epoch of every seed."""
    phases = _get_phases(case, run)
    options = StepOptions(run.description.scaling.prepare, bfloat16=case.bfloat16)
    state = training.initial_state(phases, run.model.params, {})

    def epochs(seeds: list[int]) -> Iterator[Any]:
        keys = [jax.random.key(seed) for seed in seeds]
        orders = [training.Schedule(len(data), case.batch_size, _EPOCHS, seed) for seed in seeds]
        blocks = [training.blocks(data, order) for order in orders]
        results: Iterator[Any] = training.train(keys[0], phases, state, blocks[0], *options)
        if len(seeds) > 1:
            stacked = iterate_seed_outputs(keys, phases, [state] * len(seeds), blocks, options)
            results = (segment.read_outputs(outputs[0]) for segment, outputs in stacked)
        return (latest for latest, _ in results if int(latest.step) % case.units == 0)

    seeds = list(range(case.seeds))
    loops = [epochs(seeds)] if together else [epochs([seed]) for seed in seeds]
    return lambda: [next(loop) for loop in loops]


def _compute_reference(case: Case, model: Model, x: jax.Array) -> dict[str, jax.Array]:
    """Our losses, and the noise in them in the order of drawing. Wrong noise fails the check."""
    keys, d = jax.random.split(jax.random.key(0), len(x)), model.method.parts.latent_dim
    batch, halves = training.Batch(x, keys, keys[0], jnp.array(0)), split_each(keys)

    def loss(name: str) -> jax.Array:
        outcome: Any = model.method.apply(
            model.variables, batch, Objective(case.examples), method=name
        )
        return outcome.loss

    def normal(key: jax.Array, *shape: int) -> jax.Array:
        return draw(jax.random.normal, key, (*key.shape, *shape))

    with jax.default_matmul_precision("highest"):
        results = {"loss": loss("loss"), "log_joint": model.log_joint(x, jnp.ones((len(x), d)))}
        if case.method != "avb":
            return results | {"noise": normal(halves[int(case.method == "vae")], d)}
        bases = len(model.params["encoder"]["Vmap_Basis_0"]["Dense_0"]["bias"])
        return results | {
            "adversary_loss": loss("adversary_loss"),
            "noise": normal(keys, bases, d),
            "moment_noise": normal(keys[0], 128, bases, d),
            "adversary_noise": normal(halves[0], bases, d),
            "contrast_noise": normal(halves[1], d),
        }
