"""Validated options, and their spelling in messages.

A message writes an option as Python code in backticks, such as `latent_dim=2`. The command line
rewrites that as a flag.
"""

import contextlib
import inspect
import io
import re
import textwrap
from collections.abc import Mapping
from typing import Annotated, Any, Self

import pydantic

from gpvae_jax.errors import InputError

_MAX_VALUE_LENGTH = 80


class _Default:
    def __repr__(self) -> str:
        return "DEFAULT"


# The default of a keyword that can be inherited from a file or a run, so that None can override.
DEFAULT: Any = _Default()


class Options(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A field with a description is also an option of the command line."""

    @classmethod
    def check(cls, **values: Any) -> Self:
        """Validates `values`, or raises an `InputError` that names the first invalid one."""
        try:
            return cls(**values)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            if first["type"] == "extra_forbidden":
                known = ", ".join(cls.model_fields)
                raise InputError(f"There is no setting {name!r}. Choose from {known}.") from None
            reason = first["msg"].replace("Input", "it").removeprefix("Value error, ")
            reason = re.sub("valid tuple|Tuple", "list", reason).replace(" after validation", "")
            value = textwrap.shorten(str(first["input"]), _MAX_VALUE_LENGTH)
            raise InputError(f"`{name}` cannot be {value}: {reason}.") from None

    @classmethod
    def select_arguments(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a function that are fields, and are not left at `DEFAULT`."""
        names = (name for name in cls.model_fields if arguments.get(name, DEFAULT) is not DEFAULT)
        return {name: arguments[name] for name in names}

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Validates those of a function's `arguments` that are fields."""
        return cls.check(**cls.select_arguments(arguments))


def format_option(name: str, value: Any) -> str:
    """An option with its value, for a message."""
    return f"`{name}={value!r}`"


def check_callback(name: str, callback: Any) -> None:
    """Refuses a `callback` that is not None and cannot be called with one argument."""
    try:
        with contextlib.suppress(ValueError):  # Some built-in functions have no signature.
            inspect.signature(print if callback is None else callback).bind(None)
    except TypeError:
        raise InputError(f"{name} must be a function of one argument, not {callback!r}.") from None


def _check_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise ValueError("it is not a text encoding, such as utf-8, cp1252 or utf-16") from None
    return name


Encoding = Annotated[str, pydantic.AfterValidator(_check_encoding)]
