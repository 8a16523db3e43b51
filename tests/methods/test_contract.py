"""What every method must do. A new one joins by being in the registry."""

import functools
import signal

import chex
import jax
import numpy as np
import pytest

import gpvae_jax
from gpvae_jax import inference
from gpvae_jax.methods import registry
from gpvae_jax.runs import checkpoints
from tests import processes
from tests.synthetic_data import clearly_below, compute_log_evidence, factor_table

DATA = factor_table(400, columns=5, factors=2)
OPTIONS = {"network": "linear", "latent_dim": 2, "epochs": 25, "batch_size": 32, "quiet": True}
KEY = jax.random.key(0)


@functools.cache
def train_once(method, make_directory):
    return gpvae_jax.train(DATA, make_directory("run"), method=method, **OPTIONS)


@pytest.fixture(params=registry.BUILT_IN)
def run(request, tmp_path_factory):
    return train_once(request.param, tmp_path_factory.mktemp)


def test_it_learns_and_its_scores_are_bounds_that_tighten_to_the_evidence(run):
    model, x = run.model, run.prepare(DATA[:60])

    def bounds(x, key):
        posterior_key, key = jax.random.split(key)
        log_joint = functools.partial(model.log_joint, x)
        return inference.importance_bounds(
            key, log_joint, model.posterior(x, posterior_key), 2000, 500
        )

    elbo, iwae = jax.jit(jax.vmap(bounds))(x, jax.random.split(KEY, len(x)))
    evidence = compute_log_evidence(model, x)
    independent_columns = -np.log(DATA.std(axis=0)).sum() - 2.5 * np.log(2 * np.pi * np.e)
    assert clearly_below(elbo - evidence, 0)
    assert np.mean(iwae - evidence) < 0.02
    assert evidence.mean() > independent_columns + 0.3
    # Against the prior, the sampler grows too narrow for IWAE, though not for AIS.
    if not run.settings.method.startswith(("aae", "avb-prior")):
        assert np.mean(iwae - evidence) > -0.1


def test_an_example_is_encoded_alike_alone_in_a_batch_and_under_vmap(run):
    x, keys = run.prepare(DATA[:5]), jax.random.split(KEY, 5)

    def encoded(x, key):
        z, log_prob = run.model.posterior(x, key).sample_and_log_prob(key)
        return z, log_prob, run.model.code(x, key), run.model.diagnostics(x, key)

    def three_ways():
        return (
            encoded(x, keys),
            jax.vmap(encoded)(x, keys),
            jax.lax.map(lambda pair: encoded(*pair), (x, keys)),
        )

    chex.assert_trees_all_close(*jax.jit(three_ways)(), rtol=1e-3, atol=1e-4)


# One for each structure of the state: custom pytrees, several phases, and several players.
@pytest.mark.parametrize("run", ["gpvae", "iaf", "rme", "avb"], indirect=True)
def test_it_resumes_bit_for_bit_and_reloads(run, tmp_path):
    def interrupt(record):
        if record["epoch"] == 2:
            signal.raise_signal(signal.SIGINT)

    method = run.settings.method
    with pytest.raises(KeyboardInterrupt):
        gpvae_jax.train(DATA, tmp_path, method=method, on_epoch=interrupt, **OPTIONS)
    assert checkpoints.list_steps(tmp_path)[-1] == run.progress.history[1]["step"]
    gpvae_jax.train(DATA, tmp_path, method=method, **OPTIONS)
    processes.assert_same_run(run.path, tmp_path)
    chex.assert_trees_all_equal(gpvae_jax.load(tmp_path).model.variables, run.model.variables)


# A flow, a mixture and a sampler. `test_combinations.py` traces these for all the others.
@pytest.mark.parametrize("run", ["iaf", "me", "avb"], indirect=True)
def test_every_workflow_takes_it(run):
    options = {"temperatures": 100, "fit_steps": 60, "limit": 16, "quiet": True}
    figures = gpvae_jax.evaluate(run, DATA[:16], gaps=True, **options)
    evidence = compute_log_evidence(run.model, run.prepare(DATA[:16])).mean()
    assert figures["ais"]["mean"] == pytest.approx(evidence, abs=0.15)
    assert figures["elbo"]["mean"] - 0.02 < figures["fitted_elbo"]["mean"] < evidence + 0.05
    assert gpvae_jax.sample(run, count=3).shape == (3, 5)
