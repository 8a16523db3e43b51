"""Opens the runs of earlier formats. Their files are converted in memory, never rewritten.

Format 1 has no `manifest.json` and no `splits.npz`. It drew its splits by row index.
"""

from pathlib import Path
from typing import Any

import numpy as np

from gpvae_jax.data import splits
from gpvae_jax.data.dataset import Description
from gpvae_jax.data.source import SPLITS, Source
from gpvae_jax.errors import InputError, StorageError
from gpvae_jax.runs.settings import FORMAT_VERSION, Settings

_ADDED_IN_FORMAT_2 = {
    "split_by": "row",
    "group_by": None,
    "pixel_range": None,
    "types": (),
    "header": None,
    "encoding": "utf-8",
}


def migrate_settings(values: dict[str, Any], path: Path) -> dict[str, Any]:
    """Adds the settings that an earlier format lacks, with the values that it implied.

    Args:
        values: the contents of a settings file.
        path: what messages call it.

    Returns:
        The values. `format_version` is unchanged, since it describes the run's other files too.
    """
    version = values.get("format_version", FORMAT_VERSION)
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, and this release reads 1 to {FORMAT_VERSION}. "
            "Upgrade gpvae-jax."
        )
    return _ADDED_IN_FORMAT_2 | values if version == 1 else values


def redraw_labels(source: Source, settings: Settings, description: Description) -> np.ndarray:
    """The split label of each example of a format 1 run, from its unchanged data."""
    labels = splits.assign_splits(source, np.empty(0, np.uint64), "row", settings.held_out)
    if dict(zip(SPLITS, np.bincount(labels).tolist(), strict=True)) != description.sizes:
        raise StorageError(
            f"The run's settings.json was edited: held_out {settings.held_out} does not give the "
            "splits that it was trained with. Undo that."
        )
    return labels
