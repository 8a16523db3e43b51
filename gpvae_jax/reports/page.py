"""One HTML page that holds its own pictures and style, and runs no script."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import jinja2

from gpvae_jax.reports.tables import Table


class Picture(NamedTuple):
    caption: str
    png: bytes


class Section(NamedTuple):
    title: str
    tables: Sequence[Table] = ()
    pictures: Sequence[Picture] = ()


def render(title: str, subtitle: str, sections: Sequence[Section]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gpvae_jax.reports", ""), autoescape=True, trim_blocks=True
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    template = environment.get_template("page.html")
    return template.render(title=title, subtitle=subtitle, sections=sections)
