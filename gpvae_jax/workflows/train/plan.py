"""Everything about training that is decided before a run's directory is touched."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import optax

from gpvae_jax import training
from gpvae_jax.data.dataset import Dataset
from gpvae_jax.data.source import count_bytes, gather
from gpvae_jax.devices import compilation, memory, sharding
from gpvae_jax.devices.micro_batches import get_image_slice_size
from gpvae_jax.errors import InputError
from gpvae_jax.methods import Model, Objective
from gpvae_jax.methods.core.phases import bind_phases
from gpvae_jax.runs import fingerprints
from gpvae_jax.runs.components import TRAINING_COMPONENTS, CustomComponents, list_custom_components
from gpvae_jax.runs.model_builder import build_method
from gpvae_jax.runs.settings import Settings
from gpvae_jax.training import Phase, Player, Schedule
from gpvae_jax.training.optimizers import make_learning_rate_schedule
from gpvae_jax.training.steps import StepOptions
from gpvae_jax.workflows.train.footprint import check_footprint
from gpvae_jax.workflows.train.selection import Selector


class TrainingPlan:
    """It does not depend on the seed, so runs that share a plan share its compiled programs.

    Attributes:
        dataset: the data, split and scaled.
        initialize: a key to a model with new weights.
        abstract_model: that model, with shapes in place of its weights.
        make_initial_state: a model to its state before the first step.
        schedule: the order of the batches, for seed 0.
        objective: the weights of the ELBO's terms.
        phases: the phases of training.
        step_options: the static options of a step.
        learning_rates: the schedule of each player that has the default optimizer.
        selector: ranks the epochs.
        fingerprints: what the custom components compute.
        required_bytes: the estimated peak memory on a device.
    """

    def __init__(self, settings: Settings, dataset: Dataset, components: CustomComponents) -> None:
        """Builds the model and its phases, and refuses what is invalid or would not fit."""
        self.dataset, description = dataset, dataset.description
        method = build_method(settings, description, components)
        self.initialize = compilation.jit_for_one_call(functools.partial(Model.init, method))
        self.abstract_model: Model = self.initialize.eval_shape(jax.random.key(0))
        self.schedule = Schedule(description.sizes["train"], settings.batch_size, settings.epochs)
        warmup_steps = math.ceil(settings.kl_warmup * self.schedule.steps_per_epoch)
        kl_weight, example_count = (
            components.kl_weight or settings.kl_weight,
            self.schedule.examples,
        )
        self.objective = Objective(example_count, kl_weight, warmup_steps, settings.free_bits)
        self.learning_rates: dict[str, optax.Schedule] = {}
        self.phases = self._bind_phases(settings, components.optimizer)
        custom, scaling = list_custom_components(settings), description.scaling
        # A custom method may compute with x itself, so it gets no NaN that the data lacks.
        prepare = scaling.prepare if "method" in custom else scaling.prepare_for_training
        averaged = settings.average > 0
        self.step_options = StepOptions(prepare, settings.average, settings.bfloat16)
        self.make_initial_state = jax.jit(
            lambda model: training.initial_state(self.phases, model.params, model.buffers, averaged)
        )
        model = self.abstract_model
        self.required_bytes = check_footprint(model, self.phases, settings, example_count)
        self.selector = Selector(dataset, self.schedule, self.objective, method, self.phases)
        self.fingerprints = fingerprints.probe_model(model, custom)
        if callable(kl_weight):  # It precedes the losses, which depend on it.
            weights = fingerprints.probe_kl_schedule(kl_weight, self.schedule.steps)
            self.fingerprints["kl_weight schedule"] = weights
        self.fingerprints |= fingerprints.probe_training(model, self.phases, custom)

    def load_data(self, stream: bool | None) -> tuple[Any, bool]:
        """The training split, on the devices unless it is streamed, and whether it is."""
        rows = self.dataset.splits["train"]
        if stream is None:
            stream = self.dataset.is_sparse or count_bytes(rows) > memory.get_data_budget()
        elif not stream:
            subject, available = "Keeping the data on the device", memory.get_device_memory()
            memory.require_memory(2 * count_bytes(rows), available, subject, "Use `stream=True`.")
        return rows if stream else sharding.put_on_devices(gather(rows)), stream

    def _bind_phases(self, settings: Settings, given: Any) -> tuple[Phase, ...]:
        model = self.abstract_model
        names = [player.name for phase in model.method.stages() for player in phase.players]
        optimizers = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
        if unknown := optimizers.keys() - names:
            raise InputError(f"There is no player {unknown.pop()!r}, only {', '.join(names)}.")

        def make_optimizer(player: Player, steps: int) -> optax.GradientTransformation:
            if custom := optimizers.get(player.name) or player.optimizer:
                return custom
            peak = player.learning_rate_scale * settings.learning_rate
            self.learning_rates[player.name] = make_learning_rate_schedule(steps, peak)
            return training.default_optimizer(steps, peak, settings.weight_decay, player.momentum)

        slice_size = get_slice_size(settings, model.method.parts.shape)
        return bind_phases(model, self.objective, self.schedule.steps, make_optimizer, slice_size)


def get_slice_size(settings: Settings, shape: tuple[int, ...]) -> int | None:
    """None where a loss may mix a batch's examples, as free bits and custom code can."""
    is_separable = (
        list_custom_components(settings) <= TRAINING_COMPONENTS and not settings.free_bits
    )
    return get_image_slice_size(shape) if is_separable and settings.network == "conv" else None
