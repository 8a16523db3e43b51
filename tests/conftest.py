import gc
import os

import hypothesis
import jax
import pytest

import gpvae_jax
from gpvae_jax.devices import compilation
from tests import synthetic_data

# The tests are small, and spend most of their time compiling. This flag halves that.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_default_matmul_precision", "highest")
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"  # Child processes must round alike.
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15)
hypothesis.settings.load_profile("seeded")
gc.set_threshold(100_000)  # Tracing makes objects faster than they can be searched.
SLOW_FILES = {
    *("test_contract", "test_processes", "test_training", "test_experiments"),
    *("test_docs", "test_comparison", "test_selection", "test_using_runs", "test_interface"),
}


def pytest_collection_modifyitems(items):
    """The slow files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.stem not in SLOW_FILES)


@pytest.fixture(scope="session", autouse=True)
def _compilation_cache(tmp_path_factory):
    """One cache for all the workers and their child processes, and none in the user's home."""
    base = tmp_path_factory.getbasetemp()
    directory = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = directory
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", directory)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="module", autouse=True)
def _free_compiled_programs():
    """Each holds memory maps, and a process that runs out of them crashes."""
    yield
    jax.clear_caches()


@pytest.fixture
def optimized(monkeypatch):
    """For a test that trains for longer than it compiles."""
    monkeypatch.setitem(compilation._CPU_OPTIONS, "xla_backend_optimization_level", 2)


@pytest.fixture
def without_comparison_reports(monkeypatch):
    """For a test of `compare` that reads none of its files, whose pictures are slow to draw."""
    monkeypatch.setattr("gpvae_jax.workflows.compare.api.write_reports", lambda *_: None)


@pytest.fixture(scope="session")
def table_run(tmp_path_factory):
    """A GP-encoder VAE on a table in a file. Tests must not change its directory."""
    directory = tmp_path_factory.mktemp("table")
    synthetic_data.write_table(directory / "table.csv")
    return gpvae_jax.train(
        directory / "table.csv",
        directory / "run",
        likelihood="gaussian",
        latent_dim=2,
        epochs=20,
        quiet=True,
    )


@pytest.fixture(scope="session")
def image_run(tmp_path_factory):
    """A convolutional VAE on 8-bit images of an odd size. Tests must not change its directory."""
    directory = tmp_path_factory.mktemp("images")
    synthetic_data.write_images(directory / "images.npz")
    options = {"method": "vae", "latent_dim": 3, "epochs": 12, "batch_size": 16, "quiet": True}
    return gpvae_jax.train(directory / "images.npz", directory / "run", **options)
