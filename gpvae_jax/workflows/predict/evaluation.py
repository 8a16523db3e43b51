"""`evaluate`: bounds on the log-likelihood of held-out data."""

import math
from collections.abc import Callable
from typing import Any, NotRequired, TypedDict, cast

import numpy as np

from gpvae_jax.data.readers import Data
from gpvae_jax.data.source import Rows
from gpvae_jax.data.splits import TRAIN
from gpvae_jax.errors import InputError
from gpvae_jax.inference import Annealing, Bracket
from gpvae_jax.inference.fitting import DRAWS_PER_STEP
from gpvae_jax.options import format_option
from gpvae_jax.paths import PathLike
from gpvae_jax.runs.loading import as_run
from gpvae_jax.runs.run import Run, find_run_labels
from gpvae_jax.statistics.estimates import Estimate, figure, format_figure
from gpvae_jax.workflows.estimators import (
    ExampleScores,
    fit_posterior,
    run_ais,
    run_bdmc,
    score_rows,
)
from gpvae_jax.workflows.mapping import map_rows, select_subset
from gpvae_jax.workflows.options import EvaluateOptions, SplitName
from gpvae_jax.workflows.progress import ProgressCallback, Reporter

_SIMULATED_COUNT = 32
_MAX_BDMC_GAP = 1.0


class Scores(TypedDict):
    """What `evaluate` returns, in nats for each example. A custom method adds its diagnostics.

    Attributes:
        examples: the number of examples that were scored.
        elbo: the mean log weight, a lower bound on log p(x).
        iwae: the log of the mean weight, a tighter one.
        bits_per_dim: from `iwae`, for the logistic likelihood.
        uncertainty: the GP encoder's, about its mean.
        scale_uncertainty: the same, about its standard deviation.
        adversarial_elbo: the adversary's estimate of the ELBO.
        adversarial_objective: the same for `aae`, whose objective is no ELBO.
        ais: with `ais` or `gaps`, the annealed lower bound.
        fitted_elbo: with `gaps`, the ELBO of each example's best posterior.
        amortization_gap: `fitted_elbo` − `elbo`.
        approximation_gap: `ais` − `fitted_elbo`.
        uncertainty_rank_correlation: Spearman's, of `uncertainty` with the amortization gap.
        loss_rank_correlation: the same for −ELBO.
        active_units: the number of latent dimensions in use.
        aggregate_kl: KL(q(z) ‖ p(z)).
        kl_per_dimension: the KL of each latent dimension.
        bdmc_lower: with `bdmc`, AIS on simulated examples.
        bdmc_upper: reverse AIS on them.
        bdmc_gap: their difference, which bounds the error of either.
    """

    examples: int
    elbo: Estimate
    iwae: Estimate
    bits_per_dim: NotRequired[Estimate]
    uncertainty: NotRequired[Estimate]
    scale_uncertainty: NotRequired[Estimate]
    adversarial_elbo: NotRequired[Estimate]
    adversarial_objective: NotRequired[Estimate]
    ais: NotRequired[Estimate]
    fitted_elbo: NotRequired[Estimate]
    amortization_gap: NotRequired[Estimate]
    approximation_gap: NotRequired[Estimate]
    uncertainty_rank_correlation: NotRequired[Estimate]
    loss_rank_correlation: NotRequired[Estimate]
    active_units: NotRequired[Estimate]
    aggregate_kl: NotRequired[Estimate]
    kl_per_dimension: NotRequired[list[Estimate]]
    bdmc_lower: NotRequired[Estimate]
    bdmc_upper: NotRequired[Estimate]
    bdmc_gap: NotRequired[Estimate]


def evaluate(
    run: Run | PathLike,
    data: Data = None,
    *,
    samples: int = 100,
    limit: int | None = None,
    split: SplitName = "test",
    refine: int = 0,
    ais: bool = False,
    bdmc: bool = False,
    gaps: bool = False,
    temperatures: int = 500,
    chains: int = 4,
    fit_steps: int = 300,
    encoding: str | None = None,
    header: bool | None = None,
    on_progress: ProgressCallback | None = None,
    quiet: bool = False,
) -> Scores:
    """Scores a run. The same call always gives the same result.

    Args:
        run: a run or its directory.
        data: what to score instead of the run's own data. Data without splits is scored whole.
        samples: the importance samples for each example.
        limit: score a fixed random subset of this size.
        split: the split to score.
        refine: the steps that improve each example's Gaussian posterior first.
        ais: add annealed importance sampling, a tighter bound.
        bdmc: test the annealing schedule on simulated data.
        gaps: add the inference gaps and the use of the latent space. It implies `ais`.
        temperatures: the length of the annealing schedule.
        chains: the annealing chains for each example.
        fit_steps: the steps in each half of the fit that `gaps` makes.
        encoding: the text encoding of a table in `data`, if not UTF-8.
        header: whether a first row of numbers in that table is a header.
        on_progress: receives the messages and progress, instead of the console.
        quiet: show nothing on the console.

    Returns:
        What `gpvae evaluate --json` prints.
    """
    options = EvaluateOptions.from_arguments(locals())
    options.check_used()
    run, reporter = as_run(run), Reporter.create(on_progress, quiet)
    if not run.finished:
        epoch = len(run.progress.history)
        reporter.notify(f"{run.path} is unfinished, at epoch {epoch} of {run.settings.epochs}.")
    rows = select_subset(_read_rows(run, data, options, reporter), options.limit)
    scaling, anneals = run.description.scaling, options.ais or options.gaps
    keywords = {"refine": options.refine, "moments": anneals, "reporter": reporter}
    scores = score_rows(run.model, scaling, rows, options.samples, **keywords)
    estimates = {
        **_summarize_scores(run, scores, options),
        **(_anneal(run, rows, scores, options, reporter) if anneals else {}),
        **(_check_schedule(run, options, reporter) if options.bdmc else {}),
    }
    return cast(Scores, {"examples": len(rows), **estimates})


def _summarize_scores(
    run: Run, scores: ExampleScores, options: EvaluateOptions
) -> dict[str, Estimate]:
    refined = {"refine": options.refine} if options.refine else {}
    estimates = {
        "elbo": figure(scores.elbo, "lower bound", **refined),
        "iwae": figure(scores.iwae, "lower bound", samples=options.samples, **refined),
    }
    if run.description.scaling.support == "8-bit":
        nats_per_bit = math.prod(run.description.layout.shape) * math.log(2)
        estimates["bits_per_dim"] = figure(-scores.iwae / nats_per_bit, "upper bound")
    return estimates | {name: figure(each, "estimate") for name, each in scores.diagnostics.items()}


def _anneal(
    run: Run, rows: Rows, scores: ExampleScores, options: EvaluateOptions, reporter: Reporter
) -> dict[str, Estimate | list[Estimate]]:
    """The AIS bound, and with `gaps` the estimates that compare it with a fitted posterior."""

    def map_examples(function: Callable[..., Any], *inputs: Any, **keywords: Any) -> Any:
        keywords |= {"scaling": run.description.scaling, "reporter": reporter}
        return map_rows(function, run.model, rows, *inputs, **keywords)

    annealing, fitted = Annealing(options.temperatures, options.chains), None
    if options.gaps:
        fit = {"samples": options.samples, "refine": options.refine, "steps": options.fit_steps}
        fitted = map_examples(fit_posterior, task="Fitting", codes_each=DRAWS_PER_STEP, **fit)
    start = (fitted or scores).moments
    annealed = map_examples(
        run_ais, start, task="Annealing", codes_each=options.chains, annealing=annealing
    )
    acceptance = float(annealed.acceptance.mean())
    ais = figure(annealed.bound, "lower bound", **annealing._asdict(), acceptance=acceptance)
    if not fitted:
        return {"ais": ais}
    from gpvae_jax.workflows.predict import gaps  # SciPy's statistics are slow to import.

    estimates = gaps.estimate_gaps(scores, fitted, annealed.bound, options.fit_steps)
    if not estimates["amortization_gap"]["converged"]:
        reporter.notify(
            "The fits have not converged, so the gap is understated. Raise `fit_steps`."
        )
    return {"ais": ais, **estimates, **gaps.estimate_latent_use(run.model, scores, fitted)}


def _check_schedule(run: Run, options: EvaluateOptions, reporter: Reporter) -> dict[str, Estimate]:
    bracket: Bracket = map_rows(
        run_bdmc,
        run.model,
        np.arange(_SIMULATED_COUNT, dtype=np.int32),
        task="Annealing both ways",
        reporter=reporter,
        codes_each=options.chains,
        refine=options.refine,
        annealing=Annealing(options.temperatures, options.chains),
    )
    lower, upper = bracket.lower.bound, bracket.upper.bound
    gap = figure(upper - lower, "upper bound", simulated_examples=len(lower))
    gap["long_enough"] = gap["mean"] < _MAX_BDMC_GAP
    verdict = "is long enough" if gap["long_enough"] else "is too short: raise `temperatures`"
    reporter.notify(
        f"On simulated data AIS errs by at most {format_figure(gap)} nats. The schedule {verdict}."
    )
    return {
        "bdmc_lower": figure(lower, "lower bound"),
        "bdmc_upper": figure(upper, "upper bound"),
        "bdmc_gap": gap,
    }


def _read_rows(run: Run, data: Data, options: EvaluateOptions, reporter: Reporter) -> Rows:
    if data is None:
        return run.own_split(options.split)
    source, parts = run.read(data, encoding=options.encoding, header=options.header)
    reporter.notify(*source.notes)
    if "all" in parts:
        if count := np.count_nonzero(find_run_labels(run, source) == TRAIN):
            reporter.notify(
                f"{count:,} of these examples were trained on, so this is no test score."
            )
        return parts["all"]
    if options.split not in parts:
        choices = " or ".join(format_option("split", name) for name in parts)
        raise InputError(
            f"{source.name} has no {options.split} split. Choose {choices}, or leave `data` out "
            "to score the split that the run held out."
        )
    return parts[options.split]
