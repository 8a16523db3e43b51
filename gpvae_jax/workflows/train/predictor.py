"""Trains a table's column predictor beside its model."""

import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Iterator

import jax
import numpy as np

from gpvae_jax.data.columns.scaling import ColumnScaling
from gpvae_jax.data.dataset import Dataset
from gpvae_jax.data.source import gather
from gpvae_jax.devices import hosts
from gpvae_jax.predictor.fitting import fit_predictor
from gpvae_jax.predictor.model import ColumnPredictor
from gpvae_jax.runs.directory import RunDirectory
from gpvae_jax.runs.settings import Settings
from gpvae_jax.workflows.mapping import select_subset
from gpvae_jax.workflows.progress import Reporter

_MAX_VALUES, _MIN_ROWS = 2**24, 1000


@contextlib.contextmanager
def start_predictor(
    dataset: Dataset, settings: Settings, directory: RunDirectory | None, reporter: Reporter
) -> Iterator[Callable[[], ColumnPredictor | None]]:
    """Starts to train on the training and validation splits, unless `directory` has a predictor.

    Both models are too small to fill a device, so on one device a thread trains this one. Several
    devices must get their programs in one order, so there it is trained afterwards.

    Args:
        dataset: the run's data.
        settings: its settings.
        directory: its locked directory, if it has one.
        reporter: is told of a wait.

    Yields:
        A function that waits for the predictor, saves it and returns it.
    """
    scaling, saved = dataset.description.scaling, directory and directory.read_predictor()
    if not isinstance(scaling, ColumnScaling) or not hosts.reduce_max(saved is None)[0]:
        yield lambda: saved or None
        return
    is_cancelled = threading.Event()

    def check_cancelled() -> None:
        if is_cancelled.is_set():
            raise concurrent.futures.CancelledError

    def fit() -> ColumnPredictor:
        limit = max(_MAX_VALUES // len(scaling.columns), _MIN_ROWS)
        parts = [gather(select_subset(dataset.splits[name], limit)) for name in ("train", "valid")]
        rows = np.random.RandomState(0).permutation(np.concatenate(parts))
        return fit_predictor(scaling, rows, settings.epochs, settings.seed, check_cancelled)

    def finish() -> ColumnPredictor:
        reporter.notify("Finishing the column predictor, which imputes and scores anomalies.")
        predictor = future.result() if future else fit()
        if directory and hosts.is_leader():
            directory.write_predictor(predictor)
        return predictor

    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        future = executor.submit(fit) if jax.device_count() == 1 else None
        try:
            yield finish
        finally:
            is_cancelled.set()
