import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from gpvae_jax import losses
from gpvae_jax.networks import GaussianHead, GPHead

KEY = jax.random.key(0)
FEATURES = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)


def compute_loss(moments, weight_kl):
    log_likelihood = moments.marginal.log_prob(FEATURES[:, :2])
    return -losses.elbo(log_likelihood, losses.averaged_kl(moments), weight_kl / 100).mean()


def assert_every_array_changed(old, new):
    assert all(jax.tree.leaves(jax.tree.map(lambda a, b: np.any(a != b), old, new)))


@pytest.mark.parametrize("covariance", ["diagonal", "low-rank", "full"])
def test_linen_trains_the_gp_weights(covariance):
    head = GPHead(2, covariance, rank=1)

    @jax.jit
    def take_step(key):
        old = head.init(key, FEATURES)
        gradient = jax.grad(head.apply)(
            old, method=lambda head: compute_loss(head(FEATURES), head.weight_kl())
        )
        return old, jax.tree.map(lambda leaf, slope: leaf - 0.005 * slope, old, gradient)

    old, new = jax.device_get(take_step(KEY))
    assert_every_array_changed(old["params"]["gp_weights"], new["params"]["gp_weights"])


def test_nnx_trains_gp_weights_whose_arrays_are_params():
    class Encoder(nnx.Module):
        def __init__(self):
            self.gp = nnx.data(jax.tree.map(nnx.Param, losses.GPWeights.init(KEY, 2, 3)))

        def __call__(self):
            weights, ones = nnx.as_pure(self.gp), jnp.ones((5, 2))
            moments = losses.gp_moments(weights, ones, ones, 0.1 * FEATURES, 0.01 * FEATURES)
            return compute_loss(moments, losses.weight_kl(weights))

    @nnx.jit
    def take_step(encoder, optimizer):
        optimizer.update(encoder, nnx.grad(Encoder.__call__)(encoder))

    encoder = Encoder()
    old = jax.device_get(nnx.as_pure(encoder.gp))
    optimizer = nnx.Optimizer(encoder, optax.adam(0.01), wrt=nnx.Param)
    for _ in range(2):  # The second step uses the optimizer state that the first one wrote.
        take_step(encoder, optimizer)
    assert_every_array_changed(old, jax.device_get(nnx.as_pure(encoder.gp)))


def test_the_head_starts_at_its_base_and_scales_separate_features():
    head = GPHead(2, initial_variance=1.0)

    @jax.jit
    def run(key):
        moments, variables = head.init_with_output(key, FEATURES, np.ones((5, 4)), np.ones((5, 4)))
        base = GaussianHead(2).apply({"params": variables["params"]["base"]}, FEATURES)
        return moments, base.mean, base.std, head.apply(variables, method="weight_kl")

    moments, mean, std, weight_kl = run(KEY)
    expected = losses.GPMoments(mean, np.full((5, 2), 4e-2), std, np.full((5, 2), 4e-4))
    chex.assert_trees_all_close(moments, expected, rtol=1e-5)
    assert weight_kl == 0


def test_weight_kl_before_the_first_call_is_an_error():
    with pytest.raises(ValueError, match="Call it on features"):
        GPHead(2).init(KEY, method="weight_kl")
