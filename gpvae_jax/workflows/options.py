"""The options of the workflows other than training. The command line's are made from them."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from pydantic import Field

from gpvae_jax.errors import InputError
from gpvae_jax.options import Encoding, Options
from gpvae_jax.runs.settings import TrainOptions

# The settings for which `compare` has a keyword that takes a list.
AXES = {"method": "methods", "latent_dim": "latent_dims", "seed": "seeds"}
_Samples = Annotated[int, Field(ge=1, le=10**7, description="importance samples for each example")]
SplitName = Literal["test", "valid", "train"]
_Limit = Annotated[int | None, Field(ge=1, description="score a fixed random subset of this size")]


class FileOptions(Options, frozen=True):
    """How new data is read."""

    encoding: Encoding | None = Field(None, description="a table's text encoding, if not UTF-8")
    header: bool | None = Field(None, description="whether a first row of numbers is a header")


class PosteriorOptions(FileOptions, frozen=True):
    """How the posteriors of new data are computed."""

    refine: int = Field(
        0, ge=0, le=10_000, description="steps that improve each example's Gaussian posterior"
    )


class EvaluateOptions(PosteriorOptions, frozen=True):
    """The keywords of `evaluate`."""

    samples: _Samples = 100
    limit: _Limit = None
    split: SplitName = Field("test", description="the split to score")
    ais: bool = Field(False, description="add annealed importance sampling, a tighter bound")
    bdmc: bool = Field(False, description="test the annealing schedule on simulated data")
    gaps: bool = Field(
        False, description="add the inference gaps and latent use; implies `ais=True`"
    )
    temperatures: int = Field(500, ge=2, le=10**6, description="the length of the annealing")
    chains: int = Field(4, ge=1, le=4096, description="annealing chains for each example")
    # A much shorter second half would add nothing, and so appear to have converged.
    fit_steps: int = Field(300, ge=50, le=10**6, description="steps in each half of a gap's fit")

    def check_used(self) -> None:
        """Refuses an option that would have no effect."""
        anneals = self.ais or self.gaps or self.bdmc
        unused = {"fit_steps": not self.gaps, "temperatures": not anneals, "chains": not anneals}
        for name, is_unused in unused.items():
            if is_unused and getattr(self, name) != EvaluateOptions.model_fields[name].default:
                others = "" if name == "fit_steps" else "`ais=True`, `bdmc=True` or "
                raise InputError(f"`{name}` has no effect without {others}`gaps=True`.")


class EncodeOptions(PosteriorOptions, frozen=True):
    """The keywords of `encode`."""

    samples: _Samples = 100
    split: SplitName | None = Field(
        None, description="only this split, of a file that has splits or of the run's own data"
    )
    shares: bool = Field(False, description="add each column's share of a row's scores")


class ImputeOptions(FileOptions, frozen=True):
    """The keywords of `impute`."""

    uncertainty: bool = Field(False, description="add a column NAME_uncertainty for each column")
    draws: int | None = Field(
        None, ge=1, le=1000, description="fill this many copies with random draws"
    )
    samples: int = Field(256, ge=1, le=2**14, description="importance samples for each row")
    seed: int = Field(0, ge=0, lt=2**32, description="seeds those samples and the draws")


class SampleOptions(Options, frozen=True):
    """The keywords of `sample`."""

    count: int = Field(64, ge=1, le=10**7, description="how many examples to draw")
    seed: int = Field(0, ge=0, lt=2**32, description="seeds the draws")
    noise: bool | None = Field(
        None, description="add the likelihood's noise to the decoder's mean (unless it is a .png)"
    )


class CompareOptions(Options, frozen=True):
    """The keywords of `compare`, beside the settings that all its runs share."""

    methods: tuple[str, ...] = Field(
        ("vae", "gpvae", "iaf:2"), min_length=1, description="as for the method of gpvae train"
    )
    latent_dims: tuple[int, ...] | None = Field(None, min_length=1, description="code lengths")
    seeds: tuple[int, ...] = Field((0, 1, 2), min_length=1, description="one run for each")
    vary: dict[str, Annotated[tuple[Any, ...], Field(min_length=1)]] = Field(default_factory=dict)
    samples: _Samples = 100
    limit: _Limit = None
    together: bool | None = Field(
        None, description="train a method's seeds at once (default: on an accelerator)"
    )
    task: int | None = Field(None, ge=0, description="train only this run, as one of an array job")
    collect: bool = Field(False, description="train nothing, and report on the finished runs")

    def check_varied(self, given: Collection[str]) -> None:
        """Refuses a key of `vary` that is no setting, or that is also among those `given`."""
        for name in self.vary:
            field = TrainOptions.model_fields.get(name)
            if name in AXES:
                raise InputError(f"Give the values of {name} as `{AXES[name]}`, not in `vary`.")
            if not (field and field.description):
                raise InputError(f"`vary` takes settings, and there is no setting {name!r}.")
            if name in given:
                raise InputError(f"`{name}` is both given and varied. Leave one of them out.")
