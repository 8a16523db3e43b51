"""What `on_epoch` receives."""

import copy
from typing import Any

import optax

from gpvae_jax.methods import Model
from gpvae_jax.runs.progress import EpochRecord
from gpvae_jax.runs.settings import Settings
from gpvae_jax.training import State
from gpvae_jax.workflows.train.plan import TrainingPlan


class EpochMetrics(dict[str, Any]):
    """A flat dictionary of numbers, which an experiment tracker takes as it is.

    Its keys are "epoch", "step", and names such as "train/kl", "valid/iwae" and
    "valid/iwae_stderr". Subscripting it with "train" or "valid" gives that part of `record`.

    Attributes:
        record: the epoch's line of `metrics.jsonl`, in which each estimate also has its kind.
        model: the model at the end of the epoch.
        settings: those of its run.
    """

    record: EpochRecord
    model: Model
    settings: Settings

    def __missing__(self, split: str) -> Any:
        return dict(self.record)[split]


def make_epoch_metrics(
    record: EpochRecord, model: Model, state: State, plan: TrainingPlan, settings: Settings
) -> EpochMetrics:
    """Flattens `record`, and adds the KL's weight and the learning rates of its last step."""
    metrics = EpochMetrics(epoch=record["epoch"], step=record["step"])
    metrics.record, metrics.model, metrics.settings = copy.deepcopy(record), model, settings
    for split, estimates in {"train": record["train"], "valid": record["valid"]}.items():
        for name, estimate in estimates.items():
            metrics[f"{split}/{name}"] = estimate["mean"]
            if estimate["stderr"] is not None:
                metrics[f"{split}/{name}_stderr"] = estimate["stderr"]
    metrics["train/kl_weight"] = float(plan.objective.get_kl_weight(state.step - 1))
    for player, optimizer_state in state.optimizers.items():
        if f"{player}_loss" not in record["train"]:
            continue
        if schedule := plan.learning_rates.get(player):
            rates = [schedule(_find_arrays(optimizer_state, "count")[0] - 1)]
        else:  # A custom optimizer exposes its rate only under `optax.inject_hyperparams`.
            rates = _find_arrays(optimizer_state, "learning_rate")
        if len(rates) == 1:
            metrics[f"train/{player}_learning_rate"] = float(rates[0])
    return metrics


def _find_arrays(state: optax.OptState, name: str) -> list[Any]:
    values = (value for _, value in optax.tree.get_all_with_path(state, name))
    return [value for value in values if getattr(value, "shape", None) == ()]
