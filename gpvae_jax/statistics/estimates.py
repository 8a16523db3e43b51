"""Reported numbers. Each says whether it is a bound or an estimate, and has a standard error."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NotRequired, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike

Kind = Literal["lower bound", "upper bound", "estimate", "exact"]
_RESAMPLE_COUNT = 200


class Estimate(TypedDict):
    """A reported number. The keys after `kind` appear only where they apply.

    Attributes:
        mean: the value.
        stderr: its standard error, or None for a single observation.
        kind: "lower bound", "upper bound", "estimate" or "exact". A bound holds in expectation.
        samples: the importance samples for each example.
        refine: the refinement steps for each example.
        steps: the steps of each example's fit.
        converged: whether the second half of that fit added little.
        late_gain: what the second half added, in nats.
        temperatures: the length of the annealing schedule.
        chains: the annealing chains for each example.
        leapfrog_steps: the steps in each HMC move.
        acceptance: the mean acceptance rate of those moves.
        simulated_examples: the number of examples that BDMC simulated.
        long_enough: whether the BDMC gap is under one nat.
    """

    mean: float
    stderr: float | None
    kind: Kind
    samples: NotRequired[int]
    refine: NotRequired[int]
    steps: NotRequired[int]
    converged: NotRequired[bool]
    late_gain: NotRequired[float]
    temperatures: NotRequired[int]
    chains: NotRequired[int]
    leapfrog_steps: NotRequired[int]
    acceptance: NotRequired[float]
    simulated_examples: NotRequired[int]
    long_enough: NotRequired[bool]


def figure(values: ArrayLike, kind: Kind, **details: Any) -> Estimate:
    """Estimates the mean of independent values.

    Args:
        values: the observations.
        kind: what their expectation is.
        **details: further keys of the result.

    Returns:
        The mean, with its standard error.

    >>> figure([1.0, 3.0], "estimate")
    {'mean': 2.0, 'stderr': 1.0, 'kind': 'estimate'}
    """
    array = np.asarray(values, np.float64)
    estimate = estimate_from_moments(array.size, array.mean(), array.var() * array.size, kind)
    return cast(Estimate, {**estimate, **details})


def estimate_by_bootstrap(statistic: Callable[..., float], *arrays: np.ndarray) -> Estimate:
    """`statistic(*arrays)`, with the standard error from resampling their rows together."""
    row_count = len(arrays[0])
    resamples = np.random.RandomState(0).randint(row_count, size=(_RESAMPLE_COUNT, row_count))
    values = [statistic(*(array[rows] for array in arrays)) for rows in resamples]
    return Estimate(
        mean=float(statistic(*arrays)), stderr=float(np.nanstd(values)), kind="estimate"
    )


def estimate_from_moments(count: float, mean: float, squares: float, kind: Kind) -> Estimate:
    """An estimate from the values' count, mean and summed squared deviation."""
    stderr = math.sqrt(squares / (count - 1) / count) if count > 1 else None
    return {"mean": float(mean), "stderr": stderr, "kind": kind}


def format_figure(value: Mapping[str, Any]) -> str:
    """The mean and its standard error, to the digits that the error leaves meaningful.

    Args:
        value: an `Estimate`.

    Returns:
        The text.

    >>> format_figure({"mean": 814.0312, "stderr": 1.93})
    '814.0 ± 1.9'
    >>> format_figure({"mean": 1.3e-7, "stderr": 2.1e-9})
    '1.3e-07 ± 2.1e-09'
    """
    stderr = value["stderr"]
    if not stderr or not math.isfinite(stderr):
        return f"{value['mean']:.5g}"
    decimals = max(1 - math.floor(math.log10(stderr)), 0)
    if decimals > 8:
        return f"{value['mean']:.5g} ± {stderr:.2g}"
    return f"{value['mean']:.{decimals}f} ± {stderr:.{decimals}f}"
