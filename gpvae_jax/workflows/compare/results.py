"""The results of a comparison, and their table with a test of each difference."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from gpvae_jax.data.dataset import Description
from gpvae_jax.reports.tables import Table
from gpvae_jax.runs.settings import format_value
from gpvae_jax.statistics.estimates import Estimate, figure, format_figure

_SIGNIFICANCE = 0.01
_MARKS = {"best": "(best)", "not significant": "(n.s.)", "untested": "(untested)", "worse": ""}
_EXTRA_ESTIMATES = {"elbo": "ELBO", "kl": "KL", "active_units": "active units"}
_NOTES = (
    "Test scores, as mean ± standard error over seeds (over examples if one seed). IWAE and ELBO "
    "are lower bounds in nats. The KL to the prior and the active units are estimates.",
    "Spread is IWAE's standard deviation over seeds. Inference is one code for one example.",
    "n.s.: not significantly below the best with its d and its data "
    f"(two-sided t-test, level {_SIGNIFICANCE}).",
    "untested: it or the best has one seed, and a test needs two of each.",
)


@dataclasses.dataclass(frozen=True)
class Result:
    """One run of a comparison. It has `bounds` if it finished, and a `problem` if not.

    Attributes:
        method: the method's name, as the user gave it.
        latent_dim: the length of its code.
        seed: its seed.
        bounds: the IWAE bound of each test example.
        problem: why it has no scores.
        encoder_parameters: its parameters outside the generative model.
        decoder_parameters: the others.
        training_seconds: the time of its training steps, with their compilation.
        inference_microseconds: the time to draw a code for one example, in a batch.
        variant: its values of the other settings that differ among the runs.
        estimates: its test "elbo", "kl" and "active_units".
        description: its data and scaling. Scores are comparable only where this is equal.
    """

    method: str
    latent_dim: int
    seed: int
    bounds: np.ndarray | None = dataclasses.field(default=None, repr=False)
    problem: str | None = None
    encoder_parameters: int = 0
    decoder_parameters: int = 0
    training_seconds: float = 0.0
    inference_microseconds: float = 0.0
    variant: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    estimates: Mapping[str, Estimate] = dataclasses.field(default_factory=dict, repr=False)
    description: Description | None = dataclasses.field(default=None, repr=False)

    @property
    def name(self) -> str:
        """The name of its table row."""
        values = {"d": self.latent_dim, **self.variant}
        return ", ".join([self.method, *(f"{k} = {format_value(v)}" for k, v in values.items())])


@dataclasses.dataclass(frozen=True)
class Row:
    """The finished runs that differ only in their seed."""

    results: tuple[Result, ...]

    @property
    def bounds(self) -> np.ndarray:
        """One row for each seed, and one column for each test example."""
        return np.array([result.bounds for result in self.results], np.float64)

    @property
    def score(self) -> Estimate:
        """The mean bound, with its standard error over seeds, or over examples for one seed."""
        over_seeds = len(self.results) > 1
        return figure(self.bounds.mean(axis=1) if over_seeds else self.bounds[0], "lower bound")

    def estimate(self, name: str) -> Estimate:
        """The same for one of the runs' `estimates`."""
        first, *others = estimates = [result.estimates[name] for result in self.results]
        return figure([each["mean"] for each in estimates], first["kind"]) if others else first

    def p_value(self, other: "Row") -> float:
        """Welch's test over seeds. NaN if either has one seed, whose variance is unknown."""
        if min(len(self.results), len(other.results)) < 2:
            return np.nan
        means = (row.bounds.mean(axis=1) for row in (self, other))
        return stats.ttest_ind(*means, equal_var=False).pvalue


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` returns.

    Attributes:
        path: its directory.
        results: one for each run.
        samples: the importance samples in each bound.
        settings: those that all the runs share, as text.
    """

    path: Path
    results: Sequence[Result]
    samples: int
    settings: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def rows(self) -> list[Row]:
        groups: dict[str, list[Result]] = {}
        for result in self.results:
            if result.bounds is not None:
                groups.setdefault(result.name, []).append(result)
        return [Row(tuple(group)) for group in groups.values()]

    def columns(self) -> dict[str, np.ndarray]:
        """The table as numbers: an array for each column, with an entry for each row."""
        rows = self.rows()
        records = [_make_record(row, rows) for row in rows]
        return {name: np.array([record[name] for record in records]) for name in records[0]}

    def table(self) -> Table:
        rows, lines = self.rows(), []
        varied = list(self.results[0].variant)
        for row in rows:
            record = _make_record(row, rows)
            lines.append(
                [
                    *(str(record[name]) for name in ("method", "latent_dim", *varied, "seeds")),
                    f"{format_figure(row.score)} {_MARKS[record['against_best']]}".rstrip(),
                    f"{record['std_over_seeds']:.2g}" if len(row.results) > 1 else "",
                    *(format_figure(row.estimate(name)) for name in _EXTRA_ESTIMATES),
                    f"{record['encoder_parameters']:,}",
                    f"{record['training_seconds']:.0f}",
                    f"{record['inference_microseconds']:.3g}",
                ]
            )
        header = ["method", "d", *varied, "seeds", f"test IWAE-{self.samples}", "spread"]
        header += [*_EXTRA_ESTIMATES.values(), "encoder size", "training s", "inference µs"]
        shared = ", ".join(f"{name} {value}" for name, value in self.settings.items())
        return Table(header, lines, [*_NOTES, f"Shared settings: {shared}.", *self.problems()])

    def problems(self) -> list[str]:
        failed = (result for result in self.results if result.problem)
        return [f"{result.name}, seed {result.seed}: {result.problem}" for result in failed]

    def summary(self) -> str:
        """The table as text, and where the page is."""
        return f"{self.table().text()}\nThe runs and reports are in {self.path}."


def _make_record(row: Row, rows: Sequence[Row]) -> dict[str, Any]:
    def get_group(row: Row) -> tuple[Any, ...]:
        return row.results[0].latent_dim, row.results[0].description

    comparable = (other for other in rows if get_group(other) == get_group(row))
    best = max(comparable, key=lambda other: other.score["mean"])
    verdict = "best"
    if row is not best:
        verdict = "worse" if row.p_value(best) < _SIGNIFICANCE else "not significant"
        if min(len(row.results), len(best.results)) < 2:
            verdict = "untested"
    first, seed_means = row.results[0], row.bounds.mean(axis=1)
    return {
        "method": first.method,
        "latent_dim": first.latent_dim,
        **{
            name: value if isinstance(value, int | float) else format_value(value)
            for name, value in first.variant.items()
        },
        "seeds": len(seed_means),
        **_flatten_estimate("iwae", row.score, prefix=""),
        **{
            column: value
            for name in first.estimates
            for column, value in _flatten_estimate(name, row.estimate(name), f"{name}_").items()
        },
        "std_over_seeds": seed_means.std(ddof=1) if len(seed_means) > 1 else np.nan,
        "against_best": verdict,
        "encoder_parameters": first.encoder_parameters,
        "decoder_parameters": first.decoder_parameters,
        "training_seconds": np.median([each.training_seconds for each in row.results]),
        "inference_microseconds": np.median([each.inference_microseconds for each in row.results]),
    }


def _flatten_estimate(name: str, estimate: Estimate, prefix: str) -> dict[str, Any]:
    stderr = np.nan if estimate["stderr"] is None else estimate["stderr"]
    return {name: estimate["mean"], f"{prefix}stderr": stderr, f"{prefix}kind": estimate["kind"]}
