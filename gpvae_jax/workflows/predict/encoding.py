"""`encode`: each example's posterior and score."""

from collections.abc import Mapping
from pathlib import Path
from typing import NotRequired, TypedDict, cast

import numpy as np

from gpvae_jax.data import splits
from gpvae_jax.data.readers import Data
from gpvae_jax.data.source import SPLITS, Rows, Source, select
from gpvae_jax.data.writers import pad_text, write_csv, write_npz
from gpvae_jax.devices import hosts
from gpvae_jax.errors import InputError
from gpvae_jax.paths import PathLike
from gpvae_jax.runs.files import replace_atomically
from gpvae_jax.runs.loading import as_run
from gpvae_jax.runs.outputs import check_output, list_data_locations
from gpvae_jax.runs.run import Run, find_run_labels
from gpvae_jax.workflows.estimators import score_rows
from gpvae_jax.workflows.options import EncodeOptions, SplitName
from gpvae_jax.workflows.progress import ProgressCallback, Reporter

_Columns = dict[str, np.ndarray]
_SPLIT_NAMES = np.array([*SPLITS, "new"])  # By label.


class Codes(TypedDict):
    """What `encode` returns: arrays with one row for each example.

    It also has the input's text columns, and the diagnostics of a custom method.

    Attributes:
        row: the example's index in the input.
        split: its split in the input, or in the run if the input has no splits.
        run_split: its split in the run, if the input has splits too.
        mean: the posterior's mean, of shape (examples, latent_dim).
        std: its standard deviation.
        log_px_lower_bound: the IWAE bound on the log probability of its observed values.
        anomaly_score: for a run that has a column predictor, the mean of `blame`.
        blamed_column: the name of the column with the most blame.
        blame: with `shares`, how badly the other cells predict each cell.
        uncertainty: the GP encoder's, about its mean.
        scale_uncertainty: the same, about its standard deviation.
        adversarial_elbo: the adversary's estimate of the ELBO.
        shares: with `shares`, each value's expected log-likelihood.
        remainder: the part of the bound that `shares` leaves.
    """

    row: np.ndarray
    split: NotRequired[np.ndarray]
    run_split: NotRequired[np.ndarray]
    mean: np.ndarray
    std: np.ndarray
    log_px_lower_bound: np.ndarray
    anomaly_score: NotRequired[np.ndarray]
    blamed_column: NotRequired[np.ndarray]
    blame: NotRequired[np.ndarray]
    uncertainty: NotRequired[np.ndarray]
    scale_uncertainty: NotRequired[np.ndarray]
    adversarial_elbo: NotRequired[np.ndarray]
    shares: NotRequired[np.ndarray]
    remainder: NotRequired[np.ndarray]


def encode(
    run: Run | PathLike,
    data: Data,
    out: PathLike | None = None,
    *,
    samples: int = 100,
    refine: int = 0,
    split: SplitName | None = None,
    shares: bool = False,
    encoding: str | None = None,
    header: bool | None = None,
    on_progress: ProgressCallback | None = None,
    quiet: bool = False,
) -> Codes:
    """Encodes every example, in input order. Splits follow as train, valid and test.

    Args:
        run: a run or its directory.
        data: the examples.
        out: an `.npz` or `.csv` file to write.
        samples: the importance samples for each example's bound.
        refine: the steps that improve each example's Gaussian posterior first.
        split: only this split, of a file that has splits or of the run's own data.
        shares: add each column's share of a row's scores.
        encoding: the text encoding of a table in `data`, if not UTF-8.
        header: whether a first row of numbers in that table is a header.
        on_progress: receives the messages and progress, instead of the console.
        quiet: show nothing on the console.

    Returns:
        The posterior and the score of each example.
    """
    options = EncodeOptions.from_arguments(locals())
    run, reporter = as_run(run), Reporter.create(on_progress, quiet)
    inputs = [data, *list_data_locations(run.settings)]
    path = None if out is None else check_output(out, (".npz", ".csv"), inputs)
    source, parts = run.read(data, encoding=encoding, header=header)
    reporter.notify(*source.notes, *run.describe_missing_predictor())
    origin = _describe_origin(run, source)
    is_selected = np.full(len(origin["row"]), split is None) | (origin.get("split", "") == split)
    if not is_selected.any():
        raise InputError(f"{source.name} has no {split} split. Leave `split` out.")
    ends = np.cumsum([len(parts[name]) for name in source.split_names])
    selections = [
        select(parts[name], np.flatnonzero(mask))
        for name, mask in zip(source.split_names, np.split(is_selected, ends[:-1]), strict=True)
        if mask.any()
    ]
    chunks = [_encode_rows(run, rows, options, reporter) for rows in selections]
    results = {
        **{name: column[is_selected] for name, column in origin.items()},
        **{name: np.concatenate([each[name] for each in chunks]) for name in chunks[0]},
    }
    passthrough = {
        name: pad_text(column[is_selected]) for name, column in source.passthrough_columns.items()
    }
    if path and hosts.is_leader():
        _write_codes(path, passthrough, results, run.description.layout.column_names)
    return cast(Codes, _join_columns(passthrough, results))


def _describe_origin(run: Run, source: Source) -> _Columns:
    """Each example's index in its input array or table, and its split if it has one."""
    indices = np.concatenate([np.arange(len(source.splits[name])) for name in source.split_names])
    columns = {"row": indices}
    stored, labels = splits.get_stored_labels(source), find_run_labels(run, source)
    if "all" in source.splits:
        columns["row"] = indices if source.row_indices is None else source.row_indices
    else:
        columns["split"] = _SPLIT_NAMES[stored]
    if (labels != splits.UNKNOWN).any():
        columns["split" if "all" in source.splits else "run_split"] = _SPLIT_NAMES[labels]
    return columns


def _encode_rows(run: Run, rows: Rows, options: EncodeOptions, reporter: Reporter) -> _Columns:
    keywords = options.model_dump(include={"samples", "refine", "shares"})
    scores = score_rows(
        run.model, run.description.scaling, rows, moments=True, reporter=reporter, **keywords
    )
    mean, std = scores.moments.mean, np.sqrt(scores.moments.variance)
    columns = {"mean": mean, "std": std, "log_px_lower_bound": scores.iwae, **scores.diagnostics}
    if run.predictor:
        blame = run.predictor.compute_blame(rows)
        counts, blame = np.count_nonzero(~np.isnan(blame), axis=1), np.nan_to_num(blame)
        columns["anomaly_score"] = np.divide(blame.sum(axis=1), counts.clip(1), dtype=blame.dtype)
        names = np.array([*run.description.layout.column_names, ""])
        columns["blamed_column"] = names[np.where(counts, blame.argmax(axis=1), -1)]
        columns |= {"blame": blame} if options.shares else {}
    if scores.shares is None:
        return columns
    shares = scores.shares.reshape(len(mean), -1)
    return columns | {"shares": shares, "remainder": scores.iwae - shares.sum(axis=1)}


def _join_columns(passthrough: Mapping[str, np.ndarray], results: _Columns) -> _Columns:
    """An input column that has a result's name keeps its values under a longer one."""
    columns = {}
    for name, values in passthrough.items():
        while name in results or name in columns:
            name = f"input_{name}"
        columns[name] = values
    return columns | results


def _write_codes(
    path: Path, passthrough: _Columns, results: _Columns, column_names: tuple[str, ...]
) -> None:
    with replace_atomically(path) as temporary:
        if path.suffix.lower() == ".npz":
            write_npz(temporary, _join_columns(passthrough, results))
            return
        flat: _Columns = {}
        for name, values in results.items():
            if values.ndim == 1:
                flat[name] = values
            else:
                labels = column_names if name in ("shares", "blame") else range(values[0].size)
                by_column = zip(labels, values.reshape(len(values), -1).T, strict=True)
                flat |= {f"{name.removesuffix('s')}_{label}": each for label, each in by_column}
        write_csv(temporary, _join_columns(passthrough, flat))
