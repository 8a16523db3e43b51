"""Every method pairs with every network and likelihood, and lowers for every accelerator."""

import functools
import itertools
import re

import chex
import jax
import jax.numpy as jnp
import optax
import pytest

from gpvae_jax import networks, training
from gpvae_jax.data.columns.column import Column
from gpvae_jax.data.columns.scaling import ColumnScaling
from gpvae_jax.data.scaling import Scaling
from gpvae_jax.devices.mapping import run_chunk
from gpvae_jax.distributions import likelihoods, mixed
from gpvae_jax.inference import Annealing
from gpvae_jax.methods import Model, Objective, Parts, registry
from gpvae_jax.methods.core.parts import get_output_shape
from gpvae_jax.methods.core.phases import bind_phases
from gpvae_jax.training.players import make_batch
from gpvae_jax.training.steps import BlockInputs, StepOptions, run_block
from gpvae_jax.workflows import estimators, mapping

SHAPE = (5, 6, 2)
SCALING = Scaling(support="real", pixels=False, unit=1, two_valued=False)
NETWORKS = [
    (networks.ConvTrunk((3,), 4), functools.partial(networks.ConvDecoder, channels=(3,), hidden=4)),
    (networks.MLPTrunk((4,)), functools.partial(networks.MLPDecoder, hidden=(4,))),
    (networks.LinearTrunk(), networks.LinearDecoder),
]
LIKELIHOODS = [
    likelihoods.gaussian(),
    likelihoods.bernoulli(),
    likelihoods.logistic(),
    likelihoods.poisson(),
    likelihoods.negative_binomial(),
]


def make_abstract_model(spec, network, likelihood):
    trunk, make_decoder = network
    parts = Parts(SHAPE, 1, trunk, make_decoder(get_output_shape(SHAPE, likelihood)), likelihood)
    method = registry.build(spec, parts)
    return jax.eval_shape(functools.partial(Model.init, method), jax.random.key(0))


def make_step(model):
    params = model.params
    phases = bind_phases(model, Objective(10), 10, lambda *_: optax.sgd(0.1))
    assert {name for player in phases[-1].players for name in player.owns} == set(params)
    state = jax.eval_shape(lambda params: training.initial_state(phases, params, {}), params)
    batches = jnp.zeros((2, 3, *SHAPE)), jnp.zeros((2, 3), int), jnp.ones((2, 3), bool)
    key_data = jax.random.key_data(jax.random.key(0))
    step = jax.jit(functools.partial(run_block, phases[-1].players, StepOptions()))
    return step, (BlockInputs(key_data, state, batches), 0, 2)


def export_to_text(function, arguments, platform):
    """With flat arguments and results, which need no registering."""
    leaves, structure = jax.tree.flatten(arguments)
    flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*structure.unflatten(leaves))))
    return jax.export.export(flat, platforms=platform)(*leaves).mlir_module()


def run_estimators(model, x):
    def estimate(model, x, key):
        scores = estimators.compute_scores(model, x, key, samples=4, chunk=2, moments=True)
        fitted = estimators.fit_posterior(model, x, key, samples=4, refine=0, steps=2)
        return scores, fitted, estimators.run_ais(model, x, key, scores.moments, Annealing(3, 2, 2))

    return run_chunk(mapping.apply_to_chunk, (estimate, (), SCALING), model, (x,))


@pytest.mark.parametrize(
    ("spec", "likelihood"), list(zip(registry.BUILT_IN, itertools.cycle(LIKELIHOODS)))
)
def test_accelerators_get_native_convolutions_and_no_host_callbacks(spec, likelihood):
    model = make_abstract_model(spec, NETWORKS[0], likelihood)
    with jax.default_matmul_precision(None):
        step = export_to_text(*make_step(model), ["cuda", "tpu"])
        scoring = export_to_text(run_estimators, (model, jnp.zeros((3, *SHAPE))), ["cuda", "tpu"])
    for text in (step, scoring):
        # The form for CPUs has a stride of one in places, and never dilates its input.
        assert "lhs_dilate = [2, 2]" in text
        assert not re.search(
            r"custom_call @\w*callback|stablehlo\.(infeed|outfeed|send|recv)", text
        )
    products = re.findall(r"stablehlo\.(?:convolution|dot_general).*", scoring)
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("spec", "network", "likelihood"),
    list(
        zip(
            [
                *(
                    "gpvae:full",
                    "gpvae:low-rank,log_term=sampled",
                    "sa:3",
                    "iaf:1",
                    "hf:1",
                    "me:1",
                    "rme:3",
                ),
                *("avb:sampler=noise,adversary=residual,objective=f-gan", "avb-prior:2", "aae"),
            ],
            itertools.cycle(NETWORKS[1:]),
            itertools.cycle(LIKELIHOODS[::-1]),
        )
    ),
)
def test_other_options_networks_and_likelihoods_trace(spec, network, likelihood):
    step, arguments = make_step(make_abstract_model(spec, network, likelihood))
    _, metrics, _ = step.eval_shape(*arguments)
    assert "kl" in metrics


@pytest.mark.parametrize("spec", registry.BUILT_IN)
def test_a_missing_value_leaves_every_loss_and_gradient_finite(spec):
    columns = (Column(type="count", levels=(0,), counts=(1, 1)), Column(type="real"))
    scaling = ColumnScaling(**SCALING.model_dump(), columns=columns)
    likelihood = mixed.mixed(scaling.arrays)
    decoder = networks.LinearDecoder((likelihood.output_size,))
    parts = Parts((2,), 1, networks.LinearTrunk(), decoder, likelihood, None, scaling.encoder_input)
    x = jnp.array([[jnp.nan, 1], [0, jnp.nan], [jnp.nan, jnp.nan]])

    def compute_gradient(key):
        model = Model.init(registry.build(spec, parts), key)
        phase = bind_phases(model, Objective(10), 10, lambda *_: optax.sgd(0.1))[-1]
        losses = [player.loss for player in phase.players]
        return jax.value_and_grad(
            lambda params: sum(each(params, {}, make_batch(x, key)).loss.sum() for each in losses)
        )(model.params)

    chex.assert_tree_all_finite(jax.jit(compute_gradient)(jax.random.key(0)))
