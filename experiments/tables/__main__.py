"""Compares the default model for tables with MissForest, nearest neighbours and IsolationForest.

It also clusters sparse counts beside PCA, and scores two moons beside a Gaussian mixture.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from experiments import common
from experiments.tables import anomalies, imputation, synthetic, timing
from gpvae_jax.inference import figure
from gpvae_jax.runs.files import write_json


def main(arguments: list[str] | None = None) -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--tables", nargs="*", type=Path, default=[], help="CSV files to impute")
    parser.add_argument(
        "--anomalies", nargs="*", type=Path, default=[], help="ADBench files, with X and y"
    )
    parser.add_argument("--synthetic-runs", type=int, default=3, help="seeds of the generated data")
    parser.add_argument("--shapes", nargs="*", default=[], help="tables to time, as in 5000x20")
    options = parser.parse_args(arguments)
    settings = {"epochs": 2, "method": "vae"} if options.quick else {}
    results = {}

    def record(name: str, figures: dict) -> None:
        results[name] = figures
        write_json(options.out / "results.json", results)  # An interruption loses one row.

    for path in options.tables:
        figures = imputation.compare(pd.read_csv(path), options.seed, settings)
        record(f"imputation, {path.stem}", figures)
    for path in options.anomalies:
        with np.load(path) as arrays:
            figures = anomalies.compare(arrays["X"], arrays["y"], options.seed, settings)
        record(f"anomalies, {path.stem}", figures)
    for seed in range(options.seed, options.seed + options.synthetic_runs):
        record(f"counts, seed {seed}", synthetic.compare_clusters(seed, settings))
        record(f"moons, seed {seed}", synthetic.compare_densities(seed, settings))
    for shape in options.shapes:
        record(f"commands, {shape}", timing.time_commands(*map(int, shape.split("x"))))
    for task in dict.fromkeys(name.partition(",")[0] for name in results):
        rows = [figures for name, figures in results.items() if name.startswith(f"{task},")]
        names = [name for name, value in rows[0].items() if isinstance(value, dict)]
        results[f"mean of {task}"] = {
            name: figure(np.array([row[name]["mean"] for row in rows]), rows[0][name]["kind"])
            for name in names
        }
    common.save(options.out, {name: figures for name, figures in results.items() if figures})


if __name__ == "__main__":
    main()
