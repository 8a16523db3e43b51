"""The metrics history of a run."""

import math
from collections.abc import Mapping
from typing import TypedDict

import pydantic

from gpvae_jax.statistics.estimates import Estimate
from gpvae_jax.statistics.running_moments import Tally


class EpochRecord(TypedDict):
    """A line of `metrics.jsonl`.

    Attributes:
        epoch: counted from 1.
        step: the steps completed at its end.
        train: the mean of each training metric.
        valid: "elbo", "iwae" and "objective" on the validation split.
    """

    epoch: int
    step: int
    train: dict[str, Estimate]
    valid: dict[str, Estimate]


class Progress(pydantic.BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """What a checkpoint keeps beside its arrays.

    Attributes:
        history: a record for each finished epoch.
        tallies: the training metrics of the epoch in progress.
        best_epoch: the epoch with the best validation objective, or 0 before one is selected.
        seconds: the time spent in training steps and their compilation.
    """

    history: tuple[EpochRecord, ...] = ()
    tallies: dict[str, Tally] = {}
    best_epoch: int = 0
    seconds: float = 0.0

    @property
    def best_record(self) -> EpochRecord | None:
        return self.history[self.best_epoch - 1] if self.best_epoch else None

    @property
    def best_score(self) -> float:
        """The validation bound of the best epoch."""
        return self.best_record["valid"]["iwae"]["mean"] if self.best_record else -math.inf

    def add_steps(self, metrics: Mapping[str, Tally], seconds: float) -> "Progress":
        merged = {name: self.tallies.get(name, Tally()).merge(new) for name, new in metrics.items()}
        changes = {"tallies": self.tallies | merged, "seconds": self.seconds + seconds}
        return self.model_copy(update=changes)

    def add_epoch(self, record: EpochRecord, is_best: bool) -> "Progress":
        best_epoch = record["epoch"] if is_best else self.best_epoch
        changes = {"history": (*self.history, record), "tallies": {}, "best_epoch": best_epoch}
        return self.model_copy(update=changes)
