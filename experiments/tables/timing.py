"""Times the commands `train` and `impute` on generated tables, with an empty compilation cache."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def simulate_table(row_count: int, column_count: int) -> pd.DataFrame:
    """Real, skewed, count and category columns of six factors, with a fifth of the cells empty."""
    random = np.random.default_rng(0)
    hidden = np.tanh(random.normal(size=(row_count, 6)) @ random.normal(0, 0.6, (6, 16)))
    values: Any = hidden @ random.normal(0, 0.3, (16, column_count))
    values += random.normal(0, 0.3, values.shape)
    converters = (
        lambda x: x.round(3),
        lambda x: np.exp(x).round(3),
        lambda x: random.poisson(3 * np.exp(x)),
        lambda x: np.array([*"abcd"])[np.digitize(x, [-1, 0, 1])],
    )
    table = pd.DataFrame({f"c{i}": converters[i % 4](x) for i, x in enumerate(values.T)})
    return table.mask(random.random(table.shape) < 0.2)


def time_commands(row_count: int, column_count: int) -> dict[str, Any]:
    """Each command's seconds and peak resident megabytes."""
    figures = {}
    with tempfile.TemporaryDirectory() as directory:
        simulate_table(row_count, column_count).to_csv(Path(directory, "table.csv"), index=False)
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(directory, "cache"))}
        run, table, out = (str(Path(directory, name)) for name in ("run", "table.csv", "out.csv"))
        for arguments in (["train", table, "--out", run], ["impute", run, table, "--out", out]):
            command, start = [sys.executable, "-m", "gpvae_jax", *arguments], time.monotonic()
            _, status, usage = os.wait4(subprocess.Popen(command, env=environment).pid, 0)
            if status:
                raise subprocess.CalledProcessError(status, command)
            figures[f"{arguments[0]}_seconds"] = round(time.monotonic() - start, 1)
            figures[f"{arguments[0]}_megabytes"] = usage.ru_maxrss // 1024
    return figures
