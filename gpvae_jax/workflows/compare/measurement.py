"""Scores and times one finished run of a comparison."""

import dataclasses
import time

import jax
import numpy as np

from gpvae_jax import inference
from gpvae_jax.devices import compilation
from gpvae_jax.methods import Model
from gpvae_jax.runs.run import Run
from gpvae_jax.statistics.estimates import estimate_by_bootstrap, figure
from gpvae_jax.workflows.compare.results import Result
from gpvae_jax.workflows.estimators import score_rows
from gpvae_jax.workflows.mapping import select_subset
from gpvae_jax.workflows.options import CompareOptions
from gpvae_jax.workflows.progress import Reporter

_TIMED_BATCH_SIZE, _TIMED_SECONDS, _MIN_TIMED_CALLS = 128, 0.2, 3


def measure_run(result: Result, run: Run, options: CompareOptions, reporter: Reporter) -> Result:
    """`result` with the measurements of `run`, or with a problem if its bounds are not finite."""
    rows, scaling = select_subset(run.own_split("test"), options.limit), run.description.scaling
    scores = score_rows(
        run.model, scaling, rows, options.samples, moments=True, kl=True, reporter=reporter
    )
    if not np.isfinite(scores.iwae).all():
        return dataclasses.replace(result, problem="Its test bounds are not finite.")
    counts = run.model.count_parameters()
    return dataclasses.replace(
        result,
        bounds=scores.iwae,
        estimates={
            "elbo": figure(scores.elbo, "lower bound"),
            "kl": figure(scores.kl, "estimate"),
            "active_units": estimate_by_bootstrap(inference.active_units, scores.moments.mean),
        },
        description=run.description,
        decoder_parameters=counts.pop("decoder"),
        encoder_parameters=sum(counts.values()),
        training_seconds=run.progress.seconds,
        inference_microseconds=_time_inference(run),
    )


def _time_inference(run: Run) -> float:
    x = run.examples("test", _TIMED_BATCH_SIZE)
    x = x[np.arange(_TIMED_BATCH_SIZE) % len(x)]
    keys = jax.random.split(jax.random.key(0), len(x))
    infer = compilation.get_program(Model.code, owner=run.model.method)
    infer(run.model, x, keys).block_until_ready()
    times = [time.perf_counter()]
    while len(times) <= _MIN_TIMED_CALLS or times[-1] < times[0] + _TIMED_SECONDS:
        infer(run.model, x, keys).block_until_ready()
        times.append(time.perf_counter())
    return 1e6 * float(np.median(np.diff(times))) / len(x)
