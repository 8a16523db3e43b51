"""Methods by name: `gpvae`, `iaf:4`, `avb:sampler=noise,adversary_steps=2`, `my.module:factory`."""

import dataclasses
import inspect
import pkgutil
import re
from collections.abc import Callable
from typing import Any

import pydantic

from gpvae_jax.errors import InputError
from gpvae_jax.methods.core.method import Method
from gpvae_jax.methods.core.parts import Parts

Factory = Callable[..., Method]

BUILT_IN = {
    "vae": "vae:VAE",
    "gpvae": "gpvae:GPVAE",
    "gpvae-residual": "residual_gp:ResidualGP",
    "sa": "semi_amortized:SemiAmortized",
    "iaf": "autoregressive:InverseAutoregressive",
    "hf": "householder:Householder",
    "me": "mixture:MixtureEncoder",
    "rme": "recursive_mixture:RecursiveMixture",
    "avb": "avb:AVB",
    "avb-prior": "avb:AVBPrior",
    "aae": "avb:AAE",
}
_IMPORT_PATH = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_][\w.]*(?=:|$)")
_NOT_OPTIONS = {"parent", "name"}


@dataclasses.dataclass(frozen=True)
class MethodSpec:
    """A method with the values of all its options."""

    name: str
    factory: Factory
    options: dict[str, Any]

    @property
    def spec(self) -> str:
        """The name with every option, so that it outlives a change of defaults."""
        plain = (
            f"{option}={value}"
            for option, value in self.options.items()
            if isinstance(value, str | int | float)
        )
        return f"{self.name}:{','.join(plain)}".removesuffix(":")


def split_name(spec: str) -> tuple[str, str]:
    """Separates a method's name from its options, importing nothing."""
    name, _, options = spec.partition(":")
    if name in BUILT_IN:
        return name, options
    if path := _IMPORT_PATH.match(spec):
        return path[0], spec[path.end() + 1 :]
    raise InputError(
        f"There is no method {spec!r}. Choose from {', '.join(BUILT_IN)}, "
        "or name your own as package.module:factory."
    )


def parse_spec(spec: str, factory: Factory | None = None) -> MethodSpec:
    """Finds a method and checks its options. Given the factory, it imports nothing."""
    name, text = split_name(spec)
    factory = factory or import_factory(name)
    model = _make_options_model(factory)
    known = list(model.model_fields)
    given = {}
    for item in filter(None, text.split(",")):
        option, equals, value = item.rpartition("=")
        given[option.replace("-", "_") if equals or not known else known[0]] = value
    if unknown := given.keys() - known:
        hint = f"Its options are {', '.join(known)}." if known else "It takes none."
        raise InputError(f"Method {name} has no option {unknown.pop() or text!r}. {hint}")
    try:
        return MethodSpec(name, factory, model(**given).model_dump())
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"Option {first['loc'][0]} of method {name} cannot be {first['input']!r}: "
            f"{first['msg'].lower()}."
        ) from None


def build(spec: str, parts: Parts, factory: Factory | None = None) -> Method:
    """Constructs a method by name.

    Args:
        spec: its name and options, such as "iaf:4".
        parts: the networks, likelihood and prior.
        factory: its class, if that must not be imported by name.

    Returns:
        The method, without weights.
    """
    parsed = parse_spec(spec, factory)
    return parsed.factory(parts, **parsed.options)


def get_factory_name(factory: Factory) -> str:
    """The name under which a run records a method that was given as code."""
    path = f"{factory.__module__}:{getattr(factory, '__name__', type(factory).__name__)}"
    built_in = (name for name, each in BUILT_IN.items() if f"gpvae_jax.methods.{each}" == path)
    return next(built_in, re.sub(r"[^\w.:]", "_", path))


def import_factory(name: str) -> Factory:
    if name in BUILT_IN:
        return pkgutil.resolve_name(f"gpvae_jax.methods.{BUILT_IN[name]}")
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"Method {name} cannot be imported: {error}. Install its package or add its directory "
            f"to PYTHONPATH. The built-in methods are {', '.join(BUILT_IN)}."
        ) from None


def _make_options_model(factory: Factory) -> type[pydantic.BaseModel]:
    """The parameters of a factory after its first, which is the `Parts`."""
    fields: dict[str, Any] = {
        parameter.name: (
            type(parameter.default)
            if parameter.annotation is parameter.empty
            else parameter.annotation,
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for parameter in list(inspect.signature(factory).parameters.values())[1:]
        if parameter.name not in _NOT_OPTIONS
    }
    config = pydantic.ConfigDict(allow_inf_nan=False)
    return pydantic.create_model("Options", __config__=config, **fields)
