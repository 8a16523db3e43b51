"""Writes the tables and the page of a comparison."""

from collections.abc import Mapping, Sequence

from gpvae_jax.data.writers import write_csv
from gpvae_jax.reports import page, plots
from gpvae_jax.reports.page import Picture, Section
from gpvae_jax.runs.files import replace_atomically, write_text
from gpvae_jax.runs.run import Run
from gpvae_jax.workflows.compare.results import Comparison
from gpvae_jax.workflows.predict.reporting import describe_data, draw_pictures


def write_reports(comparison: Comparison, runs: Mapping[str, Sequence[Run]]) -> None:
    """Writes the files of `COMPARISON_REPORTS`. `runs` has the seeds of each row, by its name."""
    path, table, columns = comparison.path, comparison.table(), comparison.columns()
    with replace_atomically(path / "table.csv") as temporary:
        write_csv(temporary, columns)
    write_text(path / "table.md", table.markdown())
    write_text(path / "table.tex", table.latex())
    points = zip(columns["inference_microseconds"], columns["iwae"], columns["stderr"], strict=True)
    histories = {name: [run.progress.history for run in seeds] for name, seeds in runs.items()}
    overview = [
        Picture(
            "Likelihood against inference time",
            plots.plot_score_against_time(dict(zip(runs, points, strict=True))),
        ),
        Picture("Learning curves, one for each seed", plots.plot_learning_curves(histories)),
    ]
    sections = [Section("Results", [table], overview)] + [
        Section(f"{name}, seed {run.settings.seed}", (), list(draw_pictures(run).values()))
        for name, (run, *_) in runs.items()
    ]
    subtitle = describe_data(next(iter(runs.values()))[0])
    write_text(path / "report.html", page.render("Comparison of methods", subtitle, sections))
