import json
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

from experiments import (
    binarized_mnist,
    common,
    conv_or_dense,
    eight_schools,
    four_points,
    inference_time,
    likelihood_table,
    uncertainty,
)
from experiments.benchmarks import operations
from gpvae_jax.networks.conv import convolve
from gpvae_jax.workflows.compare.results import Comparison, Result
from tests.synthetic_data import blobs, within_errors


def results(directory):
    assert list(directory.glob("*.png"))
    return json.loads((directory / "results.json").read_text())


def test_the_exact_posterior_of_eight_schools_has_its_known_moments():
    z = eight_schools.exact_draws(400_000, seed=0)
    assert eight_schools.log_evidence() == pytest.approx(-12.710812, abs=1e-6)
    assert within_errors(
        np.c_[z[:, 0], np.abs(z[:, 1]), z[:, 1] ** 2], [0.776378, 0.702425, 0.622776]
    )
    figures = eight_schools.judge(z[:3000], z[3000:6000])
    assert figures["mean_log_density"]["mean"] == pytest.approx(-8.91, abs=0.15)


def test_eight_schools_runs(tmp_path):
    eight_schools.main(["--out", str(tmp_path), "--quick", "--methods", "avb"])
    assert list(results(tmp_path)) == ["exact", "avb"]
    assert np.load(tmp_path / "samples.npy").shape == (500, 10)


def test_four_points_runs(tmp_path):
    four_points.main(["--out", str(tmp_path), "--quick"])
    vae, avb = results(tmp_path).values()
    assert vae["elbo"]["mean"] < vae["log_likelihood"]["mean"] + 0.05 < -np.log(4)
    assert (vae["elbo"]["kind"], avb["elbo"]["kind"]) == ("lower bound", "estimate")


def test_binarized_mnist_runs(tmp_path):
    np.save(tmp_path / "x.npy", blobs(60, 8, 8))
    binarized_mnist.main(
        [str(tmp_path / "x.npy"), "--out", str(tmp_path), "--quick", "--methods", "vae"]
    )
    assert results(tmp_path)["vae"]["ais"]["kind"] == "lower bound"


@pytest.mark.usefixtures("without_comparison_reports")
def test_the_likelihood_table_runs(tmp_path):
    np.save(tmp_path / "x.npy", blobs(60, 8, 8))
    likelihood_table.main([str(tmp_path / "x.npy"), "--out", str(tmp_path), "--quick"])
    actual = json.loads((tmp_path / "results.json").read_text())["x, vae, d = 20"]
    assert actual["iwae"]["mean"] == pytest.approx(np.mean(actual["seeds"]), abs=0.01)


def test_a_lead_has_the_standard_error_of_both_sides():
    def seeds(method, *means):
        return [Result(method, 2, n, np.array([each])) for n, each in enumerate(means)]

    comparison = Comparison(Path(), seeds("gpvae", 7, 13) + seeds("vae-matched", 0, 8), 1)
    lead = common.comparison_figures(comparison)["gpvae, d = 2"]["lead_over_matched_vae"]
    assert (lead["mean"], lead["stderr"]) == pytest.approx((6, 5))
    welch = stats.ttest_ind([7, 13], [0, 8], equal_var=False)
    assert (lead["mean"] / lead["stderr"], lead["p_value"]) == pytest.approx(tuple(welch))


def test_a_lead_with_one_seed_has_a_paired_error_and_no_p_value():
    bounds = {"gpvae": [102.0, 4.0], "vae-matched": [101.0, 1.0]}
    results = [Result(method, 2, 0, np.array(each)) for method, each in bounds.items()]
    figures = common.comparison_figures(Comparison(Path(), results, 1))
    lead = figures["gpvae, d = 2"]["lead_over_matched_vae"]
    assert (lead["mean"], lead["stderr"], lead["p_value"]) == (2, 1, None)


@pytest.mark.usefixtures("without_comparison_reports")
def test_conv_or_dense_runs(tmp_path):
    np.save(tmp_path / "x.npy", blobs(60, 8, 8))
    conv_or_dense.main([str(tmp_path / "x.npy"), "--out", str(tmp_path), "--quick"])
    conv, dense = json.loads((tmp_path / "results.json").read_text()).values()
    assert conv["encoder_parameters"] != dense["encoder_parameters"]


def test_inference_time_runs(tmp_path):
    inference_time.main(["--out", str(tmp_path), "--quick"])
    assert list(json.loads((tmp_path / "results.json").read_text())) == ["gpvae", "sa:1"]


def test_the_uncertainty_study_runs(tmp_path):
    np.save(tmp_path / "x.npy", blobs(200, 8, 8))
    uncertainty.main([str(tmp_path / "x.npy"), "--out", str(tmp_path), "--quick"])
    scores = results(tmp_path)["gpvae-d2"]
    gap = scores["fitted_elbo"]["mean"] - scores["elbo"]["mean"]
    assert scores["amortization_gap"]["mean"] == pytest.approx(gap, abs=1e-3)
    assert scores["uncertainty_rank_correlation"]["kind"] == "estimate"


def test_the_benchmark_counts_the_operations_of_products_convolutions_and_loops():
    def repeated(images, kernel, matrix):
        def once(total, _):
            return total + (convolve(images, kernel).reshape(2, -1) @ matrix).sum(), None

        return jax.lax.scan(once, 0.0, length=3)[0]

    arrays = np.ones((2, 6, 6, 3)), np.ones((4, 4, 3, 5)), np.ones((45, 7))
    convolution, product = 2 * (2 * 3 * 3 * 5) * (4 * 4 * 3), 2 * 2 * 45 * 7
    assert operations.count(repeated, *arrays) == 3 * (convolution + product)
    gradient = jax.grad(lambda *both: convolve(*both).sum(), (0, 1))
    assert operations.count(gradient, *arrays[:2]) == 3 * convolution
