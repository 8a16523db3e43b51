"""`jax.export` with a symbolic batch size."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpvae_jax import distributions, keys, losses, networks
from gpvae_jax.distributions import Gaussian, likelihoods
from gpvae_jax.networks import adversaries, samplers, trunks
from gpvae_jax.networks.conv import convolve, convolve_transposed

KEY = jax.random.key(0)


def assert_exports(function, *example_shape):
    """Exports for all three platforms, and compares with `jit` at two batch sizes."""
    flat = jax.jit(lambda batch: jax.tree.leaves(function(batch)))
    spec = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *example_shape), jnp.float32)
    exported = jax.export.export(flat, platforms=("cpu", "cuda", "tpu"))(spec)
    for size in (1, 3):
        batch = np.random.default_rng(size).normal(size=(size, *example_shape)).astype(np.float32)
        chex.assert_trees_all_close(exported.call(batch), flat(batch), rtol=1e-4, atol=1e-4)


def apply_module(module, *args):
    """Applies a module with random weights from NumPy, which need no compilation."""
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(module.init, KEY, *args)
    variables = jax.tree.map(lambda leaf: np.float32(random.normal(0, 0.2, leaf.shape)), shapes)
    return module.apply(variables, *args)


def test_trunks_export(monkeypatch):
    monkeypatch.setattr(trunks, "get_image_slice_size", lambda _: 1)  # `jit` slices three images.
    modules = networks.ConvTrunk((5, 2), 3), networks.MLPTrunk((3,), True), networks.LinearTrunk()
    assert_exports(lambda x: [apply_module(module, x) for module in modules], 5, 4, 1)


def test_decoders_heads_and_adversaries_export():
    def apply_all(z):
        decoders_and_heads = [
            networks.ConvDecoder((5, 4, 1), (5, 2), 3),
            networks.LinearDecoder((2, 3)),
            networks.MLPDecoder((2, 3), (3,), True),
            networks.GaussianHead(2),
            networks.GPHead(2, "low-rank"),
        ]
        adversary_types = [
            adversaries.InnerProductAdversary,
            adversaries.LatentAdversary,
            adversaries.ResidualAdversary,
        ]
        outputs = [apply_module(module, z) for module in decoders_and_heads]
        return outputs, [apply_module(cls(3, 1), z, jnp.stack([z, -z])) for cls in adversary_types]

    assert_exports(apply_all, 2)


def test_samplers_export():
    modules = samplers.BasisSampler(2, bases=2), samplers.NoiseSampler(2, width=3)

    def apply_all(x):
        return [apply_module(module, x, keys.content_keys(KEY, x), KEY) for module in modules]

    assert_exports(apply_all, 3)


@pytest.mark.parametrize(("channels", "features"), [(1, 8), (5, 2)])
def test_the_convolution_exports_with_its_gradients_and_under_vmap(channels, features):
    kernel = np.float32(np.random.default_rng(0).normal(0, 0.2, (4, 4, channels, features)))

    def compute_loss(images, kernel):
        return jnp.sin(convolve_transposed(convolve(images, kernel), kernel, (3, 4))).sum()

    def differentiate(images):
        per_example = jax.vmap(jax.grad(compute_loss, 1), (0, None))(images[:, None], kernel)
        return jax.value_and_grad(compute_loss, (0, 1))(images, kernel), per_example

    assert_exports(differentiate, 3, 4, channels)


def test_keys_export():
    def sample(x):
        derived = keys.fold_each(keys.split_each(keys.content_keys(KEY, x))[1], 7)
        return keys.draw(jax.random.normal, derived, x.shape)

    assert_exports(sample, 2, 2)


def test_distributions_and_losses_export():
    def evaluate(x):
        base = Gaussian(x, jnp.exp(x))
        layer = jax.tree.map(
            lambda leaf: np.full(leaf.shape, 0.1, np.float32),
            jax.eval_shape(lambda: distributions.MaskedLayer.init(KEY, 2, 2, 4)),
        )
        posteriors = [
            distributions.HouseholderFlow(base, x[None]),
            distributions.AutoregressiveFlow(base, x, (layer,)),
            distributions.Mixture.of(x.T, [base, base]),
        ]
        priors = Gaussian.standard(2), distributions.FullRankGaussian(jnp.ones(2), jnp.eye(2))
        kl = losses.averaged_kl(losses.GPMoments(x, x**2, x, x**2))
        return (
            [q.sample_and_log_prob(KEY) for q in posteriors],
            [q.log_prob(x) for q in (base, *posteriors, *priors)],
            losses.elbo(likelihoods.gaussian(0.5).log_prob({}, x, -x).sum(axis=1), kl),
            losses.importance_weighted_bound(x, -x),
        )

    assert_exports(evaluate, 2)
