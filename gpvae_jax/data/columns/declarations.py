"""The column types that a user can declare, written as NAME=TYPE or NAME=TYPE+VALUE+VALUE."""

import re
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

ColumnType = Literal[
    "real", "positive", "integer", "count", "binary", "category", "ordinal", "constant"
]
BODY_TYPES = ("real", "positive", "integer", "count")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?")


class Declaration(NamedTuple):
    """A column's type, and the values that have a point mass. By default those are inferred."""

    type: ColumnType
    point_masses: tuple[float, ...] = ()


def normalize_declarations(declarations: Any) -> tuple[str, ...]:
    """A mapping of names to types, or texts of the form NAME=TYPE, as sorted and checked texts."""
    if isinstance(declarations, Mapping):
        declarations = [f"{name}={each}" for name, each in declarations.items()]
    if isinstance(declarations, str) or not isinstance(declarations, Iterable):
        raise ValueError("it should map names to types, as in {'zip': 'category'}")
    texts = sorted(map(str, declarations))
    if len(parse_declarations(texts)) < len(texts):
        raise ValueError("it names a column twice")
    return tuple(texts)


def parse_declarations(texts: Iterable[str]) -> dict[str, Declaration]:
    """The declaration of each column that `texts` name."""
    declarations = {}
    for text in texts:
        name, _, specification = text.rpartition("=")
        column_type: Any
        column_type, *values = specification.split("+")
        if not name or column_type not in typing.get_args(ColumnType):
            choices = ", ".join(typing.get_args(ColumnType))
            raise ValueError(f"each should be NAME=TYPE, where TYPE is one of {choices}")
        if not all(map(_NUMBER.fullmatch, values)) or (values and column_type not in BODY_TYPES):
            raise ValueError(
                "point masses should be numbers after a type of amounts, as in count+0"
            )
        declarations[name] = Declaration(column_type, tuple(map(float, values)))
    return declarations
