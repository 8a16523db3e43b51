import json
import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats
from sklearn.decomposition import FactorAnalysis

import gpvae_jax
from gpvae_jax.errors import DivergedError, InputError
from gpvae_jax.runs import checkpoints
from gpvae_jax.runs.directory import RunDirectory
from tests.synthetic_data import blobs, factor_table


def train(data, out, **settings):
    return gpvae_jax.train(data, out, quiet=True, **settings)


@pytest.mark.parametrize(
    ("method", "options", "tolerance"),
    [("gpvae", {}, 0.1), ("avb:width=16,bases=2", {"refine": 4}, 0.15)],
)
def test_the_linear_model_matches_factor_analysis(tmp_path, method, options, tolerance):
    table = factor_table(8300)
    x, held_out = table[:8000], table[8000:]
    mean, std = x.mean(axis=0), x.std(axis=0)
    reference = FactorAnalysis(3, tol=1e-6).fit((x - mean) / std)
    expected = reference.score((held_out - mean) / std) - np.log(std).sum()
    data = {"x_train": x, "x_test": held_out}
    run = train(data, tmp_path, method=method, network="linear", latent_dim=3, epochs=40)
    actual = gpvae_jax.evaluate(run, quiet=True, **options)
    assert actual["iwae"]["mean"] == pytest.approx(expected, abs=tolerance)


def test_convolutions_learn_images_of_an_odd_size(image_run):
    train_images, test_images = blobs(200) / 255, blobs(30, seed=1) / 255
    mean = train_images.mean(axis=0)
    baseline = stats.norm.logpdf(test_images, mean, (train_images - mean).std()).sum(axis=(1, 2))
    assert gpvae_jax.evaluate(image_run, quiet=True)["iwae"]["mean"] > baseline.mean() + 100


def test_a_handful_of_rows_with_a_constant_column_and_heavy_tails(tmp_path):
    random = np.random.default_rng(0)
    data = np.c_[np.full(7, 3.3), random.standard_cauchy((7, 2)) ** 3]
    run = train(data, tmp_path, method="vae", epochs=30)
    other = np.c_[np.full(500, 3.3), random.standard_cauchy((500, 2)) ** 3]
    codes = gpvae_jax.encode(run, other, samples=4, quiet=True)
    assert np.isfinite([codes["log_px_lower_bound"], codes["anomaly_score"]]).all()


@pytest.mark.parametrize("likelihood", ["poisson", "negative-binomial"])
def test_counts_come_near_their_true_likelihood(tmp_path, likelihood):
    means = np.array([0.3, 5, 800])
    truth = stats.poisson(means) if likelihood == "poisson" else stats.nbinom(4, 4 / (4 + means))
    x = truth.rvs((2500, 3), random_state=0)
    run = train(
        {"x_train": x[:2000], "x_test": x[2000:]},
        tmp_path,
        method="vae",
        likelihood=likelihood,
        network="linear",
        epochs=40,
    )
    expected = truth.logpmf(x[2000:]).sum(axis=1).mean()
    assert gpvae_jax.evaluate(run, quiet=True)["iwae"]["mean"] == pytest.approx(expected, abs=0.1)


def test_logistic_scores_are_also_in_bits_per_dimension(tmp_path):
    run = train(
        blobs(200, 6, 6), tmp_path, method="vae", likelihood="logistic", network="linear", epochs=60
    )
    figures = gpvae_jax.evaluate(run, quiet=True)
    assert figures["bits_per_dim"]["mean"] == pytest.approx(
        -figures["iwae"]["mean"] / 36 / np.log(2)
    )
    assert figures["bits_per_dim"]["mean"] < 6
    assert figures["bits_per_dim"]["kind"] == "upper bound"


def test_the_best_validation_epoch_is_kept_and_the_test_split_plays_no_part(tmp_path):
    x = factor_table(60)
    runs = [
        train(
            {"x_train": x[:12], "x_valid": x[12:], "x_test": test},
            tmp_path / name,
            method="vae",
            likelihood="gaussian",
            epochs=150,
        )
        for name, test in [("a", x[:5]), ("b", x[:5] * 3)]
    ]
    chex.assert_trees_all_equal(*(run.model.variables for run in runs))
    lines = [json.loads(line) for line in (tmp_path / "a/metrics.jsonl").read_text().splitlines()]
    scores = [line["valid"]["objective"]["mean"] for line in lines]
    assert runs[0].progress.best_epoch == np.argmax(scores) + 1 < 150
    again = gpvae_jax.evaluate(runs[0], split="valid", samples=8, quiet=True)
    assert again["iwae"]["mean"] == pytest.approx(runs[0].progress.best_score, abs=1e-4)


def test_other_settings_or_data_are_refused_and_change_nothing(table_run):
    before = {path: path.read_bytes() for path in table_run.path.rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=r"`latent_dim=2` \(not 3\), `seed=0` \(not 1\)"):
        train(None, table_run.path, config=table_run.path / "settings.json", latent_dim=3, seed=1)
    with pytest.raises(InputError, match="other data"):
        train(factor_table(300, 4), table_run.path, latent_dim=2, epochs=20)
    assert before == {path: path.read_bytes() for path in before}


def test_a_directory_with_other_files_and_a_locked_run_are_not_changed(table_run, tmp_path):
    config = table_run.path / "settings.json"
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match="is not a run"):
        train(None, tmp_path, config=config)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
    with RunDirectory(tmp_path / "run").lock(), pytest.raises(InputError, match="Another process"):
        train(None, tmp_path / "run", config=config)


def test_a_settings_file_repeats_a_run_and_a_moved_run_loads(table_run, tmp_path):
    train(None, tmp_path / "first", config=table_run.path / "settings.json", stream=True)
    moved = gpvae_jax.load(shutil.move(tmp_path / "first", tmp_path / "second"))
    chex.assert_trees_all_equal(moved.model.variables, table_run.model.variables)
    assert gpvae_jax.evaluate(moved, quiet=True) == gpvae_jax.evaluate(table_run, quiet=True)


def test_runs_start_from_anothers_weights_or_keep_its_decoder_frozen(table_run, tmp_path):
    parent = table_run.model.variables["params"]
    still = train(
        None, tmp_path / "a", init_from=table_run.path, epochs=1, optimizer=optax.sgd(0.0)
    )
    chex.assert_trees_all_equal(still.model.variables["params"], parent)
    other = train(None, tmp_path / "b", decoder_from=table_run.path, method="rme:2", epochs=20)
    chex.assert_trees_all_equal(other.model.variables["params"]["decoder"], parent["decoder"])
    assert other.progress.best_score > other.progress.history[0]["valid"]["iwae"]["mean"]
    for change, cause in [
        ({"latent_dim": 3}, "`latent_dim=2`"),
        ({"held_out": 0.3}, "`held_out=0.1`"),
        ({"encoder_width": 2}, "do not fit"),
    ]:
        with pytest.raises(InputError, match=cause):
            train(None, tmp_path / "c", init_from=table_run.path, **change)
    assert not (tmp_path / "c").exists()


def test_divergence_keeps_the_last_good_checkpoint(tmp_path):
    explodes = optax.sgd(lambda step: jnp.where(step < 4, 1e-3, jnp.inf))
    with pytest.raises(DivergedError, match="last good checkpoint, at step 4"):
        train(
            factor_table(200),
            tmp_path,
            method="vae",
            network="linear",
            epochs=5,
            optimizer=explodes,
        )
    assert checkpoints.list_steps(tmp_path)[-1] == 4
    assert np.isfinite(gpvae_jax.evaluate(tmp_path, factor_table(5), quiet=True)["iwae"]["mean"])


def test_bfloat16_changes_the_arithmetic_but_hardly_the_score(image_run, tmp_path):
    config = image_run.path / "settings.json"
    rounded = gpvae_jax.train(out=tmp_path, config=config, bfloat16=True, quiet=True)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(rounded.model)} == {"float32"}
    actual, expected = (run.progress.history[0]["train"]["elbo"] for run in (rounded, image_run))
    assert actual["mean"] != expected["mean"]
    assert actual["mean"] == pytest.approx(expected["mean"], abs=0.5 * expected["stderr"])
