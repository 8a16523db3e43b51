"""The spelling of flags. The library's messages name keywords, and the command rewrites them."""

import ast
import contextlib
import re

_OPTION = re.compile(r"`([a-z][a-z0-9_]*)(?:=([^`]+))?`")


def format_flag(name: str) -> str:
    """The flag of a keyword."""
    return "--" + name.replace("_", "-")


def rewrite_as_flags(message: str) -> str:
    """Rewrites `latent_dim=2` in a message as --latent-dim 2, and `header=False` as --no-header."""
    return _OPTION.sub(_format_match, message)


def _format_match(match: re.Match[str]) -> str:
    name, literal = match.groups()
    if literal is None:
        return format_flag(name)
    with contextlib.suppress(ValueError, SyntaxError):  # Other text in backticks stays as it is.
        value = ast.literal_eval(literal)
        if isinstance(value, bool):
            return format_flag(name if value else f"no_{name}")
        text = " ".join(map(str, value)) if isinstance(value, tuple) else value
        return f"{format_flag(name)} {'unset' if text is None or text == '' else text}"
    return match[0]
