"""Every Python example in the docs runs. Those of one page run in order, and share their names."""

import doctest
import importlib
import pkgutil
import re
import runpy
import shlex
import sys
import types
from pathlib import Path

import jax
import pytest

from gpvae_jax import inference, losses
from gpvae_jax.cli import make_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("reader")
    monkeypatch.setitem(sys.modules, "reader", module)
    with jax.numpy_rank_promotion("allow"):
        for number, code in enumerate(find_code_blocks(page, "python")):
            exec(compile(code, f"{page.name}, example {number + 1}", "exec"), vars(module))


def test_commands_parse():
    lines = [
        line
        for page in PAGES
        for block in find_code_blocks(page, "sh")
        for line in block.splitlines()
    ]
    commands = [
        match[1] for line in lines if (match := re.search(r"\bgpvae ((?!--help)\w.*)", line))
    ]
    assert len(commands) > 10
    for command in commands:
        make_parser().parse_args(shlex.split(re.sub(r"\$\w+", "0", command), comments=True))


def test_links_have_targets():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name} links to {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, f"{page.name} links to {name}#{anchor}"


@pytest.mark.parametrize("package", [losses, inference])
def test_docstring_examples_run(package):
    names = [
        module.name for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    ]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 5
    assert not any(result.failed for result in results)


def test_the_api_reference_is_up_to_date():
    page = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["render_page"]()
    assert page == (ROOT / "docs" / "api.md").read_text("utf-8"), "Run python docs/make_api.py."
