import functools

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import test_util
from scipy import stats

from gpvae_jax import losses, networks, training
from gpvae_jax.distributions import FullRankGaussian, Gaussian, likelihoods
from gpvae_jax.errors import InputError
from gpvae_jax.losses import ElboTerms
from gpvae_jax.methods import GPVAE, VAE, Model, Objective, registry
from gpvae_jax.methods.autoregressive import InverseAutoregressive
from gpvae_jax.methods.core.phases import bind_phases
from gpvae_jax.methods.householder import Householder
from gpvae_jax.methods.recursive_mixture import RecursiveMixture
from gpvae_jax.methods.residual_gp import ResidualGP
from gpvae_jax.methods.semi_amortized import SemiAmortized
from gpvae_jax.training import Batch, Phase, Player
from gpvae_jax.training.gradients import compute_mean_gradient
from tests.synthetic_data import LinearModel, clearly_below, small_parts, within_errors

KEY = jax.random.key(0)
LINEAR = LinearModel.random(d=4, values=8)


def init_model(method):
    return jax.jit(functools.partial(Model.init, method))(KEY)


def repeat_example(x, count):
    return Batch(jnp.tile(x[None], (count, 1)), jax.random.split(KEY, count), KEY, jnp.array(0))


def make_linear_parts():
    decoder = networks.Functional(lambda *_: {}, lambda _, z: z @ LINEAR.loadings)
    parts = {"trunk": networks.LinearTrunk(), "likelihood": likelihoods.gaussian(LINEAR.variance)}
    return small_parts(8, 4, decoder=decoder, frozen_decoder=True, **parts)


def test_warm_up_weight_and_free_bits_change_the_loss_and_not_the_reported_elbo():
    terms = ElboTerms(jnp.array([-10.0]), jnp.array([[0.25, 3.0]]), 0.5)
    objective = Objective(100, kl_weight=2, warmup_steps=4, free_bits=1)
    early, late = (objective.outcome(terms, jnp.array(step)) for step in (0, 9))
    assert (early.loss[0], late.loss[0], early.metrics["elbo"][0]) == (12.5, 18.5, -13.75)


def test_free_bits_floor_the_batch_mean_of_each_dimension():
    def compute_loss(kl):
        terms = ElboTerms(jnp.zeros(2), kl)
        return Objective(100, free_bits=1).outcome(terms, jnp.array(0)).loss.mean()

    # The first dimension's mean is above the floor, and the second's below it.
    value, gradient = jax.value_and_grad(compute_loss)(jnp.array([[0.0, 0.0], [3.0, 1.5]]))
    assert value == 1.5 + 1
    np.testing.assert_array_equal(gradient, [[0.5, 0], [0.5, 0]])


@pytest.mark.parametrize("max_reward", [0.0, 500.0])
def test_a_recursive_component_is_rewarded_for_its_kl_from_the_mixture_so_far(max_reward):
    method = RecursiveMixture(make_linear_parts(), 2, max_reward=max_reward)
    x, variables = jnp.asarray(LINEAR.simulate(1)[1][0]), init_model(method).variables
    first, new = method.apply(variables, method=lambda m: [each(x) for each in m.encoder])
    batch = repeat_example(x, 20_000)
    loss = method.apply(variables, batch, Objective(1), k=1, method="component_loss").loss
    z = np.random.default_rng(0).normal(new.mean, new.std, (10**6, 4))
    log_ratio = stats.norm.logpdf(z, new.mean, new.std) - stats.norm.logpdf(
        z, first.mean, first.std
    )
    elbo = LINEAR.log_evidence(x) - LINEAR.kl_to_posterior(x, new)
    reward = np.minimum(log_ratio.sum(axis=1), max_reward).mean()
    assert within_errors(-loss, elbo + reward)


def test_dropout_has_its_rate_and_a_new_mask_in_each_slice_and_is_off_in_scoring():
    class Dropped(VAE):
        @nn.compact
        def drop(self, x):
            return nn.Dropout(0.25, deterministic=not self.has_rng("dropout"))(x)

        def loss(self, batch, objective):
            return training.Outcome(self.drop(jnp.ones(len(batch.x))))

    model = init_model(Dropped(small_parts()))
    params = model.variables["params"]
    (phase,) = bind_phases(model, Objective(1), 1, lambda *_: None, slice_size=500)
    batch = repeat_example(jnp.ones(4), 1000)
    _, outcome = compute_mean_gradient(phase.players[0], params, {}, batch, jnp.ones(1000, bool))
    is_dropped = np.reshape(outcome.loss == 0, (2, 500))
    assert within_errors(is_dropped.ravel(), 0.25)
    assert within_errors(is_dropped[0] & is_dropped[1], 0.25**2)
    assert model.method.apply(model.variables, jnp.ones(50), method="drop").all()


def test_a_player_that_owns_an_unknown_name_is_refused():
    class Misspelt(VAE):
        def stages(self):
            return [Phase([Player("model", VAE.loss, ("encoder", "decodr"))])]

    with pytest.raises(InputError, match="'model' owns 'decodr', but the method has only decoder"):
        bind_phases(init_model(Misspelt(small_parts())), Objective(1), 1, lambda *_: None)


def test_the_gp_objective_shares_the_weight_kl_over_the_training_set():
    model, batch = (
        init_model(GPVAE(small_parts(), initial_variance=0.01)),
        repeat_example(jnp.ones(4), 3),
    )
    terms = model.method.apply(model.variables, batch, Objective(5000), method="terms")
    moments = model.method.apply(model.variables, batch.x, method="moments")
    weight_kl = 2 * 2 * 8 * 0.5 * (0.01 - 1 - np.log(0.01))
    assert terms.weight_kl == pytest.approx(weight_kl / 5000, rel=1e-5)
    np.testing.assert_allclose(terms.kl, losses.averaged_kl(moments), rtol=1e-5)
    trunks = [
        model.variables["params"][name]["trunk"] for name in ("mean_features", "scale_features")
    ]
    assert not np.allclose(*(trunk["Dense_0"]["kernel"] for trunk in trunks))


def test_a_sampled_kl_to_an_own_prior_matches_the_closed_form():
    mean, std = jnp.array([1.0, -1.0]), jnp.array([2.0, 0.5])
    closed, sampled = (
        GPVAE(small_parts(prior=prior))
        for prior in (Gaussian(mean, std**2), FullRankGaussian(mean, jnp.diag(std)))
    )
    variables, batch = init_model(closed).variables, repeat_example(jnp.ones(4), 20_000)
    exact, estimate = (
        each.apply(variables, batch, Objective(1), method="terms").kl.sum(-1)
        for each in (closed, sampled)
    )
    assert within_errors(estimate, exact[0])


def test_a_decoder_of_the_wrong_shape_is_refused():
    with pytest.raises(InputError, match=r"gives shape \(1,\).* needs \(4,\)"):
        init_model(VAE(small_parts(decoder=nn.Dense(1))))


def test_semi_amortized_steps_raise_the_elbo_and_training_differentiates_through_them():
    x, parts = jnp.asarray(LINEAR.simulate(1)[1][0]), make_linear_parts()
    variables, batch = init_model(VAE(parts)).variables, repeat_example(x, 50)
    start = Model(VAE(parts), variables).posterior(x, KEY)
    ends = Model(SemiAmortized(parts, 8), variables).posterior(batch.x, batch.keys)
    gaps = [
        LINEAR.kl_to_posterior(x, Gaussian(*pair))
        for pair in zip(ends.mean, ends.variance, strict=True)
    ]
    assert clearly_below(gaps, LINEAR.kl_to_posterior(x, start))
    assert np.linalg.norm(ends.mean - start.mean[None], axis=1).max() <= 8 * 1e-3 * 20 + 1e-6

    with jax.enable_x64():
        method = SemiAmortized(small_parts(), 2, step_size=0.05)
        variables = jax.tree.map(lambda leaf: leaf.astype(float), init_model(method).variables)
        loss = jax.jit(
            lambda v: method.apply(
                v, repeat_example(jnp.ones(4), 2), Objective(1), method="loss"
            ).loss.sum()
        )
        test_util.check_grads(loss, (variables,), order=1, modes=["rev"])


def test_the_recursive_mixture_starts_as_copies_with_small_weights():
    method = RecursiveMixture(small_parts(), 3)
    params = method.stages()[1].enter(init_model(method).variables["params"])
    q = Model(method, {"params": params}).posterior(jnp.ones(4), KEY)
    np.testing.assert_array_equal(q.components.mean, [q.components.mean[0]] * 3)
    weights = np.exp(q.logits)
    assert weights.sum() == pytest.approx(1)
    assert np.all((weights[1:] > 0.0009) & (weights[1:] < 0.1))
    order = [player.name for player in method.stages()[1].players]
    assert order == ["model", "encoder_1", "share_1", "encoder_2", "share_2"]


def test_the_recursive_mixture_trains_its_first_encoder_and_its_decoder_on_different_elbos():
    method, batch = RecursiveMixture(small_parts(), 2), repeat_example(jnp.ones(4), 3)
    params = init_model(method).variables["params"]

    def gradient(name, **more):
        def loss(params):
            return method.apply(
                {"params": params}, batch, Objective(1), method=name, **more
            ).loss.sum()

        return jax.jit(jax.grad(loss))(params)

    both, plain, mixed = gradient("loss"), gradient("plain_loss"), gradient("weight_loss", k=1)
    chex.assert_trees_all_close(both["encoder_0"], plain["encoder_0"], atol=1e-5)
    chex.assert_trees_all_close(both["decoder"], mixed["decoder"], atol=1e-5)


@pytest.mark.parametrize(("kind", "depth"), [(Householder, 4), (InverseAutoregressive, 2)])
def test_flows_close_the_diagonal_gaussians_approximation_gap(kind, depth):
    method, x = kind(make_linear_parts(), depth), LINEAR.simulate(6000)[1].astype(np.float32)
    params, schedule = init_model(method).variables["params"], training.Schedule(4000, 128, 150)
    phases = bind_phases(
        Model(method, {"params": params}),
        Objective(4000),
        schedule.steps,
        lambda _, steps: training.default_optimizer(steps, 0.01),
    )
    *_, (state, _) = training.train(
        KEY, phases, training.initial_state(phases, params, {}), training.blocks(x[:4000], schedule)
    )
    model, held_out = Model(method, {"params": state.params}), x[4000:]
    z, log_prob = model.posterior(held_out, KEY).sample_and_log_prob(KEY)
    gap = np.mean(LINEAR.log_evidence(held_out) - (model.log_joint(held_out, z) - log_prob))
    assert -0.02 < gap < 0.2 * LINEAR.kl_to_posterior(x[0], LINEAR.best_diagonal(x[0]))


def test_names_carry_their_options():
    assert (
        registry.parse_spec("sa:4,step_size=0.01").spec == "sa:steps=4,step_size=0.01,max_norm=20.0"
    )
    for name in registry.BUILT_IN:
        choice = registry.parse_spec(name)
        assert registry.parse_spec(choice.spec) == choice
        assert registry.get_factory_name(choice.factory) == name


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("gp", "no method 'gp'. Choose from vae"),
        ("sa:0", "steps of method sa cannot be '0'"),
        ("vae:2", "It takes none"),
        ("gpvae:colour=red", "Its options are covariance"),
        ("no_such_module:thing", "cannot be imported"),
    ],
)
def test_wrong_names_are_explained(spec, message):
    with pytest.raises(InputError, match=message):
        registry.parse_spec(spec)


def test_the_residual_gp_starts_with_a_step_up_the_exact_gradient_and_anchors_its_initial_mean():
    parts, batch = make_linear_parts(), repeat_example(jnp.linspace(-1, 1, 8), 1)
    model = init_model(ResidualGP(parts))
    base = model.method.apply(model.variables, batch.x, method=lambda m, x: m.encoder(x))
    b, c, x = (np.asarray(each[0], np.float64) for each in (base.mean, base.std, batch.x))
    gradient_at_mean = LINEAR.loadings @ ((x - b @ LINEAR.loadings) / LINEAR.variance) - b
    step = c * gradient_at_mean / np.sqrt(1 + np.mean((c * gradient_at_mean) ** 2) / 64)
    np.testing.assert_allclose(model.posterior(batch.x, KEY).mean[0], b + 0.4 * c * step, rtol=1e-4)

    def loss_and_gradient(anchor):
        def loss(variables):
            method = ResidualGP(parts, anchor=anchor)
            return method.apply(variables, batch, Objective(100), method="loss").loss[0]

        value, gradient = jax.jit(jax.value_and_grad(loss))(model.variables)
        params = gradient["params"]
        return value, np.stack([params["encoder"]["head"]["mean"]["bias"], params["offset"]])

    (free, free_gradient), (held, held_gradient) = map(loss_and_gradient, (0.0, 1.0))
    assert held == pytest.approx(free)
    # The offset moves the codes as the bias does, but the anchor does not affect it.
    np.testing.assert_allclose(free_gradient[1], free_gradient[0], rtol=1e-3, atol=1e-3)
    expected = [gradient_at_mean, 0 * gradient_at_mean]
    np.testing.assert_allclose(free_gradient - held_gradient, expected, rtol=1e-3, atol=1e-3)


def test_phases_that_end_before_training_does_are_refused():
    class Short(VAE):
        def stages(self):
            return [
                Phase([Player("first", VAE.loss)], 0.25),
                Phase([Player("second", VAE.loss)], 3),
            ]

    with pytest.raises(InputError, match="cover 5 of 8 steps"):
        bind_phases(init_model(Short(small_parts())), Objective(1), 8, lambda *_: None)
