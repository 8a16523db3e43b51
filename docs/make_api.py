"""Writes api.md from the docstrings. Run `python docs/make_api.py` after changing one."""

import dataclasses
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

_PACKAGES = ["losses", "inference", "distributions", "methods", "networks", "training"]
_MODULES = ["sklearn", "keys", "errors"]
_HEADER = "# API reference\n\nMade from the docstrings by `python docs/make_api.py`."
_FLAX_FIELDS = {"parent", "name"}


def render_page() -> str:
    parts = [_HEADER]
    for path in ["gpvae_jax", *(f"gpvae_jax.{name}" for name in _PACKAGES + _MODULES)]:
        module = importlib.import_module(path)
        parts += [f"## `{path}`", _convert_docstring(module.__doc__)]
        for name in getattr(module, "__all__", None) or _list_members(module):
            if name not in _PACKAGES + _MODULES:
                parts += _render_entries(name, getattr(module, name))
    return "\n\n".join(filter(None, parts)) + "\n"


def _render_entries(name: str, member: Any, level: str = "###") -> Iterator[str]:
    if not inspect.ismodule(member):
        yield f"{level} `{name}{_format_signature(member)}`"
        yield _convert_docstring(member.__doc__)
    if inspect.isclass(member) or inspect.ismodule(member):
        inner = level if inspect.ismodule(member) else "####"
        for part in _list_members(member):
            yield from _render_entries(f"{name}.{part}", getattr(member, part), inner)


def _list_members(owner: Any) -> Iterator[str]:
    """The public, documented names that a module or class defines itself."""
    module_name = owner.__name__ if inspect.ismodule(owner) else owner.__module__
    for name in vars(owner):
        member = None if name.startswith("_") else getattr(owner, name, None)
        code = getattr(member, "fget", member)
        is_code = inspect.isroutine(code) or inspect.isclass(code)
        if is_code and code.__module__ == module_name and code.__doc__:
            yield name


def _format_signature(member: Any) -> str:
    """Without the annotations, whose shapes would obscure the names."""
    is_class = inspect.isclass(member)
    if isinstance(member, property) or (
        is_class and {BaseException, Protocol, dict} & {*member.__mro__}
    ):
        return ""
    is_module = hasattr(member, "setup") and dataclasses.is_dataclass(member)
    hidden = {"self", *(_FLAX_FIELDS if is_module else ())}
    shown = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(member).parameters.values()
        if each.name not in hidden
    ]
    return re.sub(r"<[^=]*? at 0x\w+>", "…", str(inspect.Signature(shown)))


def _convert_docstring(docstring: str | None) -> str:
    return "\n\n".join(map(_convert_paragraph, inspect.cleandoc(docstring or "").split("\n\n")))


def _convert_paragraph(text: str) -> str:
    title, _, body = text.partition("\n")
    if text.startswith(">>>"):
        return f"```pycon\n{text}\n```"
    if title in ("Args:", "Attributes:", "Raises:"):
        items = re.sub(r"^    (\S+): ", r"- `\1`: ", body, flags=re.M).replace("        ", "  ")
        return f"Raises:\n\n{items}" if title == "Raises:" else items
    return (
        f"{title} {inspect.cleandoc(body).lstrip()}" if title in ("Returns:", "Yields:") else text
    )


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(render_page(), "utf-8")
