"""Validates an epoch's weights, and scores them by the objective that the user set."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from gpvae_jax.data.dataset import Dataset
from gpvae_jax.data.scaling import Scaling
from gpvae_jax.data.source import Rows
from gpvae_jax.devices import compilation, precision, sharding
from gpvae_jax.methods import Method, Model, Objective
from gpvae_jax.runs.progress import EpochRecord
from gpvae_jax.runs.run import prepare_for_scoring
from gpvae_jax.statistics.estimates import Estimate, figure
from gpvae_jax.training import Batch, Phase, Player, Schedule
from gpvae_jax.workflows.estimators import ExampleScores, score_rows
from gpvae_jax.workflows.mapping import select_subset

_VALIDATION_SAMPLES = 8
# A score counts as at most this many interquartile ranges below the lower quartile. Otherwise one
# corrupt example would outweigh all the others, and favour the epoch with the widest likelihood.
_OUTLIER_RANGES = 10
_MAX_REFINED_EXAMPLES = 512


class Selector:
    """Decides which epochs can be kept, and by which score.

    Attributes:
        warmup_steps: no epoch is kept that ends within them, unless it is the last.
        player: the one whose loss ranks the epochs. None ranks them by the likelihood.
    """

    def __init__(
        self,
        dataset: Dataset,
        schedule: Schedule,
        objective: Objective,
        method: Method,
        phases: Sequence[Phase],
    ) -> None:
        self.dataset, self.schedule = dataset, schedule
        self.warmup_steps = max(objective.warmup_steps, schedule.steps - phases[-1].steps)
        weight: Any = objective.kl_weight
        self._get_kl_weight = weight if callable(weight) else lambda step: weight
        is_elbo = self._get_kl_weight(schedule.steps - 1) == 1 and not objective.free_bits
        hooks = (getattr(type(method), name) for name in ("loss", "terms", "stages"))
        players = phases[-1].players
        player = max(players, key=lambda p: ("decoder" in (p.owns or ()), p.name == "model"))
        is_built_in = all(hook.__module__.startswith("gpvae_jax.") for hook in hooks)
        self.player = None if is_elbo and is_built_in else player

    def is_improvement(
        self, record: EpochRecord, best: EpochRecord | None, best_model: Model
    ) -> bool:
        """Whether the epoch of `record` replaces that of `best`, which has `best_model`."""
        if not self._is_selectable(record["step"]):
            return False
        if best is None or not self._is_selectable(best["step"]):
            return True
        # Format 1 did not record the objective.
        valid = best["valid"] if "objective" in best["valid"] else self.validate(best_model)
        return not valid["objective"]["mean"] >= record["valid"]["objective"]["mean"]  # Or NaN.

    def validate(self, model: Model) -> dict[str, Estimate]:
        """Both bounds on the validation split, and the `objective` by which epochs are ranked."""
        rows = self.dataset.splits["valid"]
        scores = self.score_rows(model, rows)
        if self.player:
            values = -self._compute_losses(model)
        elif steps := model.method.selection_refine_steps:
            values = self.score_rows(model, select_subset(rows, _MAX_REFINED_EXAMPLES), steps).iwae
        else:
            values = scores.iwae
        return {
            "elbo": figure(scores.elbo, "lower bound"),
            "iwae": figure(scores.iwae, "lower bound", samples=_VALIDATION_SAMPLES),
            "objective": figure(clip_low_outliers(values), "estimate"),
        }

    def score_rows(self, model: Model, rows: Rows, refine: int = 0) -> ExampleScores:
        """The scores of compact `rows`, with as many samples as validation takes."""
        scaling = self.dataset.description.scaling
        return score_rows(model, scaling, rows, _VALIDATION_SAMPLES, refine=refine)

    def _is_selectable(self, step: int) -> bool:
        """Whether the epoch that ends at `step` ended on the objective that training ends on."""
        last = self.schedule.steps
        weight, final_weight = (float(self._get_kl_weight(each - 1)) for each in (step, last))
        is_final = step > self.warmup_steps and math.isclose(weight, final_weight, rel_tol=1e-3)
        return is_final or step == last

    def _compute_losses(self, model: Model) -> np.ndarray:
        """The loss at its final weights, in batches, since it may depend on a batch's means."""
        rows, scaling = self.dataset.splits["valid"], self.dataset.description.scaling
        batches = Schedule(len(rows), self.schedule.batch_size, epochs=1)
        program = compilation.get_program(_compute_batch_losses, self.player, scaling)
        compute = functools.partial(
            program, sharding.put_on_devices(model), np.int32(self.schedule.steps - 1)
        )
        indices, mask = batches.batches(0, batches.steps)
        return np.array([compute(sharding.put_on_devices(rows[each], 0)) for each in indices])[mask]


def clip_low_outliers(values: np.ndarray) -> np.ndarray:
    """Raises the scores that lie far below the others, or are NaN, to a common floor."""
    values = np.where(np.isnan(values), -np.inf, values)
    lower, upper = np.percentile(values, [25, 75], method="nearest")
    if not np.isfinite(lower):
        return values
    return np.maximum(values, lower - _OUTLIER_RANGES * (upper - lower))


def _compute_batch_losses(
    player: Player, scaling: Scaling, model: Model, step: Array, compact: Array
) -> Array:
    batch = Batch(*prepare_for_scoring(scaling, compact), jax.random.key(0), step)
    with jax.default_matmul_precision(precision.SCORING):
        return sharding.replicate(player.loss(model.params, model.buffers, batch).loss)
