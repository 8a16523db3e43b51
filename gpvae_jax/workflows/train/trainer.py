"""The trainer owns one run, from opening its directory to saving its last checkpoint."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from gpvae_jax import training
from gpvae_jax.devices import hosts
from gpvae_jax.errors import DivergedError, Interrupted
from gpvae_jax.methods import Model, registry
from gpvae_jax.options import check_callback
from gpvae_jax.runs import checkpoints
from gpvae_jax.runs.directory import RunDirectory
from gpvae_jax.runs.outputs import check_overwrite
from gpvae_jax.runs.progress import EpochRecord, Progress
from gpvae_jax.runs.run import Run
from gpvae_jax.runs.settings import Settings
from gpvae_jax.statistics.estimates import estimate_from_moments, format_figure
from gpvae_jax.training import State
from gpvae_jax.training.players import Metrics
from gpvae_jax.workflows.progress import Reporter
from gpvae_jax.workflows.train.collapse import describe_collapse
from gpvae_jax.workflows.train.epoch_metrics import EpochMetrics, make_epoch_metrics
from gpvae_jax.workflows.train.plan import TrainingPlan
from gpvae_jax.workflows.train.signals import defer_signals
from gpvae_jax.workflows.train.warm_start import load_pretrained_weights

# A crash costs at most a quarter of the time trained, within these limits.
_MIN_SAVE_SECONDS, _MAX_SAVE_SECONDS = 3, 120


class TrainingSnapshot(NamedTuple):
    """All that a checkpoint holds. Until an epoch is selected, `best` is the newest variables."""

    state: State
    best: dict[str, Any]
    progress: Progress


@dataclasses.dataclass(eq=False)
class Trainer:
    """Call `open`, then `fit`, then `finish`.

    Attributes:
        plan: what to train.
        settings: those of the run.
        directory: where it is saved, or None to save nothing.
        reporter: receives messages and progress.
        on_epoch: called after each epoch.
    """

    plan: TrainingPlan
    settings: Settings
    directory: RunDirectory | None
    reporter: Reporter
    on_epoch: Callable[[EpochMetrics], object] | None = None
    snapshot: TrainingSnapshot = dataclasses.field(init=False, repr=False)

    def __post_init__(self) -> None:
        check_callback("on_epoch", self.on_epoch)
        self.schedule = dataclasses.replace(self.plan.schedule, seed=self.settings.seed)
        self._init_key, self.key = jax.random.split(jax.random.key(self.settings.seed))
        self._saved_step, self._start_time, self._save_time = 0, 0.0, 0.0

    @property
    def step(self) -> int:
        return int(self.snapshot.state.step)

    @contextlib.contextmanager
    def open(self, overwrite: bool = False) -> Iterator[None]:
        """Locks the directory, and sets `snapshot` to its checkpoint or to new weights."""
        directory = self.directory
        if directory and overwrite:
            check_overwrite(directory.path, self.settings)
        # New weights come before the directory is changed, since pretrained ones may be refused.
        is_new = overwrite or not (directory and directory.has_checkpoint())
        initial = self._create_snapshot() if is_new else None
        with contextlib.ExitStack() as locks:
            has_checkpoint = False
            with hosts.propagate_failure():
                if directory and hosts.is_leader():
                    locks.enter_context(directory.lock())
                    if overwrite:
                        directory.delete_results()
                    has_checkpoint = directory.claim(
                        self.settings, self.plan.dataset, self.plan.fingerprints
                    )
            if directory and hosts.reduce_max(has_checkpoint)[0]:
                self.snapshot = self._restore_snapshot(directory)
            else:
                self.snapshot = initial or self._create_snapshot()
            self._saved_step = self.step
            yield

    def fit(self, stream: bool | None) -> None:
        """Trains to the end. On SIGINT or SIGTERM it saves, and raises `Interrupted`."""
        if self.step == self.schedule.steps:
            return
        self.reporter.notify(self.describe_run())
        data, stream = self.plan.load_data(stream)
        blocks = training.blocks(data, self.schedule, self.step, stream)
        results = training.train(
            self.key, self.plan.phases, self.snapshot.state, blocks, *self.plan.step_options
        )
        with (
            defer_signals(enabled=self.directory is not None) as get_signal,
            self.reporter.track("Training", self.schedule.steps, self.step) as update,
            self.handle_divergence(),
        ):
            for (state, metrics), seconds in time_iterations(results):
                self.advance(state, metrics, seconds)
                update(self.step, self.describe_progress())
                if signal_number := self.save_if_due(get_signal()):
                    raise Interrupted(self.describe_interruption(), signal_number)

    def advance(self, state: State, metrics: Metrics, seconds: float) -> None:
        """Records a block of steps. At the end of an epoch it validates and selects."""
        if not self._start_time:
            self._start_time = self._save_time = time.monotonic() - seconds
            if self.directory and hosts.is_leader():
                self.directory.write_metrics(self.snapshot.progress.history)
        model = Model(
            self.plan.abstract_model.method,
            {"params": state.average or state.params, **state.buffers},
        )
        progress = self.snapshot.progress.add_steps(metrics, seconds)
        best = self.snapshot.best if progress.best_epoch else model.variables
        self.snapshot = TrainingSnapshot(state, best, progress)
        if self.step % self.schedule.steps_per_epoch == 0:
            self._end_epoch(model)

    def save_if_due(self, signal_number: int) -> int:
        """Saves at intervals, at the end and on a signal. Returns the signal of any host, or 0."""
        now = time.monotonic()
        interval = np.clip((now - self._start_time) / 4, _MIN_SAVE_SECONDS, _MAX_SAVE_SECONDS)
        signal_number, is_due = hosts.reduce_max(
            signal_number, int(now > self._save_time + interval)
        )
        if signal_number or is_due or self.step == self.schedule.steps:
            self._save()
        return signal_number

    @contextlib.contextmanager
    def handle_divergence(self) -> Iterator[None]:
        """On a `DivergedError`, saves the last finite state and adds the remedy to the message."""
        try:
            yield
        except DivergedError as error:
            self._save()
            remedy = "Try a lower `learning_rate`."
            if self._saved_step:
                kept = f"The last good checkpoint, at {self._describe_step(self.step)}, is kept."
                remedy = f"{kept} Try a lower `learning_rate` in another `out`."
            raise DivergedError(f"{error}\n{remedy}") from None

    def finish(self) -> Run:
        """Reports the remarks on the finished run, and returns it at its best epoch."""
        method, (_, best, progress) = self.plan.abstract_model.method, self.snapshot
        model = Model(method, jax.tree.map(jax.numpy.asarray, jax.device_get(best)))
        means = {name: each["mean"] for name, each in progress.history[-1]["train"].items()}
        self.reporter.notify(*method.remarks(means))
        if kl := progress.history[progress.best_epoch - 1]["train"].get("kl"):
            self.reporter.notify(*describe_collapse(model, kl, self.plan.selector))
        path, settings, dataset = None, self.settings, self.plan.dataset
        if self.directory:  # Its settings have the format version that it was created with.
            path, settings = self.directory.path, self.directory.read_settings()
        return Run(path, settings, dataset.description, model, progress, dataset)

    def describe_run(self) -> str:
        settings, description = self.settings, self.plan.dataset.description
        layout, sizes = description.layout, description.sizes
        parameter_count = sum(self.plan.abstract_model.count_parameters().values())
        noun = {"table": "rows", "image": "images", "sequence": "sequences"}[layout.kind]
        return (
            f"Training {registry.split_name(settings.method)[0]} ({parameter_count:,} parameters, "
            f"{settings.latent_dim} latent dimensions, {settings.likelihood or 'custom'} "
            f"likelihood) for {settings.epochs} epoch{'s' * (settings.epochs != 1)} "
            f"on {jax.device_count()} {jax.default_backend()}.\n"
            f"{sizes['train']:,} {noun} of shape {layout.shape} train, {sizes['valid']:,} "
            f"validate and {sizes['test']:,} test. "
            f"Scores are for {description.scaling.describe_units()}."
            + description.describe_columns()
        )

    def describe_progress(self) -> str:
        history = self.snapshot.progress.history
        bound = history and f", validation bound {format_figure(history[-1]['valid']['iwae'])}"
        return f"epoch {len(history)}/{self.schedule.epochs}{bound or ''}"

    def describe_interruption(self) -> str:
        step = self._describe_step(self.step)
        return f"Stopped, and saved at {step}. Repeat the command to resume."

    def _describe_step(self, step: int) -> str:
        epochs = step / self.schedule.steps_per_epoch
        return f"step {step} (epoch {epochs:.3g} of {self.schedule.epochs})"

    def _create_snapshot(self) -> TrainingSnapshot:
        model = self.plan.initialize(self._init_key)
        model = load_pretrained_weights(model, self.settings, self.plan.fingerprints, self.reporter)
        return TrainingSnapshot(self.plan.make_initial_state(model), model.variables, Progress())

    def _restore_snapshot(self, directory: RunDirectory) -> TrainingSnapshot:
        path, model = directory.path, self.plan.abstract_model
        checkpoint = checkpoints.restore(path, "state", "best")
        assert checkpoint is not None
        hosts.reduce_max(0)  # Every host has read the checkpoints before any is moved.
        for step in checkpoint.damaged if hosts.is_leader() else ():
            checkpoints.move_damaged(path, step)
            self.reporter.notify(
                f"The checkpoint at step {step} is damaged, and was moved to {path / 'damaged'}."
            )
        if checkpoint.step == self.schedule.steps:
            self.reporter.notify(f"{path} is already finished.")
        else:
            self.reporter.notify(f"Resuming {path} from {self._describe_step(checkpoint.step)}.")
        state = jax.eval_shape(self.plan.make_initial_state, model)
        return TrainingSnapshot(
            checkpoints.fill_template(state, checkpoint.arrays["state"]),
            checkpoints.fill_template(model.variables, checkpoint.arrays["best"]),
            Progress(**checkpoint.progress),
        )

    def _save(self) -> None:
        if self.directory and self.step > self._saved_step:
            state, best, progress = self.snapshot
            trees = {"state": state, "best": best}
            checkpoints.save(self.directory.path, self.step, trees, progress.model_dump())
            self._saved_step, self._save_time = self.step, time.monotonic()

    def _end_epoch(self, model: Model) -> None:
        (state, best, progress), selector = self.snapshot, self.plan.selector
        record = EpochRecord(
            epoch=len(progress.history) + 1,
            step=self.step,
            # The weights changed while these were measured, so they bound nothing.
            train={
                name: estimate_from_moments(*tally, "estimate")
                for name, tally in sorted(progress.tallies.items())
            },
            valid=selector.validate(model),
        )
        is_best = selector.is_improvement(record, progress.best_record, Model(model.method, best))
        best = model.variables if is_best else best
        self.snapshot = TrainingSnapshot(state, best, progress.add_epoch(record, is_best))
        if self.directory and hosts.is_leader():
            self.directory.append_metrics(record)
        if self.on_epoch and hosts.is_leader():
            try:
                self.on_epoch(make_epoch_metrics(record, model, state, self.plan, self.settings))
            except Exception:
                if jax.process_count() == 1:  # The other hosts would have to join the save.
                    self._save()
                raise


def time_iterations[T](items: Iterable[T]) -> Iterator[tuple[T, float]]:
    """Yields each item with the seconds that producing it took."""
    start = time.monotonic()
    for item in items:
        yield item, time.monotonic() - start
        start = time.monotonic()
