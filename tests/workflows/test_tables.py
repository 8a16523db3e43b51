"""A table with categories, counts and missing values, through every workflow."""

import dataclasses
import pickle
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import gpvae_jax
from experiments.tables import imputation, synthetic
from gpvae_jax.cli import main
from gpvae_jax.errors import InputError, StorageError
from tests.synthetic_data import factor_table


def make_table(row_count, seed):
    random = np.random.default_rng(seed)
    z, size, *noise = random.normal(size=(7, row_count))
    return pd.DataFrame(
        {
            "name": [f"customer {seed}-{number}" for number in range(row_count)],
            "grade": np.array(["=low", "mid", "high"])[np.digitize(z, [-0.5, 0.5])],
            "height": np.round(170 + 10 * z + noise[0], 2),
            "curve": z**2 + 0.1 * noise[1],
            "debt": np.where(z > 0.3, np.rint(np.exp(6 + 0.5 * noise[2])), 0),
            "sent": np.rint(np.exp(5 + 2 * size + 0.3 * noise[3])),
            "received": np.rint(np.exp(5 + 2 * size + 0.3 * noise[4])),
            "is_flagged": random.random(row_count) < 0.02,
            "rate": 1e-6,
        }
    )


def hide_cells(table):
    is_hidden = np.random.default_rng(0).random(table.shape) < 0.15
    return table.astype({"is_flagged": "boolean"}).mask(is_hidden & (table.columns != "name"))


COMPLETE = make_table(200, seed=1)
INCOMPLETE = hide_cells(COMPLETE)
MODELLED = list(COMPLETE.columns[1:])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mixed")
    hide_cells(make_table(1200, seed=0)).to_csv(directory / "table.csv", index=False)
    options = {"method": "vae", "latent_dim": 3, "epochs": 60, "quiet": True}
    gpvae_jax.train(directory / "table.csv", directory / "run", **options)
    return gpvae_jax.load(directory / "run")


def test_training_lists_the_types(run):
    lines = run.description.describe_columns().splitlines()
    assert {"  category: 'grade'", "  constant: 'rate'"} < set(lines)
    assert any(line.startswith("  count, with a mass at 0: 'debt'") for line in lines)


def test_impute_fills_a_dataframe_accurately_and_changes_nothing_else(run):
    table = INCOMPLETE.set_axis(INCOMPLETE.index[::-1] * 2).astype({"grade": "category"})
    filled, errors = gpvae_jax.impute(run, table, uncertainty=True, samples=64, quiet=True)
    pd.testing.assert_frame_equal(filled.mask(table.isna()), table)
    assert not filled.isna().any(axis=None)
    assert (filled["rate"] == 1e-6).all()
    assert not errors[table[MODELLED].notna()].any()
    is_wrong = filled["grade"].to_numpy() != COMPLETE["grade"].to_numpy()
    assert is_wrong[table["grade"].isna()].mean() < 0.2
    for name in ("height", "curve"):
        is_missing = table[name].isna().to_numpy()
        residuals = (filled[name].to_numpy() - COMPLETE[name])[is_missing]
        assert np.median(np.abs(residuals)) < 0.2 * COMPLETE[name].std()
        assert 0.15 < np.median(np.abs(residuals) / errors[is_missing, MODELLED.index(name)]) < 1.2


def test_a_file_keeps_its_text_rows_and_columns(run, tmp_path):
    table = INCOMPLETE[INCOMPLETE.columns[::-1]].copy()
    table.loc[[5, 199]] = None
    table.to_csv(tmp_path / "in.csv", index=False, sep=";", decimal=",")
    arguments = ["impute", str(run.path), str(tmp_path / "in.csv"), "--out"]
    assert main([*arguments, str(tmp_path / "out.csv")]) == 0
    filled = pd.read_csv(tmp_path / "out.csv").replace("'=low", "=low")
    assert "=low" not in pd.read_csv(tmp_path / "out.csv")["grade"].tolist()
    pd.testing.assert_frame_equal(filled.mask(table.isna()).astype(table.dtypes), table)
    assert not filled[MODELLED].isna().any(axis=None)
    columns = gpvae_jax.impute(run, tmp_path / "in.csv", quiet=True)
    np.testing.assert_allclose(columns["height"], filled["height"])
    assert main([*arguments, str(tmp_path / "in.csv")]) == 1
    assert main([*arguments, str(tmp_path / "out.npy")]) == 1


def test_draws_and_samples_are_valid_rows(run, tmp_path):
    draws = gpvae_jax.impute(
        run, INCOMPLETE, tmp_path / "draws.csv", draws=3, samples=64, quiet=True
    )
    assert pd.read_csv(tmp_path / "draws.csv")["draw"].tolist() == [*np.repeat(range(3), 200)]
    assert ((draws[0]["height"] != draws[1]["height"]) == INCOMPLETE["height"].isna()).all()
    samples = pd.DataFrame(
        gpvae_jax.sample(run, tmp_path / "new.csv", count=2000), columns=MODELLED
    )
    for table in (*draws, samples):
        counts = table[["debt", "sent"]].to_numpy(float)
        assert (counts == np.abs(np.rint(counts))).all()
        assert set(table["grade"]) == set(COMPLETE["grade"])
        assert set(table["rate"]) == {1e-6}
    written = pd.read_csv(tmp_path / "new.csv")
    assert (written.dtypes["debt"], written.dtypes["is_flagged"]) == (int, bool)
    assert (written["debt"] == 0).mean() == pytest.approx(stats.norm.cdf(0.3), abs=0.06)


def test_anomalies_are_ranked_and_blamed_and_a_rare_flag_is_not_one(run):
    table = COMPLETE.copy()
    table.loc[:9, ["sent", "received"]] = 2, 300
    table.loc[10:19, "curve"] += 4
    table.loc[20:29, "is_flagged"] = True
    codes = gpvae_jax.encode(run, table, shares=True, samples=20, quiet=True)
    assert roc_auc_score(table.index < 20, codes["anomaly_score"]) > 0.98
    assert set(codes["blamed_column"][:10]) <= {"sent", "received"}
    assert np.mean(codes["blamed_column"][10:20] == "curve") >= 0.8
    np.testing.assert_allclose(codes["blame"].mean(axis=1), codes["anomaly_score"], rtol=1e-4)
    assert codes["grade"].tolist() == table["grade"].tolist()


def test_the_bound_of_an_incomplete_row_sums_over_the_missing_category(run):
    rows = pd.concat([COMPLETE[:4].assign(grade=each) for each in ("=low", "mid", "high", None)])
    codes = jax.random.normal(jax.random.key(0), (16, 3))
    values = jax.jit(run.model.log_joint)(run.prepare(rows), codes[np.arange(16) % 4]).reshape(4, 4)
    np.testing.assert_allclose(np.logaddexp.reduce(values[:3]), values[3], atol=1e-3)


def test_the_predictor_is_kept_by_a_pickle_and_a_damaged_one_is_reported(run, tmp_path):
    expected = gpvae_jax.impute(run, INCOMPLETE, quiet=True)
    copy = pickle.loads(pickle.dumps(run))
    pd.testing.assert_frame_equal(gpvae_jax.impute(copy, INCOMPLETE, quiet=True), expected)
    shutil.copytree(run.path, tmp_path / "run")
    (tmp_path / "run" / "predictor.npz").write_bytes(b"PK")
    with pytest.raises(StorageError, match=r"predictor\.npz"):
        gpvae_jax.load(tmp_path / "run")


def test_the_decoder_imputes_where_there_is_no_predictor(run):
    filled = gpvae_jax.impute(
        dataclasses.replace(run, predictor=None), INCOMPLETE, samples=64, quiet=True
    )
    assert (filled["grade"] != COMPLETE["grade"])[INCOMPLETE["grade"].isna()].mean() < 0.35


def test_a_linear_model_gives_the_conditional_gaussian():
    complete = factor_table(3000, columns=5, factors=2)
    x = np.where(np.random.default_rng(1).random(complete.shape) < 0.3, np.nan, complete)
    options = {"method": "vae", "network": "linear", "latent_dim": 2, "epochs": 40, "quiet": True}
    run = gpvae_jax.train(x, None, **options)
    mean, *axes = gpvae_jax.decode(run, np.r_[[[0, 0]], np.eye(2)])
    log_variance = run.model.params["decoder"]["likelihood"]["log_variance"]
    noise = (1e-4 + np.exp(10 * log_variance)) * np.array(run.description.scaling.scale) ** 2
    covariance = (axes - mean).T @ (axes - mean) + np.diag(noise)
    stds = complete.std(axis=0)
    assert np.abs((covariance - np.cov(complete.T)) / np.outer(stds, stds)).max() < 0.12

    x = x[np.isin(np.isnan(x).sum(axis=1), [1, 2, 3])][:30]
    filled, errors = gpvae_jax.impute(run, x, uncertainty=True, quiet=True)
    scores = gpvae_jax.encode(run, x, quiet=True)["log_px_lower_bound"]
    correlation = covariance / np.outer(stds, stds)
    for index, row in enumerate((x - mean) / stds):
        hidden, given = np.isnan(row), ~np.isnan(row)
        observed, cross = correlation[given][:, given], correlation[given][:, hidden]
        weights = np.linalg.solve(observed, cross)
        variance = np.diag(correlation[hidden][:, hidden] - cross.T @ weights)
        score = (
            stats.multivariate_normal(cov=observed).logpdf(row[given]) - np.log(stds[given]).sum()
        )
        np.testing.assert_allclose(
            ((filled[index] - mean) / stds)[hidden], row[given] @ weights, atol=1e-3
        )
        np.testing.assert_allclose((errors[index] / stds)[hidden] ** 2, variance, rtol=1e-3)
        assert scores[index] == pytest.approx(score, abs=1e-3)
        assert (filled[index] == x[index])[given].all()


def test_sparse_counts_stay_sparse_and_their_codes_ignore_the_total():
    counts, types = synthetic.simulate_counts(0, cell_count=300, gene_count=300)
    options = {"method": "vae", "network": "linear", "likelihood": "multinomial", "quiet": True}
    run = gpvae_jax.train(counts, None, latent_dim=4, epochs=40, **options)
    assert sparse.issparse(pickle.loads(pickle.dumps(run)).dataset.splits["train"].matrix)
    codes = gpvae_jax.encode(run, counts, samples=1, quiet=True)["mean"]
    assert adjusted_rand_score(types, KMeans(4, n_init=10, random_state=0).fit_predict(codes)) > 0.8
    with pytest.raises(InputError, match="missing value"):
        gpvae_jax.encode(run, np.full((1, 300), np.nan))


def test_the_benchmarks_peers_restore_a_column_that_another_determines():
    x = np.stack([np.arange(90) % 3, 10.0 * (np.arange(90) % 3)], axis=1)
    incomplete = np.where(np.arange(180).reshape(90, 2) % 7, x, np.nan)
    for impute in (imputation.impute_by_forests, imputation.impute_by_neighbours):
        np.testing.assert_allclose(impute(incomplete, np.array([3, 0])), x, atol=1)
