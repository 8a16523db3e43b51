import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import gpvae_jax.sklearn
from gpvae_jax.sklearn import VAE


def test_it_passes_the_estimator_checks(monkeypatch):
    """Many checks fit the same rows, so each distinct run is trained once."""
    runs = {}

    def train_once(*arguments, **settings):
        key = joblib.hash((arguments, settings))
        if key not in runs:
            runs[key] = gpvae_jax.train(*arguments, **settings)
        return runs[key]

    monkeypatch.setattr(gpvae_jax.sklearn, "train", train_once)
    results = check_estimator(VAE(1, epochs=1, network="linear", samples=2), on_skip=None)
    assert sum(each["status"] == "passed" for each in results) > 40


def test_a_pipeline_takes_a_dataframe_with_text_and_missing_values():
    random = np.random.default_rng(0)
    y = random.random(300) < 0.5
    table = pd.DataFrame({"size": 6 * y + random.normal(size=300), "kind": np.where(y, "a", "b")})
    table = table.mask(random.random(table.shape) < 0.1)
    pipeline = clone(make_pipeline(VAE(1, epochs=80, network="linear"), LogisticRegression()))
    pipeline = pickle.loads(pickle.dumps(pipeline.set_output(transform="pandas").fit(table, y)))
    estimator, codes = pipeline[0], pipeline[0].transform(table)
    assert pipeline.score(table, y) > 0.95
    assert (estimator.run_.dataset, list(codes)) == (None, ["vae0"])
    assert set(estimator.inverse_transform(codes)["kind"]) <= {"a", "b"}
    assert estimator.sample(5).dtypes.to_dict() == table.dtypes.to_dict()
    with pytest.raises(ValueError, match="feature names"):
        estimator.transform(table[["size"]])
