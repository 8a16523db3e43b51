"""The runs that a comparison consists of."""

import bisect
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from gpvae_jax.data.dataset import Dataset
from gpvae_jax.data.readers import Data
from gpvae_jax.methods import Model, registry
from gpvae_jax.paths import PathLike
from gpvae_jax.runs.components import CustomComponents
from gpvae_jax.runs.directory import RunDirectory
from gpvae_jax.runs.model_builder import build_method
from gpvae_jax.runs.settings import (
    FORMAT_VERSION,
    Settings,
    TrainOptions,
    format_value,
    list_varied_settings,
)
from gpvae_jax.workflows.options import AXES, CompareOptions
from gpvae_jax.workflows.progress import Reporter
from gpvae_jax.workflows.train.configuration import DATA_SETTINGS, merge_options
from gpvae_jax.workflows.train.defaults import complete_settings
from gpvae_jax.workflows.train.preparation import prepare_dataset

MATCHED_VAE = "vae-matched"
_WIDTHS = [round(1 + step / 64, 6) for step in range(256)]
_DATASET_SETTINGS = {*DATA_SETTINGS, "init_from", "decoder_from"}


@dataclasses.dataclass(frozen=True, eq=False)
class Cell:
    """One run of a comparison. `label` is the name of its method in the table."""

    label: str
    settings: Settings
    directory: RunDirectory
    dataset: Dataset

    @property
    def design(self) -> tuple[str, Settings]:
        """What it shares with the other seeds of its table row."""
        return self.label, _normalize(self.settings).replace(seed=0)


@dataclasses.dataclass
class Grid:
    """Builds the cells of the comparison in `path`, and reads each form of the data once."""

    path: Path
    data: Data
    components: CustomComponents
    reporter: Reporter

    def __post_init__(self) -> None:
        directories = map(RunDirectory, sorted(self.path.glob("runs/*")))
        saved = [(each, each.read_settings()) for each in directories if each.has_checkpoint()]
        # The oldest format comes first, since new runs must repeat its splits.
        self._saved = dict(sorted(saved, key=lambda item: item[1].format_version))
        self._datasets: dict[str, Dataset] = {}

    def build_cells(
        self, options: CompareOptions, config: PathLike | None, given: dict[str, Any]
    ) -> list[Cell]:
        """The cells for every varied value, latent size, method and seed, nested in that order."""
        varied = {
            *AXES,
            "encoder_width",
            *options.vary,
            *list_varied_settings(self._saved.values()),
        }
        saved_cells = {self._get_identity(directory): directory for directory in self._saved}
        cells: dict[tuple[str, Settings], Cell] = {}
        for values in itertools.product(*options.vary.values()):
            variant = dict(zip(options.vary, values, strict=True))
            first_saved = next(iter(self._saved), None)
            merged = merge_options(self.data, first_saved, config, given | variant, self.components)
            dataset = self._load_dataset(merged, self._find_reference(merged, varied))
            shared = complete_settings(merged, dataset.description, self.components)
            suffix = "".join(f"-{name}={format_value(getattr(shared, name))}" for name in variant)
            for label, settings in self._iterate_runs(shared, dataset, options):
                name = _to_file_name(f"{label}-d{settings.latent_dim}-seed{settings.seed}{suffix}")
                directory = saved_cells.get((label, _normalize(settings)))
                directory = directory or RunDirectory(self.path / "runs" / name)
                cells[label, settings] = Cell(label, settings, directory, dataset)
        # Checked now, not after hours. The runs of a table may differ only where the user asked.
        grid = list(cells.values())
        varied |= set(list_varied_settings([cell.settings for cell in grid]))
        for directory in self._saved:
            directory.check_settings(grid[0].settings, ignored=varied)
        for cell in grid:
            if cell.directory in self._saved:
                cell.directory.check_data(cell.dataset.description.fingerprint, cell.settings.data)
                cell.directory.check_settings(cell.settings)
        return grid

    def load_other_cells(self, cells: Sequence[Cell]) -> list[Cell]:
        """The saved runs that are not among `cells`. A renamed copy of a run is no new seed."""
        known = {(cell.label, _normalize(cell.settings)) for cell in cells}
        others = []
        for directory, settings in self._saved.items():
            label, normalized = identity = self._get_identity(directory)
            if label and identity not in known:
                known.add(identity)
                # The data is read from where it is now.
                dataset = self._load_dataset(
                    normalized.replace(data=cells[0].settings.data), directory
                )
                directory.check_data(dataset.description.fingerprint, cells[0].settings.data)
                others.append(Cell(label, settings, directory, dataset))
        return others

    def _iterate_runs(
        self, shared: Settings, dataset: Dataset, options: CompareOptions
    ) -> Iterator[tuple[str, Settings]]:
        # Only the built-in trunks can be widened, and the linear one has no width.
        can_widen = shared.network != "linear" and self.components.trunk is None
        for latent_dim in options.latent_dims or [shared.latent_dim]:
            designs: dict[str, Settings] = {}
            for label in options.methods:
                spec = registry.parse_spec(label)
                designs[label] = shared.replace(method=spec.spec, latent_dim=latent_dim)
                if spec.name == "gpvae" and can_widen and MATCHED_VAE not in designs:
                    designs[MATCHED_VAE] = self._match_vae(designs[label], dataset)
            for (label, design), seed in itertools.product(designs.items(), options.seeds):
                yield label, design.replace(seed=seed)

    def _match_vae(self, target: Settings, dataset: Dataset) -> Settings:
        """The plain VAE whose widened encoder comes nearest to the parameter count of `target`."""

        @functools.cache
        def count_parameters(settings: Settings) -> int:
            method = build_method(settings, dataset.description, self.components)
            model = jax.eval_shape(functools.partial(Model.init, method), jax.random.key(0))
            return sum(model.count_parameters().values())

        count = count_parameters(target)
        plain = [target.replace(method="vae", encoder_width=width) for width in _WIDTHS]
        above = bisect.bisect(plain, count, lo=1, key=count_parameters)
        return min(
            plain[above - 1 : above + 1], key=lambda each: abs(count_parameters(each) - count)
        )

    def _find_reference(self, options: TrainOptions, varied: set[str]) -> RunDirectory | None:
        """A saved run whose splits and scaling a run with `options` must repeat."""
        names = varied & _DATASET_SETTINGS
        expected = options.model_dump(include=names)
        matches = (
            directory
            for directory, settings in self._saved.items()
            if settings.model_dump(include=names) == expected
        )
        return next(matches, None)

    def _load_dataset(self, options: TrainOptions, saved: RunDirectory | None) -> Dataset:
        key = options.model_dump_json(include=_DATASET_SETTINGS)
        if key not in self._datasets:
            dataset = prepare_dataset(self.data, options, saved, self.components, self.reporter)
            settings = complete_settings(options, dataset.description, self.components)
            self._datasets[settings.model_dump_json(include=_DATASET_SETTINGS)] = dataset
            self._datasets[key] = dataset
        return self._datasets[key]

    def _get_identity(self, directory: RunDirectory) -> tuple[str, Settings]:
        """A saved run's label, which is empty if it was renamed, and its normalized settings."""
        settings = self._saved[directory]
        # The directory's name starts with the label as it was typed, with "_" for each colon.
        label = directory.path.name.rpartition(f"-d{settings.latent_dim}-seed{settings.seed}")[0]
        name, _ = registry.split_name(settings.method)
        label = label.replace(_to_file_name(name), name, 1).replace(f"{name}_", f"{name}:", 1)
        return label, _normalize(settings)


def list_variants(cells: Sequence[Cell], varied: Iterable[str]) -> list[Mapping[str, Any]]:
    """For each cell, its values of the settings that differ, other than those of `AXES`."""
    # The width of a matched VAE follows from its method.
    unmatched = [cell.settings for cell in cells if cell.label != MATCHED_VAE]
    names = {*list_varied_settings([cell.settings for cell in cells])} - {"encoder_width"}
    names = (names | {*list_varied_settings(unmatched), *varied}) - AXES.keys()
    return [cell.settings.model_dump(include=names) for cell in cells]


def _normalize(settings: Settings) -> Settings:
    """The settings without the two that do not distinguish runs."""
    return settings.replace(data=None, format_version=FORMAT_VERSION)


def _to_file_name(text: str) -> str:
    return re.sub(r"[^\w.=,-]", "_", text)
