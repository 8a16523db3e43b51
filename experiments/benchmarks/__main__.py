"""Times gpvae-jax and its peers side by side, and prints the rows of a Markdown table.

With no --tasks, --methods, --shapes or --batch-sizes it runs the whole suite. docs/speed.md
describes the peers and the columns. A case takes one to a few minutes.
"""

import argparse
import dataclasses
import itertools
import json
import re
import tempfile
from pathlib import Path
from typing import Any

from experiments.benchmarks import compare_peers, table
from experiments.benchmarks.case import TASKS, Case
from experiments.benchmarks.suite import SUITE
from gpvae_jax.errors import InputError


def main(arguments: list[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    cases = _cases(options)
    if (options.bfloat16 or options.seeds > 1) and {case.task for case in cases} != {"train"}:
        parser.error("--bfloat16 and --seeds are only for the task train")
    with (
        compare_peers.start_process() as process
    ):  # This process stays free of JAX, and of the GPU.
        try:
            process.submit(compare_peers.call_by_name, "ours:check", cases).result()
        except InputError as error:
            parser.error(str(error))
        machine = process.submit(compare_peers.call_by_name, "operations:machine").result()
    rate = machine["peak_rate"] / 1e9
    print(f"On {machine['device']}, large products reach {rate:.0f} GFLOP/s.\n\n{table.HEADER}")
    for case in cases:
        peers = [name for name in compare_peers.list_peers(case) if name not in options.without]
        with tempfile.TemporaryDirectory() as directory:
            found = compare_peers.time_contenders(
                dataclasses.replace(case, directory=Path(directory)), peers, options.rounds
            )
        record: dict[str, Any] = dataclasses.asdict(case) | machine | found
        del record["directory"]
        print(table.row(record), flush=True)
        if options.out:
            print(json.dumps(record), file=options.out, flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m experiments.benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--tasks", nargs="+", choices=TASKS, help="default: train")
    add("--methods", nargs="+", help="as `gpvae train --method` takes them (default: vae)")
    add("--shapes", nargs="+", type=_shape, help="HxWxC, or a table's columns (default: 28x28x1)")
    add("--batch-sizes", nargs="+", type=_count, help="for train and infer (default: 128)")
    add("--bfloat16", action="store_true", help="train in it, on both sides")
    add("--seeds", type=_count, default=1, help="how many to train (default: 1)")
    add("--without", nargs="+", choices=compare_peers.PEERS, default=[], help="skip these")
    add("--rounds", type=_count, default=5, help="timed rounds (default: 5)")
    add("--out", type=argparse.FileType("a"), help="a file that gains a JSON line for each case")
    return parser


def _cases(options: argparse.Namespace) -> list[Case]:
    given = options.tasks, options.methods, options.shapes, options.batch_sizes
    if not any(given) and not options.bfloat16 and options.seeds == 1:
        return list(SUITE)
    defaults: tuple[list[Any], ...] = ["train"], ["vae"], [(28, 28, 1)], [128]
    axes = (chosen or default for chosen, default in zip(given, defaults, strict=True))
    combinations = itertools.product(*axes, [options.bfloat16], [options.seeds])
    return [Case(*values) for values in combinations]


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9]\d*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9]\d*((x[1-9]\d*){2})?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is neither like 28x28x1 nor like 30")
    shape = tuple(map(int, text.split("x")))
    if len(shape) == 3 and (min(shape[:2]) < 12 or shape[2] > 4):
        raise argparse.ArgumentTypeError("images need 12 pixels a side, and at most 4 channels")
    return shape


if __name__ == "__main__":
    main()
