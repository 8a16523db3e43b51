"""A run's directory, and the plain files in it."""

import contextlib
import dataclasses
import functools
import json
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pydantic

from gpvae_jax.data.dataset import Dataset, Description
from gpvae_jax.data.splits import Assignment
from gpvae_jax.data.writers import write_npz
from gpvae_jax.errors import InputError, StorageError
from gpvae_jax.paths import is_comparison_directory, is_run_directory
from gpvae_jax.predictor.model import ColumnPredictor
from gpvae_jax.runs import checkpoints, migrations
from gpvae_jax.runs.files import replace_atomically, write_json, write_text
from gpvae_jax.runs.fingerprints import Fingerprints, find_changed_part
from gpvae_jax.runs.progress import EpochRecord
from gpvae_jax.runs.settings import Settings

_RECORD_FILES = ("data.json", "manifest.json", "splits.npz", "metrics.jsonl")
PICTURE_NAMES = ("learning_curve", "reconstructions", "samples", "latent_space", "uncertainty")
_REPORT_FILES = ("scores.json", "report.html", *(f"{name}.png" for name in PICTURE_NAMES))
_PREDICTOR_FILE = "predictor.npz"
RUN_ENTRIES = (
    *("settings.json", *_RECORD_FILES, *_REPORT_FILES, _PREDICTOR_FILE),
    *("checkpoints", "damaged"),
)
# Data and modules get moved, and then these two have to be edited.
_EDITABLE_SETTINGS = ("data", "method")


class Manifest(pydantic.BaseModel, frozen=True):
    """What a run was started with, to detect later changes.

    Attributes:
        settings: a copy of its settings, without those that may be edited.
        fingerprints: what the custom components computed.
    """

    settings: dict[str, Any] = {}
    fingerprints: Fingerprints = {}


class BusyError(InputError):
    """Another process is writing the run."""


@dataclasses.dataclass(frozen=True)
class RunDirectory:
    """The directory holds no path to itself, so it can be moved."""

    path: Path

    def exists(self) -> bool:
        return (self.path / "settings.json").is_file()

    def has_checkpoint(self) -> bool:
        """Whether it holds any training. If not, it may be started again with other settings."""
        return self.exists() and bool(checkpoints.list_steps(self.path))

    def read_settings(self) -> Settings:
        if not self.exists():
            raise InputError(f"{self.path} is not a run. Give a directory that train wrote.")
        values = read_settings_file(path := self.path / "settings.json")
        if missing := [name for name in Settings.model_fields if name not in values]:
            raise StorageError(f"{path} lacks {', '.join(missing[:3])}. Restore it from a copy.")
        settings = Settings.check(**values)
        original = Settings.check(**values | self._read_manifest(settings).settings)
        if changes := original.describe_differences(settings):
            raise StorageError(
                f"{path} was edited: the run has {', '.join(changes)}.\nUndo that. To train "
                "with other settings, use another `out`, with `config` or `init_from`."
            )
        return settings

    def read_description(self) -> Description:
        return self._read_record("data.json", Description)

    def read_fingerprints(self) -> Fingerprints:
        return self._read_manifest(self.read_settings()).fingerprints

    def read_assignment(self) -> Assignment:
        """The split of each example. Format 1 does not store it."""
        return self._read_arrays("splits.npz", lambda arrays: Assignment(**arrays))

    def read_predictor(self) -> ColumnPredictor | None:
        """The column predictor, if one was saved."""
        if not (self.path / _PREDICTOR_FILE).exists():
            return None
        scaling: Any = self.read_description().scaling
        return self._read_arrays(
            _PREDICTOR_FILE, functools.partial(ColumnPredictor.from_arrays, scaling.arrays)
        )

    def write_predictor(self, predictor: ColumnPredictor) -> None:
        self._write_arrays(_PREDICTOR_FILE, predictor.to_arrays())

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Keeps other processes from writing the run. The system frees it if this one dies."""
        if self.path.exists() and not self._is_available():
            raise InputError(f"{self.path} exists and is not a run. Choose another `out`.")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise BusyError(
                f"Another process is writing {self.path}. Wait for it, or choose another `out`."
            ) from None
        except OSError as error:
            raise StorageError(f"Cannot write {self.path}: {error.strerror}.") from error
        with lock:
            yield

    def check_data(self, fingerprint: str, location: str | None) -> None:
        """Refuses to continue a run on other data."""
        if self.read_description().fingerprint != fingerprint:
            saved = self.read_settings().data
            now = "as it is now" if location == saved else location or "an array"
            self._refuse(f"other data ({saved or 'an array'} as it was then, not {now})")

    def check_settings(self, settings: Settings, ignored: Collection[str] = ()) -> None:
        """Refuses to continue a run under other settings, apart from those in `ignored`."""
        if differences := self.read_settings().describe_differences(settings, ignored):
            self._refuse(", ".join(differences))

    def delete_results(self) -> None:
        """Deletes the weights, metrics and reports. `claim` replaces the run's other files."""
        for name in (*_REPORT_FILES, _PREDICTOR_FILE, "metrics.jsonl"):
            (self.path / name).unlink(missing_ok=True)
        checkpoints.delete_all(self.path)

    def claim(self, settings: Settings, dataset: Dataset, fingerprints: Fingerprints) -> bool:
        """Makes the locked directory this run's, and returns whether it has a checkpoint."""
        if not self.has_checkpoint():
            self._create(settings, dataset, fingerprints)
            return False
        self.check_data(dataset.description.fingerprint, settings.data)
        self.check_settings(settings)
        if part := find_changed_part(self.read_fingerprints(), fingerprints):
            self._refuse(f"another {part}: it computed other values than this one does")
        if settings.data and settings.data != (saved := self.read_settings()).data:
            self._write_settings(saved.replace(data=settings.data))  # The same data has moved.
        return True

    def _create(self, settings: Settings, dataset: Dataset, fingerprints: Fingerprints) -> None:
        # That file is what makes the directory a run, so it is deleted first and written last.
        (self.path / "settings.json").unlink(missing_ok=True)
        (self.path / _PREDICTOR_FILE).unlink(missing_ok=True)
        write_json(self.path / "data.json", dataset.description.model_dump())
        fixed = settings.model_dump(exclude=set(_EDITABLE_SETTINGS))
        manifest = Manifest(settings=fixed, fingerprints=fingerprints)
        write_json(self.path / "manifest.json", manifest.model_dump())
        self._write_arrays("splits.npz", dataset.assignment._asdict())
        self._write_settings(settings)

    def _write_settings(self, settings: Settings) -> None:
        write_json(self.path / "settings.json", settings.model_dump())

    def write_metrics(self, history: Sequence[EpochRecord]) -> None:
        write_text(self.path / "metrics.jsonl", "".join(map(_format_line, history)))

    def append_metrics(self, record: EpochRecord) -> None:
        path = self.path / "metrics.jsonl"
        try:
            with path.open("a", encoding="utf-8") as file:
                file.write(_format_line(record))
        except OSError as error:
            raise StorageError(f"Cannot write {path}: {error.strerror}.") from error

    def _refuse(self, difference: str) -> None:
        remedy = "`overwrite=True` starts anew, and in another `out`, `init_from` keeps its weights"
        if is_comparison_directory(self.path.parent.parent):
            remedy = "For other settings, use `vary` or another `out`"
        raise InputError(
            f"{self.path} was started with {difference}.\nRepeat its command to resume. {remedy}."
        )

    def _read_manifest(self, settings: Settings) -> Manifest:
        if settings.format_version == 1 and not (self.path / "manifest.json").exists():
            return Manifest()
        return self._read_record("manifest.json", Manifest)

    def _read_record[T: pydantic.BaseModel](self, name: str, record_type: type[T]) -> T:
        path = self.path / name
        try:
            return record_type.model_validate_json(path.read_bytes())
        except (FileNotFoundError, pydantic.ValidationError):
            raise StorageError(f"{path} is missing or damaged. Restore it from a copy.") from None

    def _read_arrays[T](self, name: str, convert: Callable[[Any], T]) -> T:
        path = self.path / name
        try:
            with np.load(path) as arrays:
                return convert(arrays)
        except (FileNotFoundError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile):
            raise StorageError(f"{path} is missing or damaged. Restore it from a copy.") from None

    def _write_arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        with replace_atomically(self.path / name) as temporary:
            write_npz(temporary, arrays)

    def _is_available(self) -> bool:
        """Whether it is a run, or holds at most what a crash leaves while a run is created."""
        if not self.path.is_dir():
            return False
        names = {path.name for path in self.path.glob("[!.]*")}
        if not is_run_directory(self.path):
            return not names
        # A user's files may have the same names. One of a run's two may be damaged.
        signatures = {"data.json": b'"fingerprint"', "settings.json": b'"format_version"'}
        return (self.exists() or names <= {*_RECORD_FILES}) and any(
            name in names and signature in (self.path / name).read_bytes()
            for name, signature in signatures.items()
        )


def read_settings_file(path: Path) -> dict[str, Any]:
    """The values in a settings file, which may give only some of them."""
    try:
        values = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold one JSON object of settings.")
    return migrations.migrate_settings(values, path)


def _format_line(record: EpochRecord) -> str:
    return json.dumps(record) + "\n"
