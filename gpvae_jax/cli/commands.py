"""Each command calls its workflow, and prints the result."""

import json as json_format
from typing import Any

import gpvae_jax
from gpvae_jax.cli import process
from gpvae_jax.cli.flags import rewrite_as_flags
from gpvae_jax.devices import hosts
from gpvae_jax.reports.tables import make_scores_table
from gpvae_jax.workflows.progress import ConsoleProgress


def run_command(command: str, **options: Any) -> None:
    """Runs `command` with the options that the parser returned."""
    process.enable_compilation_cache()
    process.join_hosts(
        **{name: options.pop(name) for name in process.HOST_OPTIONS if name in options}
    )
    if "run" in options:
        loading = {name: options.pop(name) for name in ("method", "checkpoint") if name in options}
        options["run"] = gpvae_jax.load(options["run"], **loading)
    if command != "sample" and not options.get("quiet"):
        options["on_progress"] = ConsoleProgress(rewrite_as_flags)
    output = _COMMANDS[command](**options)
    if hosts.is_leader():
        print(output, flush=True)


def _train(quiet: bool = False, on_progress: ConsoleProgress | None = None, **options: Any) -> str:
    run = gpvae_jax.train(quiet=quiet, on_progress=on_progress, **options)
    table = make_scores_table(gpvae_jax.report(run, quiet=quiet, on_progress=on_progress))
    return (
        f"Test scores of epoch {run.progress.best_epoch}, the best on the validation split:\n"
        f"{table.text()}\nThe pictures are in {run.path}, and on its page report.html."
    )


def _evaluate(json: bool = False, **options: Any) -> str:
    scores = gpvae_jax.evaluate(**options)
    return json_format.dumps(scores) if json else make_scores_table(scores).text()


def _encode(out: str, **options: Any) -> str:
    return f"Wrote {len(gpvae_jax.encode(out=out, **options)['mean']):,} rows to {out}."


def _impute(out: str, **options: Any) -> str:
    gpvae_jax.impute(out=out, **options)
    return f"Wrote {out}."


def _sample(run: "gpvae_jax.Run", out: str, **options: Any) -> str:
    examples, view = gpvae_jax.sample(run, out, **options), ""
    if out.lower().endswith(".png"):
        from gpvae_jax.reports.example_plots import describe_view

        view = describe_view(run.description)
    return f"Wrote {len(examples):,} samples to {out}{view}."


def _compare(**options: Any) -> str:
    return rewrite_as_flags(gpvae_jax.compare(**options).summary())


_COMMANDS: dict[str, Any] = {
    "train": _train,
    "evaluate": _evaluate,
    "encode": _encode,
    "impute": _impute,
    "sample": _sample,
    "compare": _compare,
}
