import chex
import pytest

import gpvae_jax
from gpvae_jax.devices import micro_batches
from gpvae_jax.workflows.train import plan
from tests.synthetic_data import blobs


def test_a_run_in_slices_is_the_same_run(tmp_path, monkeypatch):
    options = {"latent_dim": 2, "epochs": 1, "batch_size": 16, "network": "conv", "quiet": True}
    whole = gpvae_jax.train(blobs(60, 8, 8), tmp_path / "whole", **options)
    monkeypatch.setattr(micro_batches, "_PIXELS_PER_CORE", 3 * 8 * 8)
    monkeypatch.setattr(micro_batches.os, "cpu_count", lambda: 2)
    assert plan.get_slice_size(whole.settings, (8, 8, 1)) == 6
    sliced = gpvae_jax.train(blobs(60, 8, 8), tmp_path / "sliced", **options)
    for split in ("train", "valid"):
        actual, expected = (run.progress.history[0][split]["elbo"] for run in (sliced, whole))
        chex.assert_trees_all_close(actual["mean"], expected["mean"], rtol=1e-4)


@pytest.mark.parametrize("change", [{"own": ("trunk",)}, {"method": "mine:Method"}])
def test_the_users_own_code_sees_whole_batches(image_run, change):
    assert plan.get_slice_size(image_run.settings, (64, 64, 3))
    assert plan.get_slice_size(image_run.settings.model_copy(update=change), (64, 64, 3)) is None
