"""The command line's grammar, made from the option classes that the workflows check."""

import argparse
import typing
from collections.abc import Collection
from typing import Any, Literal, NoReturn

from gpvae_jax.cli.flags import format_flag, rewrite_as_flags
from gpvae_jax.errors import InputError
from gpvae_jax.options import Options
from gpvae_jax.runs.settings import TrainOptions
from gpvae_jax.workflows.options import (
    AXES,
    CompareOptions,
    EncodeOptions,
    EvaluateOptions,
    ImputeOptions,
    SampleOptions,
)

_DATA = (
    "a .npy, .npz, .csv, .tsv or .parquet file, a directory of images or Parquet files, "
    "or a data set's name"
)
_SUITS_DATA = "An option that shows no default has one that suits the data."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuses unknown arguments at once, so that the message names the command's own help."""
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return parsed, unknown


class _VaryAction(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        name, texts = values[0].replace("-", "_"), values[1:]
        field = TrainOptions.model_fields.get(name)
        if field and "nargs" in _get_argparse_options(field.annotation):
            texts = [text.split(",") for text in texts]
        namespace.vary = getattr(namespace, "vary", {}) | {name: texts}


def make_parser() -> argparse.ArgumentParser:
    """A parser that returns only the options that were given, mostly as unchecked text."""
    parser = _Parser("gpvae", description="Train, score and compare variational autoencoders.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, epilog: str = "") -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=epilog,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )

    train = add_command("train", "Train a model. Repeat the command to resume.", _SUITS_DATA)
    _add_training(train, out="run")
    train.add_argument("--overwrite", action="store_true", help="delete the run and start anew")
    _add_options(train, TrainOptions)

    evaluate = add_command("evaluate", "Score a run on held-out data.")
    _add_run(evaluate)
    evaluate.add_argument("--data", help=f"score this in place of the run's own: {_DATA}")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    _add_options(evaluate, EvaluateOptions)

    encode = add_command("encode", "Write each example's posterior and score.")
    _add_run(encode)
    encode.add_argument("data", metavar="DATA", help=_DATA)
    encode.add_argument("--out", default="codes.npz", help=".npz or .csv (default: %(default)s)")
    _add_options(encode, EncodeOptions)

    impute = add_command("impute", "Fill the missing cells of a table.")
    _add_run(impute)
    impute.add_argument("data", metavar="DATA", help="a table, or a .npy or .npz file with NaN")
    impute.add_argument("--out", default="imputed.csv", help=".csv or .npy (default: %(default)s)")
    _add_options(impute, ImputeOptions)

    sample = add_command("sample", "Draw new examples from a run.")
    _add_run(sample)
    sample.add_argument(
        "--out", default="samples.png", help=".png, .npy or .csv (default: %(default)s)"
    )
    _add_options(sample, SampleOptions)

    compare = add_command(
        "compare", "Train several methods alike, and report on them.", _SUITS_DATA
    )
    _add_training(compare, out="comparison")
    _add_options(compare, CompareOptions)
    compare.add_argument(
        "--vary",
        nargs="+",
        action=_VaryAction,
        metavar=("SETTING", "VALUE"),
        help="try each value of a setting, as in --vary kl-weight 1 4 or --vary resize 16,16 32,32",
    )
    _add_options(compare, TrainOptions, without=AXES)

    for each in (train, evaluate, encode, impute, compare):
        each.add_argument("--quiet", action="store_true", help="show no messages or progress")
    for each in (train, evaluate, encode):
        _add_hosts(each)
    return parser


def _add_training(parser: argparse.ArgumentParser, out: str) -> None:
    parser.add_argument("data", nargs="?", metavar="DATA", help=f"{_DATA} (default: digits)")
    parser.add_argument("--out", default=out, help="the directory to write (default: %(default)s)")
    parser.add_argument("--config", help="a settings file, which other options override")
    parser.add_argument(
        "--stream",
        action=argparse.BooleanOptionalAction,
        help="read the data block by block (default: if it is large)",
    )


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the directory of a run")
    parser.add_argument("--method", help="package.module:factory, if the run's method is your own")
    parser.add_argument(
        "--checkpoint", choices=("best", "last"), help="the epoch to use (default: best)"
    )


def _add_hosts(parser: argparse.ArgumentParser) -> None:
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument("--distributed", action="store_true", help="join the job's other hosts")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="without Slurm or Cloud TPU")
    hosts.add_argument("--processes", type=int, help="how many join the coordinator")
    hosts.add_argument("--process-id", type=int, help="which of them this is, from 0")


def _add_options(
    parser: argparse.ArgumentParser, options: type[Options], without: Collection[str] = ()
) -> None:
    for name, field in options.model_fields.items():
        if field.description is None or name in without:
            continue
        default = (
            " ".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
        )
        shown = (
            "" if default is None or default is False or default == "" else f" (default: {default})"
        )
        # A setting can be inherited, so a switch needs its negation too.
        annotation = (
            bool | None if (options, field.annotation) == (TrainOptions, bool) else field.annotation
        )
        parser.add_argument(
            format_flag(name),
            help=rewrite_as_flags(field.description) + shown,
            **_get_argparse_options(annotation),
        )


def _get_argparse_options(annotation: Any) -> dict[str, Any]:
    """How argparse should take a value of this type."""
    if annotation is bool:
        return {"action": "store_true"}
    if annotation == bool | None:
        return {"action": argparse.BooleanOptionalAction}
    arguments = typing.get_args(annotation)
    if type(None) in arguments or typing.get_origin(annotation) is typing.Annotated:
        return _get_argparse_options(arguments[0])
    if typing.get_origin(annotation) is Literal:
        return {"choices": arguments}
    if typing.get_origin(annotation) is tuple:
        return {"nargs": "+" if ... in arguments else len(arguments)}
    return {}
