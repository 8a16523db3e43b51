"""The settings of a training run. The command line's options are made from them."""

import numbers
import os
from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat

from gpvae_jax.data.columns.declarations import normalize_declarations
from gpvae_jax.options import Encoding, Options, format_option

FORMAT_VERSION = 2

NetworkName = Literal["conv", "mlp", "linear"]
LikelihoodName = Literal[
    "mixed", "gaussian", "bernoulli", "logistic", "poisson", "negative-binomial", "multinomial"
]
LayoutName = Literal["table", "image", "sequence"]
SplitRule = Literal["content", "row", "end"]
_LatentDim = Annotated[int, Field(ge=1, le=4096)]
_EpochCount = Annotated[int, Field(ge=1, le=100_000)]
_WeightDecay = Annotated[float, Field(ge=0, le=100)]
_Side = Annotated[int, Field(ge=1, le=2048)]


def _convert_path(path: Any) -> str | None:
    if not isinstance(path, str | os.PathLike | None):
        raise ValueError("it should be the directory of a run, such as run.path")
    return None if path is None else os.fspath(path)


def _complete_range(bounds: Any) -> Any:
    """A single number is the upper bound of a range from zero."""
    bounds = (bounds,) if isinstance(bounds, str | numbers.Real) else tuple(bounds)
    return (0, *bounds) if len(bounds) == 1 else bounds


def _check_range(bounds: tuple[float, ...]) -> tuple[float, ...]:
    if len(bounds) != 2 or bounds[0] >= bounds[1]:
        raise ValueError("it should be HIGH, or LOW HIGH with LOW below HIGH")
    return bounds


_Path = Annotated[str | None, BeforeValidator(_convert_path)]
_Declarations = Annotated[tuple[str, ...], BeforeValidator(normalize_declarations)]
_Range = Annotated[
    tuple[float, ...], BeforeValidator(_complete_range), AfterValidator(_check_range)
]


class TrainOptions(Options, frozen=True):
    """The options that decide the result of training. None selects a default for the data."""

    format_version: int = FORMAT_VERSION
    data: str | None = None
    own: tuple[str, ...] = ()

    method: str = Field(
        "gpvae",
        description="vae, gpvae, gpvae-residual, sa:K, iaf:K, hf:K, me:K, rme:K, avb, avb-prior, "
        "aae or package.module:factory. Options follow a colon, as in gpvae:covariance=full",
    )
    latent_dim: _LatentDim | None = Field(None, description="length of the latent code")
    epochs: _EpochCount | None = Field(None, description="passes over the data")
    seed: int = Field(0, ge=0, lt=2**32, description="seeds weights and noise, never the splits")
    network: NetworkName | None = Field(None, description="the encoder's and decoder's design")
    likelihood: LikelihoodName | None = Field(None, description="p(x | z)")
    batch_size: int = Field(128, ge=1, le=2**20, description="examples in a step, on all devices")
    learning_rate: PositiveFloat | None = Field(None, description="the peak of the schedule")
    weight_decay: _WeightDecay | None = Field(None, description="AdamW's decay")
    variance: float | None = Field(None, gt=0, description="fix the Gaussian's variance")
    kl_weight: float = Field(1.0, ge=0, description="the KL's weight in the loss")
    kl_warmup: float = Field(0.0, ge=0, le=100_000, description="epochs for that weight to rise")
    free_bits: float = Field(0.0, ge=0, description="free nats of each dimension's mean KL")
    average: float = Field(0.0, ge=0, lt=1, description="score a moving average with this decay")
    bfloat16: bool = Field(False, description="train with products in bfloat16")
    encoder_width: float = Field(1.0, gt=0, le=16, description="multiplies the trunk's widths")
    init_from: _Path = Field(None, description="start from this run's weights")
    decoder_from: _Path = Field(None, description="train against this run's frozen decoder")

    held_out: float = Field(0.1, gt=0, le=0.5, description="fraction for each missing split")
    split_by: SplitRule = Field(
        "content",
        description="hold out by content, so that identical examples share a split; by row, "
        "which separates them; or the end of the data",
    )
    group_by: str | None = Field(
        None,
        description="hold out whole groups: a column, an array of an .npz, or for images "
        "file or directory",
    )
    pixel_range: _Range | None = Field(
        None, description="the stored values of black and white, as LOW HIGH or HIGH"
    )
    layout: LayoutName | None = Field(None, description="what an example is")
    columns: tuple[str, ...] | None = Field(None, description="model only these columns")
    drop: tuple[str, ...] = Field((), description="leave these columns out")
    types: _Declarations = Field(
        (),
        description="column types as NAME=TYPE, where TYPE is real, positive, integer, count, "
        "binary, category or ordinal. Point masses follow it, as in debt=count+0",
    )
    header: bool | None = Field(None, description="whether a first row of numbers is a header")
    encoding: Encoding = Field("utf-8", description="the text encoding of a table")
    resize: tuple[_Side, _Side] | None = Field(
        None, description="the height and width for a directory or named set of images"
    )


class Settings(TrainOptions, frozen=True):
    """The complete configuration of a run: the keywords of `train`, with the defaults filled in."""

    latent_dim: _LatentDim
    epochs: _EpochCount
    network: NetworkName
    learning_rate: PositiveFloat
    weight_decay: _WeightDecay
    layout: LayoutName

    def replace(self, **changes: Any) -> "Settings":
        """A validated copy with `changes`."""
        return Settings.check(**self.model_dump() | changes)

    def describe_differences(self, other: "Settings", ignored: Collection[str] = ()) -> list[str]:
        """A phrase for each of these settings that `other` does not share."""
        names = (name for name in list_varied_settings([self, other]) if name not in ignored)
        return [_describe_change(name, getattr(self, name), getattr(other, name)) for name in names]


def list_varied_settings(runs: Collection[Settings]) -> list[str]:
    """The settings that differ among `runs`. The data is compared by its contents instead."""
    names = (name for name in Settings.model_fields if name not in ("data", "format_version"))
    return [name for name in names if len({getattr(run, name) for run in runs}) > 1]


def _describe_change(name: str, value: Any, other: Any) -> str:
    if name == "own":
        first, second = (" and ".join(each) for each in (value, other))
        return f"custom code for {first or 'nothing'} (not for {second or 'nothing'})"
    return f"{format_option(name, value)} (not {format_value(other)})"


def format_value(value: Any) -> str:
    """A setting as plain text."""
    text = " ".join(map(str, value)) if isinstance(value, tuple) else value
    return "unset" if text is None or text == "" else str(text)
