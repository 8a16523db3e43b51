import ast
import collections
import subprocess
import sys
from pathlib import Path

import gpvae_jax

ROOT = Path(gpvae_jax.__file__).parent
# Each may import those before it. Other modules have the rank of their nearest listed package.
LAYERS = [
    *("errors", "paths", "options", "keys", "distributions", "losses", "statistics", "inference"),
    *(
        "devices",
        "networks",
        "training",
        "methods.core",
        "methods",
        "data",
        "predictor",
        "runs",
        "reports",
    ),
    *(
        "workflows",
        "workflows.train",
        "workflows.predict",
        "workflows.compare",
        "sklearn",
        "",
        "cli",
    ),
]


def list_loaded_modules(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def get_rank(module):
    """The package itself, which exports the workflows, is the layer with an empty name."""
    name = module.removeprefix("gpvae_jax").lstrip(".")
    matches = (layer for layer in LAYERS if not layer or f"{name}.".startswith(f"{layer}."))
    return LAYERS.index(max(matches, key=len))


def list_imports(code):
    """Each `gpvae_jax` name that the code imports, in any form."""
    names = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Relative imports would escape this check."
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return [name for name in names if name.startswith("gpvae_jax")]


def test_every_form_of_import_is_seen():
    code = "from gpvae_jax import cli, data\nimport gpvae_jax.workflows.train.api, gpvae_jax, jax"
    layers = [LAYERS[get_rank(name)] for name in list_imports(code)]
    assert layers == ["cli", "data", "workflows.train", ""]


def test_imports_point_one_way():
    for path in set(ROOT.rglob("*.py")) - {ROOT / "__main__.py"}:
        rank = get_rank(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for name in list_imports(path.read_text(encoding="utf-8")):
            assert get_rank(name) <= rank, f"{path} imports {name}"


def test_no_directory_has_more_than_14_files():
    files = (path for path in ROOT.rglob("*.*") if "__pycache__" not in path.parts)
    counts = collections.Counter(path.parent for path in files)
    assert max(counts.values()) <= 14, counts.most_common(1)


def test_the_parser_loads_no_jax():
    assert "jax" not in list_loaded_modules("from gpvae_jax.cli import make_parser; make_parser()")


def test_importing_the_workflows_starts_no_backend():
    """Once one has started, JAX refuses to change the devices or to join other hosts."""
    code = """
import gpvae_jax, jax
[getattr(gpvae_jax, name) for name in gpvae_jax.__all__]
jax.config.update("jax_num_cpu_devices", 3)
"""
    assert not {"blackjax", "tensorflow", "torch"} & set(list_loaded_modules(code))


def test_the_losses_load_no_flax_and_change_no_configuration():
    code = """
import jax
before = dict(jax.config.values)
import gpvae_jax.losses
assert all(jax.config.values[name] == value for name, value in before.items())
"""
    assert not {"flax", "orbax", "matplotlib"} & set(list_loaded_modules(code))
