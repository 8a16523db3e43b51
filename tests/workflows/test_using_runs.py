import csv
import dataclasses
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import gpvae_jax
from gpvae_jax.data.splits import draw_fixed_subset
from gpvae_jax.distributions import Gaussian
from gpvae_jax.errors import InputError
from gpvae_jax.methods import VAE, Model
from gpvae_jax.workflows.estimators import ExampleScores, FittedScores, score_rows
from gpvae_jax.workflows.mapping import map_rows, select_subset
from gpvae_jax.workflows.predict.gaps import estimate_gaps, estimate_latent_use
from tests.synthetic_data import COLUMNS, blobs, compute_log_evidence, factor_table, write_table


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_every_figure_has_its_kind_and_error(table_run):
    options = {"temperatures": 200, "fit_steps": 100, "quiet": True}
    figures = gpvae_jax.evaluate(table_run, gaps=True, bdmc=True, **options)
    json.dumps(figures, allow_nan=False)
    assert figures.pop("examples") == table_run.description.sizes["test"]
    assert len(figures.pop("kl_per_dimension")) == 2
    assert all(figure["stderr"] >= 0 for figure in figures.values())
    bounds = {name for name, figure in figures.items() if figure["kind"] == "lower bound"}
    assert bounds == {"elbo", "iwae", "ais", "fitted_elbo", "bdmc_lower"}
    mean = {name: figure["mean"] for name, figure in figures.items()}
    # With two latent dimensions, log p(x) is exact by quadrature.
    evidence = compute_log_evidence(table_run.model, table_run.examples("test")).mean()
    assert mean["amortization_gap"] > 0
    assert mean["approximation_gap"] == pytest.approx(evidence - mean["fitted_elbo"], abs=0.04)
    assert mean["bdmc_gap"] == pytest.approx(0, abs=0.1)
    assert figures["bdmc_gap"]["long_enough"]


def test_rank_correlations_match_the_closed_form_for_one_swapped_pair():
    gap, uncertainty = np.arange(12.0), np.array([1, 0, *range(2, 12)])
    scores = ExampleScores(-(gap**3), None, {"uncertainty": uncertainty})
    fitted = scores.elbo + gap
    figures = estimate_gaps(scores, FittedScores(fitted, fitted, None, None), fitted, fit_steps=50)
    assert figures["uncertainty_rank_correlation"]["mean"] == pytest.approx(1 - 12 / (12 * 143))
    assert figures["loss_rank_correlation"]["mean"] == pytest.approx(1)


def test_the_aggregate_kl_matches_the_closed_form_for_shifted_gaussian_codes(table_run):
    codes = np.random.default_rng(0).normal(size=(5000, 2)) * 0.7 + [1, 0]
    scores = ExampleScores(None, None, {}, Gaussian(codes * [1, 0.01], np.ones_like(codes)))
    figures = estimate_latent_use(table_run.model, scores, FittedScores(None, None, None, codes))
    expected = 0.5 * (2 * 0.49 + 1 - 2 - 2 * np.log(0.49))
    assert figures["aggregate_kl"]["mean"] == pytest.approx(expected, abs=0.07)
    assert figures["active_units"]["mean"] == 1


@pytest.mark.parametrize(("late_gain", "converged"), [(0.1, True), (0.3, False)])
def test_a_fit_has_converged_if_its_second_half_adds_under_two_percent(late_gain, converged):
    elbo = np.arange(5.0)
    fitted = FittedScores(elbo + 10, elbo + 10 - late_gain, None, None)
    gap = estimate_gaps(ExampleScores(elbo, None, {}), fitted, elbo + 11, 300)["amortization_gap"]
    assert (gap["mean"], gap["converged"]) == (10, converged)


def test_refinement_lowers_no_examples_elbo(image_run):
    inputs = image_run.model, image_run.description.scaling, image_run.own_split("test")
    plain, refined = (score_rows(*inputs, samples=400, refine=steps).elbo for steps in (0, 4))
    assert np.mean(refined - plain) > 1
    assert np.min(refined - plain) > -0.2


def test_data_with_splits_gives_its_test_split_and_other_data_all_of_it(image_run):
    own = gpvae_jax.evaluate(image_run, quiet=True)
    assert gpvae_jax.evaluate(image_run, image_run.settings.data, quiet=True) == own
    assert gpvae_jax.evaluate(image_run, blobs(30, seed=1), quiet=True) == own
    with pytest.raises(InputError, match="has no test split"):
        gpvae_jax.evaluate(image_run, {"x_train": blobs(3)})


def test_a_limit_takes_a_random_subset_that_scores_as_it_does_in_the_whole(table_run):
    x = factor_table(300, 4, 1)
    x = x[np.argsort(x[:, 0])]
    each = gpvae_jax.encode(table_run, x, quiet=True)["log_px_lower_bound"]
    subset = draw_fixed_subset(300, 40)
    actual = gpvae_jax.evaluate(table_run, x, limit=40, quiet=True)
    assert actual["iwae"]["mean"] == pytest.approx(each[subset].mean(), abs=1e-4)
    assert subset.max() > 250


def test_encode_matches_columns_by_name_and_keeps_text_as_text(table_run, tmp_path):
    rows = read_csv(Path(table_run.settings.data))
    with (tmp_path / "shuffled.csv").open("w", newline="") as file:
        writer = csv.DictWriter(
            file, [*COLUMNS[::-1], "name", "file", "mean"], restval="x", delimiter=";"
        )
        writer.writeheader()
        writer.writerows(rows)
    clean = gpvae_jax.encode(
        table_run, table_run.settings.data, tmp_path / "codes.csv", shares=True, quiet=True
    )
    gpvae_jax.encode(
        table_run, tmp_path / "shuffled.csv", tmp_path / "codes.npz", shares=True, quiet=True
    )
    with np.load(tmp_path / "codes.npz") as shuffled:
        np.testing.assert_equal({name: shuffled[name] for name in clean}, clean)
        assert (shuffled["file"][0], shuffled["input_mean"][0]) == ("x", "x")
    first = read_csv(tmp_path / "codes.csv")[0]
    assert first["name"] == "'@row0"
    assert np.float32(first["mean_1"]) == clean["mean"][0, 1]
    parts = [
        float(value) for name, value in first.items() if name.startswith(("share_", "remainder"))
    ]
    assert sum(parts) == pytest.approx(float(first["log_px_lower_bound"]), abs=1e-4)


def test_the_score_flags_an_anomaly_and_the_shares_name_its_column(table_run):
    x = factor_table(300, 4, 1)
    x[17, 1] += 30 * x[:, 1].std()
    table = gpvae_jax.encode(table_run, x, shares=True, quiet=True)
    assert table["log_px_lower_bound"].argmin() == 17
    assert table["shares"][17].argmin() == 1


def test_encode_never_overwrites_its_input(image_run):
    for data in (image_run.settings.data, blobs(2)):
        with pytest.raises(InputError, match="overwrite the data"):
            gpvae_jax.encode(image_run, data, image_run.settings.data)


def test_samples_of_a_table_have_its_columns_and_units(table_run, tmp_path):
    gpvae_jax.sample(table_run, tmp_path / "samples.csv", count=5000)
    rows = read_csv(tmp_path / "samples.csv")
    assert list(rows[0]) == ["length", "'=width", "<b>mass</b>", "age"]
    values, true = np.array([list(row.values()) for row in rows], float), factor_table(300, 4, 1)
    np.testing.assert_allclose(values.mean(axis=0), true.mean(axis=0), rtol=0.05)
    np.testing.assert_allclose(values.std(axis=0), true.std(axis=0), rtol=0.25)


def test_samples_of_images_have_their_shape_and_units(image_run, tmp_path):
    gpvae_jax.sample(image_run, tmp_path / "samples.npy", count=200)
    samples = np.load(tmp_path / "samples.npy")
    assert samples.shape == (200, 13, 15)
    assert samples.mean() == pytest.approx(blobs(200).mean(), rel=0.3)
    gpvae_jax.sample(image_run, tmp_path / "samples.png", count=5)
    with Image.open(tmp_path / "samples.png") as picture:
        assert picture.size == (3 * (15 * 4 + 2), 2 * (13 * 4 + 2))


def test_changed_data_is_not_scored_as_the_test_split(table_run, tmp_path):
    run = Path(shutil.copytree(table_run.path, tmp_path / "run"))
    write_table(tmp_path / "table.csv", rows=299)
    settings = table_run.settings.model_dump() | {"data": str(tmp_path / "table.csv")}
    (run / "settings.json").write_text(json.dumps(settings))
    with pytest.raises(InputError, match="has changed"):
        gpvae_jax.evaluate(run)


def test_a_run_imports_no_code_that_the_user_did_not_name(image_run, tmp_path, monkeypatch):
    run = Path(shutil.copytree(image_run.path, tmp_path / "run"))
    marker = tmp_path / "imported"
    code = f"open({str(marker)!r}, 'w').close()\nfrom gpvae_jax.methods import VAE\n"
    (tmp_path / "planted.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    settings = image_run.settings.model_dump() | {"method": "planted:VAE"}
    (run / "settings.json").write_text(json.dumps(settings))
    for opening in (
        lambda: gpvae_jax.load(run),
        lambda: gpvae_jax.train(out=tmp_path / "new", config=run / "settings.json"),
        lambda: gpvae_jax.train(out=tmp_path / "new", init_from=run),
    ):
        with pytest.raises(InputError, match="`method='planted:VAE"):
            opening()
    assert not marker.exists()
    assert isinstance(gpvae_jax.load(run, method="planted:VAE").model.method, VAE)
    assert marker.exists()


def test_the_page_keeps_names_as_text(table_run, tmp_path):
    run = Path(shutil.copytree(table_run.path, tmp_path / "a&b"))
    figures = gpvae_jax.report(run, quiet=True)
    page = (run / "report.html").read_text("utf-8")
    assert "&lt;b&gt;mass&lt;/b&gt;" in page
    assert "<h1>a&amp;b</h1>" in page
    assert "<b>" not in page
    assert page.count("data:image/png") == len(list(run.glob("*.png"))) == 5
    assert json.loads((run / "scores.json").read_text()) == figures


def test_an_examples_result_depends_on_neither_its_index_nor_the_other_examples(table_run):
    x = factor_table(60, 4, 1) * np.random.default_rng(0).uniform(0.5, 2, (60, 4))
    whole, reversed_part = (gpvae_jax.encode(table_run, each, quiet=True) for each in (x, x[:9:-1]))
    for name in ("log_px_lower_bound", "mean"):
        np.testing.assert_allclose(reversed_part[name], whole[name][:9:-1], rtol=1e-4, atol=1e-5)


def test_a_dataframe_is_matched_by_name_and_its_rows_get_their_splits(table_run):
    frame = pd.read_csv(table_run.settings.data)
    expected = gpvae_jax.encode(table_run, table_run.settings.data, quiet=True)
    assert Counter(expected["split"].tolist()) == table_run.description.sizes
    changed = frame[list(COLUMNS[::-1])][::-1]
    changed.iloc[0] += 1
    actual = gpvae_jax.encode(gpvae_jax.load(table_run.path), changed, quiet=True)
    assert actual["split"].tolist() == ["new", *expected["split"][-2::-1]]
    scores = actual["log_px_lower_bound"][:0:-1]
    np.testing.assert_allclose(scores, expected["log_px_lower_bound"][:-1], atol=1e-3)
    test = gpvae_jax.encode(table_run, table_run.settings.data, split="test", quiet=True)
    assert test["row"].tolist() == np.flatnonzero(expected["split"] == "test").tolist()
    score = gpvae_jax.evaluate(table_run, quiet=True)["iwae"]["mean"]
    assert test["log_px_lower_bound"].mean() == pytest.approx(score, abs=1e-4)


def test_written_samples_can_be_encoded(table_run, tmp_path):
    samples = gpvae_jax.sample(table_run, tmp_path / "samples.csv", count=5)
    actual, expected = (
        gpvae_jax.encode(table_run, each, quiet=True)
        for each in (tmp_path / "samples.csv", samples)
    )
    np.testing.assert_equal(actual, expected)


def test_one_long_text_cell_does_not_inflate_the_output(table_run, tmp_path):
    frame = pd.read_csv(table_run.settings.data)
    frame.loc[1, "name"] = "é" * 20_000
    gpvae_jax.encode(table_run, frame, tmp_path / "codes.npz", quiet=True)
    assert (tmp_path / "codes.npz").stat().st_size < 100_000
    with np.load(tmp_path / "codes.npz") as codes:
        cells = np.split(codes["name.utf8"], codes["name.offsets"][1:-1])
    assert [cell.tobytes().decode() for cell in cells] == frame["name"].tolist()


def test_examples_are_binarized_as_evaluate_binarizes_them(tmp_path):
    options = {"method": "vae", "network": "linear", "epochs": 1, "quiet": True}
    run = gpvae_jax.train(blobs(200, 6, 6), tmp_path, likelihood="bernoulli", **options)
    rows = select_subset(run.own_split("test"), 5)
    scored = map_rows(lambda _, x, __: x, run.model, rows, scaling=run.description.scaling)
    np.testing.assert_array_equal(run.examples("test", limit=5), scored)


def test_a_diagnostic_never_replaces_a_bound(image_run):
    class Misnamed(VAE):
        def diagnostics(self, x, key):
            return {"elbo": 1e6 + 0 * x.sum()}

    model = Model(Misnamed(image_run.model.method.parts), image_run.model.variables)
    figures = gpvae_jax.evaluate(dataclasses.replace(image_run, model=model), quiet=True)
    assert figures["elbo"] == gpvae_jax.evaluate(image_run, quiet=True)["elbo"]
    assert figures["diagnostic_elbo"] == {"mean": 1e6, "stderr": 0, "kind": "estimate"}
