import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import gpvae_jax
from gpvae_jax import losses, training
from gpvae_jax.distributions import Gaussian
from gpvae_jax.errors import InputError
from gpvae_jax.keys import example_keys
from gpvae_jax.methods import Model, Objective, black_box
from gpvae_jax.methods.avb import AVB, AVBPrior
from gpvae_jax.methods.core.phases import bind_phases
from gpvae_jax.networks import samplers
from gpvae_jax.networks.samplers import Draw
from gpvae_jax.training import Phase
from tests.synthetic_data import small_parts

KEY = jax.random.key(0)
X = np.random.default_rng(0).uniform(-1, 1, (4096, 4)).astype(np.float32)


def known_posterior(x):
    return Gaussian(0.8 * x[..., :2], 0.5 + 0.2 * x[..., 2:])


def with_known_posterior(kind):
    class Known(kind):
        def draw(self, x, key, moment_key=None):
            return Draw(known_posterior(x).sample(key), known_posterior(x))

    return Known


def train_one_player(method, name, epochs):
    params = jax.jit(functools.partial(Model.init, method))(KEY).variables["params"]
    schedule = training.Schedule(len(X), 256, epochs)
    optimizer = lambda _, steps: training.default_optimizer(steps, 3e-3)  # noqa: E731
    (phase,) = bind_phases(
        Model(method, {"params": params}), Objective(len(X)), schedule.steps, optimizer
    )
    phases = [Phase(tuple(each for each in phase.players if each.name == name), schedule.steps)]
    state = training.initial_state(phases, params, {})
    *_, (state, metrics) = training.train(KEY, phases, state, training.blocks(X, schedule))
    return params, state.params, metrics


def estimated_and_true_ratio(method, params):
    keys = example_keys(KEY, jnp.arange(len(X)))
    z = known_posterior(X).sample(keys)
    estimate = method.apply(
        {"params": params}, X, Draw(z, known_posterior(X)), method="estimate_kl"
    )
    return estimate, known_posterior(X).log_prob(z) - Gaussian.standard(*z.shape).log_prob(z)


@pytest.mark.parametrize("options", [{"adversary": "residual"}, {}, {"objective": "f-gan"}])
def test_against_the_prior_the_adversary_learns_the_log_ratio_of_each_example(options):
    method = with_known_posterior(AVBPrior)(small_parts(), width=32, **options)
    _, params, metrics = train_one_player(method, "adversary", epochs=120)
    estimate, true = estimated_and_true_ratio(method, params)
    assert np.sqrt(np.mean((estimate - true) ** 2)) < 0.25 * true.std()
    assert abs(metrics["adversary_shortfall"].mean) < 0.06
    assert "keeps up" in method.remarks({name: each.mean for name, each in metrics.items()})[0]


def test_an_untrained_adversary_misses_the_whole_kl():
    method = with_known_posterior(AVBPrior)(small_parts(), width=32, adversary_pace=1e-9)
    params = Model.init(method, KEY).variables
    batch = training.Batch(X, jax.random.split(KEY, len(X)), KEY, jnp.array(0))
    shortfall = method.apply(params, batch, Objective(1), method="adversary_loss").metrics[
        "adversary_shortfall"
    ]
    q = known_posterior(X)
    assert shortfall.mean() == pytest.approx(
        float(losses.gaussian_kl(q.mean, q.variance).sum(-1).mean()), abs=0.1
    )
    for missed, accuracy in [(3.0, 0.9), (-11.0, 0.999)]:
        (remark,) = method.remarks({"adversary_shortfall": missed, "adversary_accuracy": accuracy})
        assert "lags" in remark


def test_with_adaptive_contrast_a_gaussian_leaves_the_adversary_at_zero():
    method = with_known_posterior(AVB)(small_parts(), width=32)
    _, params, _ = train_one_player(method, "adversary", epochs=40)
    estimate, true = estimated_and_true_ratio(method, params)
    assert np.sqrt(np.mean((estimate - true) ** 2)) < 0.05


@pytest.mark.parametrize("name", ["adversary", "model"])
def test_neither_player_changes_the_others_parameters(name):
    before, after, _ = train_one_player(AVB(small_parts(), width=8, bases=2), name, epochs=1)
    for part in before:
        same = jax.tree.all(jax.tree.map(np.array_equal, before[part], after[part]))
        assert same == ((part == "critic") != (name == "adversary")), part


@pytest.mark.parametrize("kind", [samplers.BasisSampler, samplers.NoiseSampler])
def test_a_sampler_reports_the_moments_of_its_own_draws(kind):
    sampler, features = kind(2, moment_draws=20_000), jnp.ones(3)
    random = np.random.default_rng(0)
    variables = jax.tree.map(
        lambda leaf: leaf + 0.15 * random.normal(size=leaf.shape),
        sampler.init(KEY, features, KEY, KEY),
    )
    keys = jax.random.split(KEY, 20_000)
    z = jax.jit(jax.vmap(lambda key: sampler.apply(variables, features, key, KEY).z))(keys)
    moments = sampler.apply(variables, features, KEY, jax.random.key(1)).moments
    np.testing.assert_allclose((z.mean(axis=0) - moments.mean) / moments.std, 0, atol=0.04)
    np.testing.assert_allclose(z.var(axis=0), moments.variance, rtol=0.08)


COVARIANCE = np.array([[1.0, 0.8], [0.8, 1.0]]) * 0.25


def correlated(z):
    return -0.5 * (z - 2) @ np.linalg.inv(COVARIANCE) @ (z - 2) - 1000


@pytest.mark.parametrize(
    ("method", "covariance"),
    [("mean-field", 0.09 * np.eye(2)), ("full-rank", COVARIANCE), ("avb", COVARIANCE)],
)
def test_black_box_samplers_reach_the_best_of_their_family(method, covariance):
    steps = []
    options = {"steps": 1450, "width": 32, "blocks": 1, "batch_size": 128, "learning_rate": 2e-3}
    sampler = gpvae_jax.fit_sampler(
        KEY,
        correlated,
        2,
        method=method,
        on_progress=lambda each: steps.append(each.steps),
        **options,
    )
    z = sampler.sample(KEY, 20_000)
    np.testing.assert_allclose(z.mean(axis=0), 2, atol=0.03)
    np.testing.assert_allclose(np.cov(z.T), covariance, atol=0.02)
    assert steps[-2:] == [1400, 1450]


def test_a_log_density_must_be_a_finite_scalar():
    for log_density in (lambda z: z, lambda z: jnp.log(z).sum()):
        with pytest.raises(InputError, match="one finite number"):
            gpvae_jax.fit_sampler(KEY, log_density, 2)


@pytest.mark.parametrize("moment_gradients", [True, False])
def test_moment_gradients_decide_whether_the_adversary_sees_a_shift(moment_gradients):
    method = AVB(small_parts(), width=8, bases=2, moment_gradients=moment_gradients)
    variables = jax.jit(functools.partial(Model.init, method))(KEY).variables

    def standardize(variables):
        return method.apply(
            variables, method=lambda m: m.get_adversary_input(m.draw(X[0], KEY))
        ).sum()

    def draw(variables):
        return method.apply(variables, X[0], KEY, method="code").sum()

    # The bias of the location is the one whose gradient in z is 1 for both dimensions.
    of_z, of_u = (jax.tree.leaves(jax.jit(jax.grad(f))(variables)) for f in (draw, standardize))
    index = next(i for i, leaf in enumerate(of_z) if np.allclose(np.ravel(leaf)[:2], 1))
    std = Model(method, variables).posterior(X[0], KEY).std
    np.testing.assert_allclose(of_u[index][:2], 0 if moment_gradients else 1 / std, atol=1e-4)


def make_black_box_loss(**options):
    arguments = {"method": "avb-prior", "steps": 100, "width": 4, "blocks": 0, **options}
    settings = black_box.SamplerOptions.from_arguments(
        gpvae_jax.fit_sampler.__kwdefaults__ | arguments
    )
    target = jax.vmap(lambda z: -2 * jnp.sum((z - 1) ** 2))
    params, (_, sampler), draw = black_box._make_adversarial_problem(
        KEY, target, Gaussian.standard(1), settings
    )
    params["adversary"] = jax.tree.map(jnp.zeros_like, params["adversary"])  # So that T is 0.
    keys = jax.random.split(KEY, 64)
    z = np.asarray(draw(params, keys))[:, 0]

    def compute_loss(step, **changes):
        return sampler.loss(params | changes, None, training.Batch(None, keys, KEY, step)).loss

    return compute_loss, -2 * (z - 1) ** 2 - stats.norm.logpdf(z)


@pytest.mark.parametrize(("tempering", "step", "weight"), [(0.4, 9, 0.25), (0.4, 70, 1), (0, 0, 1)])
def test_tempering_moves_the_target_linearly_from_the_start_to_the_density(tempering, step, weight):
    compute_loss, log_ratio = make_black_box_loss(tempering=tempering)
    np.testing.assert_allclose(compute_loss(step), -weight * log_ratio, atol=1e-4)


@pytest.mark.parametrize("informed", [True, False])
def test_an_informed_adversary_adds_the_centred_log_ratio_of_the_target(informed):
    compute_loss, log_ratio = make_black_box_loss(tempering=0, informed=informed)
    added = compute_loss(0, trust=0.5) - compute_loss(0)
    expected = 0.5 * 30 * np.tanh((log_ratio - log_ratio.mean()) / 30)
    np.testing.assert_allclose(added, informed * expected, atol=1e-4)
