"""A pytest plugin that configures jaxtyping's import hook. See `addopts` in pyproject.toml."""

import functools
import importlib.util
import operator
import sys
import typing
from typing import Any

import jaxtyping
import pytest
from beartype import BeartypeConf, beartype
from jaxtyping import _import_hook

_beartype = beartype(conf=BeartypeConf(is_pep484_tower=True))

if sys.version_info >= (3, 15):
    # jaxtyping 0.3.11 uses the signatures that these two importlib functions had in Python 3.14.
    _source_to_code = _import_hook._JaxtypingLoader.source_to_code
    _import_hook._JaxtypingLoader.source_to_code = lambda self, data, path, *_, **__: (
        _source_to_code(self, data, path)
    )
    _import_hook.cache_from_source = lambda path, *_, **options: importlib.util.cache_from_source(
        path, **options
    )


def check_annotations(function):
    """The hook's type checker: beartype, restricted to shapes and dtypes. mypy checks the rest."""
    if function.__name__ == "__init__":  # JAX fills dataclasses with leaves of any type and shape.
        return function
    hints = {name: extract_shapes(hint) for name, hint in function.__annotations__.items()}
    function.__annotations__ = {name: hint for name, hint in hints.items() if hint is not Any}
    return _beartype(function) if function.__annotations__ else function


@functools.cache
def extract_shapes(hint):
    """The part of a hint that states shapes, for JAX and NumPy arrays alike, or `Any` if none."""
    if isinstance(hint, type) and issubclass(hint, jaxtyping.AbstractArray):
        return hint.dtype[Any, hint.dim_str]
    is_named_tuple = isinstance(hint, type) and hasattr(hint, "_fields")
    origin = tuple if is_named_tuple else typing.get_origin(hint)
    if origin not in (tuple, typing.Union, type(int | None)):
        return Any
    members = typing.get_type_hints(hint).values() if is_named_tuple else typing.get_args(hint)
    shapes = [extract_shapes(member) for member in members]
    if all(shape is Any for shape in shapes):
        return Any
    if origin is tuple:
        return tuple[*shapes]
    pairs = zip(members, shapes, strict=True)
    return functools.reduce(operator.or_, [old if new is Any else new for old, new in pairs])


@pytest.fixture
def unchecked_annotations(monkeypatch):
    """Disables the hook, whose errors would precede the library's own shape errors."""
    monkeypatch.setattr(jaxtyping.config, "jaxtyping_disable", True)
