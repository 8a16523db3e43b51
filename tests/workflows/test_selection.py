"""Which epoch a run keeps, and what a run inherits."""

import chex
import numpy as np
import pytest

import gpvae_jax
from gpvae_jax import losses
from gpvae_jax.errors import InputError
from gpvae_jax.runs import checkpoints
from gpvae_jax.workflows.train.selection import clip_low_outliers
from tests.synthetic_data import compute_log_evidence, factor_table

DATA = factor_table(1500, 6, 2)
OPTIONS = {"method": "vae", "latent_dim": 2, "network": "linear", "batch_size": 32, "quiet": True}


def get_curve(run, name):
    return np.array([record["valid"][name]["mean"] for record in run.progress.history])


@pytest.mark.parametrize("options", [{"kl_weight": 0}, {"kl_weight": 3}, {"free_bits": 9}])
def test_epochs_are_ranked_by_the_users_objective(tmp_path, options):
    data = {"x_train": DATA[:500], "x_valid": DATA[500:], "x_test": DATA[:5]}
    run = gpvae_jax.train(data, tmp_path, epochs=12, **OPTIONS | options)
    objective = get_curve(run, "objective")
    assert run.progress.best_epoch == objective.argmax() + 1 > 6
    x = run.examples("valid")
    posterior = run.model.posterior(x, None)
    z = np.random.default_rng(0).normal(posterior.mean, posterior.std).astype(np.float32)
    log_likelihood = run.model.log_joint(x, z) - losses.gaussian_log_prob(z, 0 * z, 1.0).sum(-1)
    kl = losses.gaussian_kl(posterior.mean, posterior.variance).mean(axis=0)
    penalty = options.get("kl_weight", 1) * np.maximum(kl, options.get("free_bits", 0)).sum()
    assert objective.max() == pytest.approx(float(log_likelihood.mean() - penalty), abs=0.3)


@pytest.mark.parametrize(("kl_warmup", "best_epoch"), [(2, 3), (2.5, 3), (9, 3)])
def test_no_epoch_within_the_warm_up_is_kept(tmp_path, kl_warmup, best_epoch):
    run = gpvae_jax.train(DATA, tmp_path, epochs=3, kl_weight=30, kl_warmup=kl_warmup, **OPTIONS)
    assert run.progress.best_epoch == best_epoch


def test_one_corrupt_validation_cell_does_not_pick_the_first_epoch(tmp_path):
    valid = DATA[:100].copy()
    valid[7, 2] = -9999
    data = {"x_train": DATA[100:], "x_valid": valid, "x_test": DATA[:5]}
    run = gpvae_jax.train(data, tmp_path, epochs=12, **OPTIONS)
    assert get_curve(run, "iwae").argmax() == 0
    assert run.progress.best_epoch > 6


def test_a_narrowing_sampler_does_not_pick_the_first_epoch(tmp_path):
    options = {"method": "aae", "latent_dim": 2, "epochs": 12, "batch_size": 16, "quiet": True}
    run = gpvae_jax.train(factor_table(1000, 8, 2), tmp_path, likelihood="gaussian", **options)
    last, x = gpvae_jax.load(tmp_path, checkpoint="last"), run.examples("valid")
    kept, final = (compute_log_evidence(each.model, x).mean() for each in (run, last))
    assert kept > final - 0.3
    assert (get_curve(run, "objective") > get_curve(run, "iwae")).all()


def test_only_extreme_scores_are_clipped():
    values = np.array([np.nan, -1e9, *range(-8, 11)])  # Its quartiles are −5 and 5.
    np.testing.assert_array_equal(clip_low_outliers(values), [-105, -105, *values[2:]])


@pytest.mark.parametrize("average", [0, 0.9])
def test_the_last_epoch_can_be_loaded(tmp_path, average):
    data = {"x_train": DATA[:6], "x_valid": DATA[6:], "x_test": DATA[:5]}
    run = gpvae_jax.train(data, tmp_path, epochs=100, average=average, **OPTIONS)
    assert run.progress.best_epoch < 100
    last = gpvae_jax.load(tmp_path, checkpoint="last")
    actual = gpvae_jax.evaluate(last, data, split="valid", samples=8, quiet=True)["iwae"]["mean"]
    assert actual == pytest.approx(get_curve(run, "iwae")[-1], rel=1e-4)


def test_on_epoch_cannot_change_the_history(tmp_path):
    def pop_keys(record):
        record["train"].clear()
        record["valid"].clear()

    gpvae_jax.train(DATA, tmp_path, epochs=2, on_epoch=pop_keys, **OPTIONS)
    for record in checkpoints.restore(tmp_path).progress["history"]:
        chex.assert_tree_all_finite(
            [record["train"]["kl"]["mean"], record["valid"]["elbo"]["mean"]]
        )


def test_a_child_run_inherits_the_objective_and_splits_and_prints_its_changes(tmp_path, capsys):
    settings = {"kl_weight": 10, "free_bits": 0.1, "learning_rate": 0.02, "split_by": "row"}
    parent = gpvae_jax.train(DATA, tmp_path / "a", epochs=2, kl_warmup=1, **OPTIONS | settings)
    child = gpvae_jax.train(DATA[1:], tmp_path / "b", init_from=parent.path, epochs=1)
    assert child.settings.model_dump(include={*settings, "kl_warmup"}) == settings | {
        "kl_warmup": 0
    }
    changes = [line for line in capsys.readouterr().err.splitlines() if "Changed" in line]
    assert changes == [
        "Changed from that run: `epochs=1` (not 2).",
        "Changed from that run: `kl_warmup=0.0` (not 1.0).",
    ]
    old, new = (gpvae_jax.encode(run, DATA[1:], samples=1)["split"] for run in (parent, child))
    np.testing.assert_array_equal(new, old)


def test_a_child_run_on_rounded_data_keeps_the_splits_and_protects_its_parents_data(tmp_path):
    np.save(data := tmp_path / "x.npy", DATA)
    parent = gpvae_jax.train(data, tmp_path / "a", epochs=1, **OPTIONS)
    child = gpvae_jax.train(DATA.round(3), tmp_path / "b", init_from=parent.path, quiet=True)
    np.testing.assert_allclose(child.examples("test"), parent.examples("test"), atol=0.1)
    with pytest.raises(InputError, match="overwrite the data"):
        gpvae_jax.sample(child, data)


@pytest.mark.parametrize("is_noise", [True, False])
def test_a_collapsed_posterior_gets_a_remark(tmp_path, capsys, is_noise):
    data = np.random.default_rng(0).normal(size=DATA.shape) if is_noise else DATA
    gpvae_jax.train(
        data,
        tmp_path,
        epochs=10,
        **OPTIONS | {"network": "mlp", "likelihood": "gaussian", "quiet": False},
    )
    assert ("collapsed" in capsys.readouterr().err) == is_noise
