import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpvae_jax.distributions import Gaussian
from gpvae_jax.inference import Annealing, ais, bdmc
from gpvae_jax.inference.annealing import _import_hmc
from tests.synthetic_data import LinearModel, clearly_below, within_errors

MODEL = LinearModel.random()
Z, X = MODEL.simulate(300)
KEYS = jax.random.split(jax.random.key(0), len(X))
PRIOR = Gaussian.standard(3)
jitted_ais = jax.jit(ais, static_argnames=("log_joint", "annealing"))


def compute_bracket_errors(annealing):
    def run_bdmc(key, z, x):
        return bdmc(key, MODEL.log_joint(x), PRIOR, z, annealing)

    lower, upper = jax.jit(jax.vmap(run_bdmc))(KEYS, Z, X)
    evidence = MODEL.log_evidence(X)
    return lower.bound - evidence, upper.bound - evidence, lower.acceptance


def test_a_short_schedule_brackets_the_evidence_and_a_long_one_converges():
    lower, upper, _ = compute_bracket_errors(Annealing(5, chains=1))
    assert clearly_below(lower, 0)
    assert clearly_below(-upper, 0)
    lower, upper, acceptance = compute_bracket_errors(Annealing(1000, chains=4))
    assert within_errors(lower, 0)
    assert within_errors(upper, 0)
    assert np.mean(upper - lower) < 0.03
    assert 0.55 < acceptance.mean() < 0.9


def test_the_weights_are_unbiased_however_short_the_schedule():
    """Adapting the step size during the scored run would break this."""
    start = Gaussian(MODEL.posterior(X[0]).mean + 0.2, jnp.full(3, 0.3))
    keys = jax.random.split(KEYS[0], 40_000)
    run_ais = jax.jit(jax.vmap(lambda key: ais(key, MODEL.log_joint(X[0]), start, Annealing(4, 1))))
    assert within_errors(np.exp(run_ais(keys).bound - MODEL.log_evidence(X[0])), 1)


def test_the_exact_posterior_gives_the_evidence():
    result = jitted_ais(KEYS[0], MODEL.log_joint(X[0]), MODEL.posterior(X[0]), Annealing(20, 2))
    assert result.bound == pytest.approx(MODEL.log_evidence(X[0]), abs=1e-3)


@jax.jit
def anneal_to(target):
    return jax.vmap(lambda key: ais(key, target.log_prob, PRIOR, Annealing(1000, 8)))(KEYS[:20])


@pytest.mark.parametrize("variance", [1e-6, 1e5])
def test_the_pilot_adapts_to_a_posterior_far_narrower_or_wider(variance):
    result = anneal_to(Gaussian(jnp.full(3, 0.5), jnp.full(3, variance)))
    assert float(result.bound.mean()) == pytest.approx(0, abs=0.5)
    assert result.acceptance.mean() > 0.5


def test_a_proposal_that_is_nan_is_rejected_and_the_chain_continues():
    def log_joint(z):
        return jnp.where(z[0] > -1, PRIOR.log_prob(z), jnp.nan)

    start = Gaussian(jnp.ones(3), jnp.full(3, 0.2))
    result = jitted_ais(KEYS[0], log_joint, start, Annealing(300, 256))
    assert result.bound == pytest.approx(np.log(0.8413), abs=0.08)


def test_importing_blackjax_during_a_trace_leaks_no_tracer(tmp_path, monkeypatch):
    (tmp_path / "blackjax.py").write_text("import jax.numpy as jnp\nhmc = jnp.log(2.0)")
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch.dict(sys.modules):
        sys.modules.pop("blackjax", None)
        jax.eval_shape(_import_hmc)
        assert not isinstance(sys.modules["blackjax"].hmc, jax.core.Tracer)
