"""`report`: a run's scores, pictures and page."""

from pathlib import Path

import numpy as np
from jax import Array

from gpvae_jax.data.source import select
from gpvae_jax.data.splits import draw_fixed_subset
from gpvae_jax.devices import hosts
from gpvae_jax.keys import Key
from gpvae_jax.methods import Model
from gpvae_jax.paths import PathLike
from gpvae_jax.reports import example_plots, page, plots
from gpvae_jax.reports.page import Picture, Section
from gpvae_jax.reports.tables import Table, make_scores_table
from gpvae_jax.runs.files import write_bytes, write_json, write_text
from gpvae_jax.runs.loading import as_run
from gpvae_jax.runs.run import Run
from gpvae_jax.runs.settings import Settings, format_value
from gpvae_jax.workflows.estimators import ExampleScores, compute_scores
from gpvae_jax.workflows.mapping import map_rows
from gpvae_jax.workflows.predict.decoding import draw_examples
from gpvae_jax.workflows.predict.evaluation import Scores, evaluate
from gpvae_jax.workflows.progress import ProgressCallback

_MAX_EXAMPLES = 1000
_MAX_GROUP_SIZE = 16


def report(
    run: Run | PathLike, *, on_progress: ProgressCallback | None = None, quiet: bool = False
) -> Scores:
    """Scores up to 1,000 test examples, and writes `scores.json`, pictures and `report.html`.

    Args:
        run: a run or its directory, where the files are written.
        on_progress: receives the messages and progress, instead of the console.
        quiet: show nothing on the console.

    Returns:
        The scores, as `evaluate` gives them.
    """
    run = as_run(run)
    path = run.directory.path
    scores = evaluate(run, limit=_MAX_EXAMPLES, on_progress=on_progress, quiet=quiet)
    pictures = draw_pictures(run)
    if not hosts.is_leader():
        return scores
    if history := run.progress.history:
        curve = plots.plot_learning_curve(history, run.progress.best_epoch)
        pictures = {"learning_curve": Picture("Learning curve", curve), **pictures}
    for name, picture in pictures.items():
        write_bytes(path / f"{name}.png", picture.png)
    write_json(path / "scores.json", scores)
    settings = [*describe_settings(run.settings).items()]
    if columns := run.description.layout.columns:
        settings.append(("modelled columns", ", ".join(columns)))
    sections = [
        Section("Test scores", [make_scores_table(scores)], list(pictures.values())),
        Section("Settings", [Table(["setting", "value"], settings)]),
    ]
    write_text(path / "report.html", page.render(path.resolve().name, describe_data(run), sections))
    return scores


def describe_settings(settings: Settings) -> dict[str, str]:
    """The settings that are set, as text. They omit directories, since a page gets shared."""
    values = settings.model_dump(exclude_none=True, exclude={"format_version", "data"})
    return {
        name: Path(value).name if name.endswith("_from") else format_value(value)
        for name, value in values.items()
        if value != ()
    }


def describe_data(run: Run) -> str:
    """Names the data without its directory, since a page gets shared."""
    name, sizes = Path(run.settings.data or "An array").name, run.description.sizes
    return (
        f"{name}: {sizes['train']:,} training, {sizes['valid']:,} validation and "
        f"{sizes['test']:,} test examples of shape {run.description.layout.stored_shape}."
    )


def draw_pictures(run: Run) -> dict[str, Picture]:
    """Reconstructions, samples, the latent space and, if the method has one, its uncertainty."""
    description, rows = run.description, run.own_split("test")
    scaling, is_image = description.scaling, description.layout.kind == "image"
    # Shuffled, since some files are sorted by class.
    indices = np.random.RandomState(0).permutation(draw_fixed_subset(len(rows), _MAX_EXAMPLES))
    scores, *batches = map_rows(_reconstruct, run.model, select(rows, indices), scaling=scaling)
    originals, reconstructions = map(scaling.to_stored_units, batches)
    samples = draw_examples(run, 64 if is_image else 1000, noise=not is_image)
    view = example_plots.describe_view(description)
    pictures = {
        "reconstructions": Picture(
            f"Test examples and their reconstructions{view}",
            example_plots.plot_reconstructions(originals, reconstructions, description),
        ),
        "samples": Picture(
            f"Samples from the model{view}", example_plots.plot_examples(samples, description)
        ),
        "latent_space": Picture(
            "Mean codes of test examples", plots.plot_latent_space(scores.moments.mean, scores.elbo)
        ),
    }
    if "uncertainty" in scores.diagnostics:
        ranked = originals[np.argsort(scores.diagnostics["uncertainty"])[::-1]]
        size = min(_MAX_GROUP_SIZE, (len(ranked) + 1) // 2)
        groups = {"most uncertain": ranked[:size], "least uncertain": ranked[-size:]}
        pictures["uncertainty"] = Picture(
            f"The most uncertain test examples, and then the least{view}",
            example_plots.plot_groups(groups, description),
        )
    return pictures


def _reconstruct(model: Model, x: Array, key: Key) -> tuple[ExampleScores, Array, Array]:
    """Quick scores, the example, and its reconstruction."""
    scores = compute_scores(model, x, key, samples=4, chunk=1, moments=True)
    return scores, x, model.typical(scores.moments.mean)
