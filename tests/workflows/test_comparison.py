import csv

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gpvae_jax
from gpvae_jax.errors import InputError
from gpvae_jax.methods import VAE
from tests.synthetic_data import factor_table, write_table


class Diverges(VAE):
    def loss(self, batch, objective):
        outcome = super().loss(batch, objective)
        return outcome._replace(loss=outcome.loss * jnp.nan)


def test_array_tasks_are_collected_and_a_divergence_is_skipped(tmp_path):
    def compare(**options):
        shared = {"methods": [f"{__name__}:Diverges", "gpvae"], "seeds": [0], "epochs": 3}
        shared["likelihood"] = "gaussian"
        return gpvae_jax.compare(factor_table(100), tmp_path, quiet=True, **shared | options)

    (trained,) = compare(task=1).results
    assert not (tmp_path / "report.html").exists()
    collected = compare(collect=True)
    assert [result.problem is None for result in collected.results] == [False, True, False]
    assert collected.results[1].bounds.tolist() == trained.bounds.tolist()

    whole = compare()
    assert whole.results[1].training_seconds == trained.training_seconds
    assert "stopped being finite" in whole.results[0].problem
    with (tmp_path / "table.csv").open(encoding="utf-8-sig") as file:
        gp, matched = csv.DictReader(file)
    assert (gp["method"], matched["method"]) == ("gpvae", "vae-matched")
    assert int(matched["encoder_parameters"]) == pytest.approx(
        int(gp["encoder_parameters"]), rel=0.01
    )
    assert gp["decoder_parameters"] == matched["decoder_parameters"]
    for name in ("report.html", "table.md", "table.tex"):
        assert "stopped being finite" in (tmp_path / name).read_text("utf-8")
    with pytest.raises(InputError, match=r"`epochs=3` \(not 4\)"):
        compare(epochs=4)


class DivergesSometimes(VAE):
    def loss(self, batch, objective):
        outcome = super().loss(batch, objective)
        is_unlucky = (batch.step == 5) & (jax.random.uniform(batch.shared_key) < 0.5)
        return outcome._replace(loss=outcome.loss * jnp.where(is_unlucky, jnp.nan, 1))


@pytest.mark.usefixtures("without_comparison_reports")
def test_seeds_trained_together_end_as_they_do_alone(tmp_path):
    def compare(directory, **options):
        shared = {"methods": [f"{__name__}:DivergesSometimes"], "epochs": 3, "batch_size": 32}
        shared["network"] = "linear"
        actual = gpvae_jax.compare(
            factor_table(100),
            tmp_path / directory,
            seeds=(0, 1, 2, 3),
            quiet=True,
            **shared,
            **options,
        )
        return actual.results

    alone = compare("alone", together=False)
    assert {result.problem is None for result in alone} == {True, False}
    compare("together", task=next(result.seed for result in alone if not result.problem))
    for one, other in zip(alone, compare("together", together=True), strict=True):
        assert one.problem == other.problem
        if not one.problem:
            np.testing.assert_allclose(other.bounds, one.bounds, atol=1e-3)


@pytest.mark.usefixtures("without_comparison_reports")
def test_a_later_comparison_reports_the_earlier_runs_too(tmp_path):
    def compare(**options):
        shared = {"network": "linear", "epochs": 2, "quiet": True}
        return gpvae_jax.compare(factor_table(100), tmp_path, **shared | options)

    first = compare(methods=["hf:1"], seeds=[0])
    second = compare(methods=["vae", "hf:1"], seeds=[1])
    assert [(each.method, each.seed) for each in second.results] == [
        ("vae", 1),
        ("hf:1", 1),
        ("hf:1", 0),
    ]
    np.testing.assert_array_equal(second.results[2].bounds, first.results[0].bounds)
    assert compare(methods=["vae"], seeds=[1]).columns()["method"].tolist() == ["vae", "hf:1"]
    with pytest.raises(InputError, match=r"`epochs=2` \(not 3\)"):
        compare(methods=["vae"], seeds=[2], epochs=3)
    write_table(tmp_path / "table.csv")
    with pytest.raises(InputError, match="overwrite the data"):
        gpvae_jax.compare(tmp_path / "table.csv", tmp_path)


def test_a_directory_with_other_files_is_not_changed(tmp_path):
    write_table(tmp_path / "table.csv")
    with pytest.raises(InputError, match="is not a comparison"):
        gpvae_jax.compare(factor_table(30), tmp_path, methods=["vae"], quiet=True)
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]
