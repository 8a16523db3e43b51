import dataclasses

import flax.linen as nn
import jax.numpy as jnp
import optax
import pytest

import gpvae_jax
from gpvae_jax.distributions import Gaussian, likelihoods
from gpvae_jax.errors import DivergedError, InputError
from gpvae_jax.methods import VAE
from tests.synthetic_data import factor_table

DATA = factor_table(100, 4)
OPTIONS = {"latent_dim": 2, "epochs": 2, "quiet": True}


class Trunk(nn.Module):
    activation: object = nn.relu
    dropout: float = 0.1

    @nn.compact
    def __call__(self, x):
        features = self.activation(nn.Dense(8)(x))
        return nn.Dropout(self.dropout, deterministic=not self.has_rng("dropout"))(features)


def make_method(shift=0.0, penalty=0.0):
    class Shifted(VAE):
        def posterior(self, x, key):
            return super().posterior(x + shift, key)

        def loss(self, batch, objective):
            outcome = super().loss(batch, objective)
            return outcome._replace(loss=outcome.loss + penalty * batch.x[:, 0] ** 2)

    return Shifted


def make_parts():
    return {
        "prior": Gaussian(jnp.zeros(2), jnp.ones(2)),
        "decoder": nn.Dense(4),
        "likelihood": likelihoods.gaussian(0.5),
        "trunk": Trunk(),
        "method": make_method(),
    }


def make_optimizer(rate=1e-2, boundary=1, norm=1.0):
    schedule = optax.piecewise_constant_schedule(rate, {boundary: 0.1})
    return optax.chain(optax.clip_by_global_norm(norm), optax.noisy_sgd(schedule, key=0))


def train(path, **changes):
    parts = make_parts() | {"optimizer": make_optimizer()} | changes
    return gpvae_jax.train(DATA, path, **OPTIONS | parts)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"))


def test_equal_parts_that_are_new_objects_are_accepted(run):
    assert train(run.path).progress == run.progress
    assert gpvae_jax.load(run.path, **make_parts()).finished


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("prior", Gaussian(jnp.zeros(2), jnp.full(2, 1.01))),
        ("likelihood", likelihoods.gaussian(0.51)),
        ("trunk", Trunk(nn.relu6)),
        ("method", make_method(shift=0.1)),
    ],
)
def test_a_model_part_that_computes_other_values_is_refused_by_load(run, name, part):
    with pytest.raises(InputError, match=f"another {name.replace('method', 'trunk')}"):
        gpvae_jax.load(run.path, **make_parts() | {name: part})


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"prior": Gaussian(jnp.zeros(2), jnp.full(2, 4.0))}, "prior"),
        ({"trunk": Trunk(dropout=0.5)}, "loss or dropout"),
        ({"method": make_method(penalty=0.1)}, "loss or dropout"),
        ({"decoder": nn.Dense(4, kernel_init=nn.initializers.zeros)}, "initializer"),
        ({"optimizer": make_optimizer(rate=1e-5)}, "optimizer"),
        ({"optimizer": make_optimizer(boundary=5)}, "optimizer"),
        ({"optimizer": make_optimizer(norm=5.0)}, "optimizer"),
    ],
)
def test_a_part_that_trains_differently_is_refused_by_train(run, changes, name):
    with pytest.raises(InputError, match=f"started with another {name}"):
        train(run.path, **changes)


def test_an_optimizer_that_needs_more_arguments_is_refused(tmp_path):
    with pytest.raises(InputError, match="optimizer must update from"):
        gpvae_jax.train(DATA, tmp_path, method="vae", optimizer=optax.lbfgs(), **OPTIONS)


def test_a_frozen_decoder_needs_its_own_prior(run, tmp_path):
    prior = dataclasses.replace(make_parts()["prior"], mean=jnp.ones(2))
    for other in (prior, None):
        with pytest.raises(InputError, match="`decoder_from` keeps the prior"):
            train(tmp_path, decoder_from=run.path, prior=other)


def test_a_run_that_failed_before_a_checkpoint_accepts_new_settings(tmp_path):
    options = {"method": "vae", "network": "linear", **OPTIONS}
    with pytest.raises(DivergedError):
        gpvae_jax.train(DATA, tmp_path, optimizer=optax.sgd(jnp.inf), **options)
    assert gpvae_jax.train(DATA[1:], tmp_path, seed=1, **options).finished
    assert gpvae_jax.load(tmp_path).settings.seed == 1
