"""A case's timings as a row of Markdown."""

from typing import Any

from experiments.benchmarks.compare_peers import OURS

_COLUMNS = ("usual", "pythae", "tuned", "pooled", "compiled")
_TITLES = ["task", "method", "data", "batch", "our ms", *_COLUMNS, "our other way"]
_TITLES += ["of peak", "compile s", "MB, ours / tuned"]
HEADER = f"| {' | '.join(_TITLES)} |\n{'|---' * len(_TITLES)}|"


def row(record: dict[str, Any]) -> str:
    """Medians ± half the distance between the quartiles. A peer's time is a multiple of ours."""
    ours, seeds = record[OURS], record["seeds"]
    cells = [
        record["task"] + " (bfloat16)" * record["bfloat16"] + f" ({seeds} seeds)" * (seeds > 1),
        f"`{record['method']}`",
        "×".join(map(str, record["shape"])),
        record["batch_size"] if record["task"] in ("train", "infer") else "",
        _spread(ours["milliseconds"]),
        *(_spread(record[name]["ratio"]) if name in record else "" for name in _COLUMNS),
        "; ".join(
            _relative(name, record[name], ours) for name in record if name.startswith("our ")
        ),
        f"{1000 * ours['operations'] / ours['milliseconds'][1] / record['peak_rate']:.0%}",
        ours["compile_seconds"],
        " / ".join(
            str(record[name]["peak_megabytes"]) for name in (OURS, "tuned") if name in record
        ),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def _relative(name: str, other: dict[str, Any], ours: dict[str, Any]) -> str:
    """Another way of ours: its time, and in brackets its operations, as multiples."""
    operations = other["operations"] / ours["operations"]
    return f"`{name.removeprefix('our ')}` {_spread(other['ratio'])} ({operations:.2f})"


def _spread(quartiles: list[float]) -> str:
    low, median, high = quartiles
    decimals = len(f"{median:#.3g}".partition(".")[2]) if median < 100 else 0
    return f"{median:.{decimals}f} ± {(high - low) / 2:.{decimals}f}"
