"""Plots, as PNG bytes. They use no `pyplot`, so they leave the user's backend and figures alone."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

History = Sequence[Mapping[str, Any]]
_SIZE = (5.6, 3.8)
_MAX_PANELS = 12
# Past Matplotlib's ten colours, the markers and lines tell the names apart.
_COLOURS, _MARKERS, _LINES = 10, "os^D", ("-", "--", ":", "-.")


def plot_learning_curve(history: History, best_epoch: int) -> bytes:
    """One run's training objective and validation bounds, with their standard errors."""
    figure, axes = _make_axes("epoch", "nats per example")
    curves = [
        _plot_curve(axes, history, "valid", "iwae", "validation IWAE (lower bound)"),
        _plot_curve(axes, history, "valid", "elbo", "validation ELBO (lower bound)"),
    ]
    for name in history[-1]["train"]:
        if name.endswith("elbo"):
            label = "training objective (estimate)"
            curves.append(_plot_curve(axes, history, "train", name, label))
    axes.axvline(best_epoch, color="grey", linestyle=":", label="epoch that is kept")
    _skip_first_epochs(axes, curves)
    axes.legend(frameon=False, fontsize="small")
    return render_png(figure)


def plot_learning_curves(histories: Mapping[str, Sequence[History]]) -> bytes:
    """The validation bound of several runs, with one colour for each name."""
    figure, axes = _make_axes("epoch", "validation IWAE (lower bound, nats)")
    curves = [
        _plot_curve(axes, history, "valid", "iwae", None if seed else _escape_text(name), number)
        for number, (name, runs) in enumerate(histories.items())
        for seed, history in enumerate(runs)
    ]
    _skip_first_epochs(axes, curves)
    return _render_with_legend(figure)


def plot_score_against_time(points: Mapping[str, tuple[float, float, float | None]]) -> bytes:
    """Named points of (microseconds, score, its standard error)."""
    figure, axes = _make_axes("inference time (µs per example)", "test IWAE (lower bound, nats)")
    for number, (name, (time, score, stderr)) in enumerate(points.items()):
        style = f"C{number % _COLOURS}{_MARKERS[number // _COLOURS % len(_MARKERS)]}"
        axes.errorbar(time, score, stderr, fmt=style, capsize=3, label=_escape_text(name))
    axes.set_xlim(left=0)
    return _render_with_legend(figure)


def plot_latent_space(codes: np.ndarray, scores: np.ndarray) -> bytes:
    """Mean codes on their two principal axes, coloured by each example's bound."""
    centred = np.pad(codes - codes.mean(axis=0), ((0, 0), (0, 1)))
    _, directions = np.linalg.eigh(centred.T @ centred)
    figure, axes = _make_axes("first principal axis", "second principal axis")
    low, high = np.percentile(scores, [2, 98])
    first, second = (centred @ directions[:, :-3:-1]).T
    dots = axes.scatter(first, second, c=scores, s=9, vmin=low, vmax=high)
    figure.colorbar(dots, label="lower bound on log p(x)")
    return render_png(figure)


def plot_histograms(groups: Mapping[str, np.ndarray], names: Sequence[str] | None) -> bytes:
    """The spread of the first columns, in each of some named groups of examples."""
    figure, arrays = Figure(layout="constrained"), list(groups.values())
    for column, axes in _make_panels(figure, arrays[0].shape[-1], names):
        values = [array[..., column].ravel() for array in arrays]
        axes.hist([each[~np.isnan(each)] for each in values], bins=20 // len(arrays))
        axes.set_yticks([])
    figure.legend(list(groups), loc="outside upper center", ncols=2, frameon=False)
    return render_png(figure)


def plot_agreement(
    originals: np.ndarray, reconstructions: np.ndarray, names: Sequence[str] | None
) -> bytes:
    """Reconstructions against the true values, for the first columns."""
    figure = Figure(layout="constrained")
    for column, axes in _make_panels(figure, originals.shape[-1], names):
        true = originals[..., column]
        axes.scatter(true, reconstructions[..., column], s=4)
        centre = np.nan_to_num(np.fmin.reduce(true, axis=None))
        axes.axline((centre, centre), slope=1, color="grey", linewidth=0.8)
    figure.supxlabel("true value", fontsize="small")
    figure.supylabel("reconstruction", fontsize="small")
    return render_png(figure)


def render_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # A name in a script it cannot draw.
        figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()


def _make_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(_SIZE, layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _render_with_legend(figure: Figure) -> bytes:
    figure.set_figwidth(_SIZE[0] + 1.6)
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return render_png(figure)


def _make_panels(
    figure: Figure, count: int, names: Sequence[str] | None
) -> Iterator[tuple[int, Axes]]:
    count = min(count, _MAX_PANELS)
    across = min(count, 4)
    down = math.ceil(count / across)
    figure.set_size_inches(max(1.7 * across, 3), 1.5 * down + 0.4)
    for column in range(count):
        axes = figure.add_subplot(down, across, column + 1)
        axes.set_title(
            _escape_text(names[column][:24]) if names else f"x{column}", fontsize="small"
        )
        axes.tick_params(labelsize="x-small")
        yield column, axes


def _plot_curve(
    axes: Axes,
    history: History,
    split: str,
    name: str,
    label: str | None,
    number: int | None = None,
) -> np.ndarray:
    records = [record for record in history if name in record[split]]
    epochs = [record["epoch"] for record in records]
    mean, stderr = (
        np.array([record[split][name][part] or 0 for record in records])
        for part in ("mean", "stderr")
    )
    marker = "." if len(epochs) < 30 else None
    style = ""
    if number is not None:
        style = f"C{number % _COLOURS}{_LINES[number // _COLOURS % len(_LINES)]}"
    (line,) = axes.plot(epochs, mean, style, label=label, marker=marker, linewidth=1.2)
    axes.fill_between(epochs, mean - stderr, mean + stderr, color=line.get_color(), alpha=0.1, lw=0)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return mean


def _skip_first_epochs(axes: Axes, curves: Sequence[np.ndarray]) -> None:
    """Limits the y axis, since the first epochs are so low that the rest would look flat."""
    later = np.concatenate([curve[len(curve) // 10 :] for curve in curves])
    later = later[np.isfinite(later)]
    if len(later) and np.ptp(later):
        axes.set_ylim(later.min() - 0.1 * np.ptp(later), later.max() + 0.1 * np.ptp(later))


def _escape_text(text: str) -> str:
    """Matplotlib reads text between dollar signs as a formula."""
    return text.replace("$", r"\$")
