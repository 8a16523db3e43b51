"""Runs saved by release e5f4661, which `tests/fixtures/make_format_1.py` wrote."""

import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import gpvae_jax
from gpvae_jax.distributions import Gaussian
from gpvae_jax.errors import InputError, StorageError
from tests.synthetic_data import write_table


@pytest.fixture
def root(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/format_1.zip", tmp_path)
    for path in tmp_path.rglob("settings.json"):
        path.write_text(path.read_text().replace("ROOT", tmp_path.as_posix()))
    return tmp_path


def read_expected(root, name):
    return json.loads((root / "expected.json").read_text())[name]


def read_splits(run, data):
    return gpvae_jax.encode(run, data, samples=1, quiet=True)["split"]


@pytest.mark.parametrize("name", ["table", "binary", "conv", "directory", "own-prior"])
def test_a_finished_run_has_the_same_test_split_and_scores(root, name):
    parts = {"prior": Gaussian(jnp.zeros(2), jnp.full(2, 4.0))} if name == "own-prior" else {}
    run, expected = gpvae_jax.load(root / name, **parts), read_expected(root, name)
    x = np.asarray(run.examples("test"))
    if name != "binary":  # Its binarization is noise.
        sums = x.reshape(len(x), -1).sum(axis=1)
        np.testing.assert_allclose(sums, expected["test_sums"], rtol=1e-4, atol=1e-4)
    probe = jnp.ones_like(x[0])
    log_joint = run.model.log_joint(probe, run.model.posterior(probe, None).mean)
    assert log_joint == pytest.approx(expected["log_joint"], rel=1e-5)
    figures = gpvae_jax.evaluate(run, samples=2000, quiet=True)
    assert figures["examples"] == expected["scores"]["examples"]
    for bound in ("elbo", "iwae"):
        # More draws shrink the noise of the bounds, but not that of binarizing the images.
        saved = expected["scores"][bound]
        tolerance = saved["stderr"] * (4 if name == "binary" else 1)
        assert figures[bound]["mean"] == pytest.approx(saved["mean"], abs=tolerance)
    assert list(run.progress.history) == expected["history"]


@pytest.mark.parametrize("name", ["stopped", "continued"])
def test_a_stopped_run_resumes_to_where_that_release_ended(root, name):
    options = {"network": "linear", "latent_dim": 2, "batch_size": 32, "average": 0.9}
    options = options | {"method": "vae"} if name == "stopped" else {"init_from": root / "table"}
    assert not gpvae_jax.load(root / name).finished
    run = gpvae_jax.train(root / "table.csv", root / name, epochs=6, quiet=True, **options)
    expected = read_expected(root, name)["history"]
    for actual, saved in zip(run.progress.history, expected, strict=True):
        assert actual["step"] == saved["step"]
        assert actual["train"]["elbo"]["mean"] == pytest.approx(
            saved["train"]["elbo"]["mean"], rel=1e-4
        )
    assert gpvae_jax.load(root / name).finished


def test_a_child_run_keeps_the_splits_or_is_refused(root):
    data, options = root / "table.csv", {"init_from": root / "table", "epochs": 1, "quiet": True}
    original = read_splits(root / "table", data)
    header, *rows = data.read_text().splitlines(keepends=True)
    (root / "shorter.csv").write_text("".join([header, *rows[1:]]))
    child = gpvae_jax.train(root / "shorter.csv", root / "shorter", **options)
    np.testing.assert_array_equal(read_splits(child, root / "shorter.csv"), original[1:])

    data.write_text("".join([header, *rows, "new,0.1,2,200,5000\n"]))
    child = gpvae_jax.train(data, root / "appended", **options)
    np.testing.assert_array_equal(read_splits(child, data)[:-1], original)

    write_table(data, rows=200)
    with pytest.raises(InputError, match="could join the test split"):
        gpvae_jax.train(data, root / "unknown", **options)


@pytest.mark.usefixtures("without_comparison_reports")
def test_a_comparison_gains_seeds_on_its_own_splits(root):
    options = {"methods": ["sa:1"], "seeds": [1], "network": "linear", "epochs": 2, "quiet": True}
    comparison = gpvae_jax.compare(root / "table.csv", root / "comparison", **options)
    assert comparison.columns()["seeds"].tolist() == [2]
    old, new = (gpvae_jax.load(path) for path in sorted(root.glob("comparison/runs/*")))
    np.testing.assert_array_equal(new.examples("test"), old.examples("test"))


def test_an_edited_held_out_fraction_is_refused(root):
    path = root / "table/settings.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"held_out": 0.2}))
    with pytest.raises(StorageError, match="was edited"):
        gpvae_jax.evaluate(root / "table")
