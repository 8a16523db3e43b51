"""The options and outputs that every experiment has."""

import argparse
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import gpvae_jax
from gpvae_jax import Comparison
from gpvae_jax.inference import figure, format_figure
from gpvae_jax.workflows.compare.results import Row

_KEPT_COLUMNS = ("against_best", "encoder_parameters")


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True, help="the directory for the results")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="only check that the script runs")
    return parser


def parse(
    parser: argparse.ArgumentParser,
    arguments: list[str] | None,
    quick: dict[str, Any],
    full: dict[str, Any],
) -> argparse.Namespace:
    """Parses with the defaults for a CPU, or with those that --quick or --full put in place."""
    parser.add_argument("--full", action="store_true", help="the defaults for an accelerator")
    options = parser.parse_args(arguments)
    parser.set_defaults(**(quick if options.quick else full if options.full else {}))
    return parser.parse_args(arguments)


def comparison_parser(description: str | None, methods: list[str]) -> argparse.ArgumentParser:
    """With the options that `compare` below takes."""
    options = parser(description)
    options.add_argument("--methods", nargs="+", default=methods)
    options.add_argument("--latent-dims", nargs="+", type=int, default=[20])
    options.add_argument("--runs", type=int, default=3, help="seeds, from --seed on")
    options.add_argument("--epochs", type=int, default=3)
    options.add_argument("--limit", type=int, default=1000, help="test images, drawn at random")
    return options


def compare(
    options: argparse.Namespace, data: str, name: str, **settings: Any
) -> dict[str, dict[str, Any]]:
    """Runs a comparison in the directory `name`, and gives its figures under that name."""
    comparison = gpvae_jax.compare(
        data,
        options.out / name,
        methods=options.methods,
        latent_dims=options.latent_dims,
        seeds=range(options.seed, options.seed + options.runs),
        epochs=options.epochs,
        limit=options.limit,
        **settings,
    )
    return {f"{name}, {row}": figures for row, figures in comparison_figures(comparison).items()}


def comparison_figures(comparison: Comparison) -> dict[str, dict[str, Any]]:
    """Each row's score, and its lead over the VAE with as many parameters as the GP encoder."""
    rows = {(row.results[0].method, row.results[0].latent_dim): row for row in comparison.rows()}
    columns, results = comparison.columns(), {}
    for number, ((method, d), row) in enumerate(rows.items()):
        figures = {"iwae": row.score, "seeds": row.bounds.mean(axis=1).round(2).tolist()}
        figures |= {name: columns[name][number].item() for name in _KEPT_COLUMNS}
        matched = rows.get(("vae-matched", d))
        if matched and matched is not row:
            figures["lead_over_matched_vae"] = _estimate_lead(row, matched)
        results[f"{method}, d = {d}"] = figures
    return results


def _estimate_lead(row: Row, other: Row) -> Mapping[str, Any]:
    """The difference of two rows, with a standard error and a p-value that are both over seeds.

    If either has one seed it is untested, and the error is that of the paired test examples.
    """
    if min(len(row.results), len(other.results)) < 2:
        differences = row.bounds.mean(axis=0) - other.bounds.mean(axis=0)
        return figure(differences, "estimate", stderr_over="examples", p_value=None)
    return {
        "mean": row.score["mean"] - other.score["mean"],
        "stderr": math.hypot(row.score["stderr"] or 0, other.score["stderr"] or 0),
        "kind": "estimate",
        "stderr_over": "seeds",
        "p_value": float(row.p_value(other)),
    }


def save(out: Path, results: Mapping[str, Mapping[str, Any]], **pictures: Figure) -> None:
    """Writes `results.json` and the pictures, and prints each method's figures."""
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.json").write_text(json.dumps(results, indent=2) + "\n")
    for name, picture in pictures.items():
        picture.savefig(out / f"{name}.png", dpi=120)
    for method, figures in results.items():
        print(method)
        for name, value in figures.items():
            if isinstance(value, dict):
                print(f"  {name:28}{format_figure(value):24}{value['kind']}")
