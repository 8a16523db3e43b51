import re

import jax
import jaxtyping
import numpy as np
import pytest
from jaxtyping import Array, Float

from gpvae_jax import inference, keys, losses, networks
from gpvae_jax.distributions import (
    AutoregressiveFlow,
    FullRankGaussian,
    Gaussian,
    HouseholderFlow,
    MaskedLayer,
    Mixture,
    ShapeError,
)
from gpvae_jax.losses import GPMoments, GPWeights
from tests.shape_checks import check_annotations

KEY = jax.random.key(0)
SQUARE, ROW, ONE = np.ones((3, 3)), np.ones(3), np.ones(1)
PRIOR, BATCH = Gaussian(ROW, ROW), Gaussian(SQUARE, SQUARE)


def assert_shape_error(function, message):
    with jax.numpy_rank_promotion("allow"), pytest.raises(ShapeError, match=re.escape(message)):
        jax.eval_shape(function)


def call_gp_moments(*arrays):
    return losses.gp_moments(GPWeights.init(KEY, 3, 3), *arrays)


def make_flow(context):
    return AutoregressiveFlow(PRIOR, context, (MaskedLayer.init(KEY, 3, 3, 4),))


@pytest.mark.usefixtures("unchecked_annotations")
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("variance", losses.gaussian_kl),
        ("variance", losses.expected_log_square),
        ("log_posterior", losses.importance_weighted_bound),
        ("logits", losses.bernoulli_log_prob),
        ("log_rate", losses.poisson_log_prob),
        ("on_contrast", losses.adversary_loss),
        ("kl", losses.elbo),
        ("variance", lambda a, b: losses.gaussian_log_prob(a, a, b)),
        ("location", lambda a, b: losses.logistic_log_prob(a, b, a)),
        ("log_dispersion", lambda a, b: losses.negative_binomial_log_prob(a, a, b)),
        ("variance", lambda a, b: losses.sampled_log_square(KEY, a, b)),
        ("z", lambda a, b: losses.standardize(b, Gaussian(a, a))),
        ("scale", lambda a, b: losses.averaged_kl(GPMoments(a, a, b, a))),
        ("std", lambda a, b: call_gp_moments(a, b, a, a)),
        ("scale_features", lambda a, b: call_gp_moments(a, a, a, b)),
        ("variance", lambda a, b: Gaussian(a, b).sample(KEY)),
        ("z", lambda a, b: Gaussian(a, a).log_prob(b)),
        ("cholesky", lambda a, b: FullRankGaussian(a[0], b).sample(KEY)),
    ],
)
@pytest.mark.parametrize("shape", [(3, 1), (1, 3), (3,), (1,)])
def test_a_shape_that_would_broadcast_is_an_error_that_names_the_argument(name, function, shape):
    message = f"{name} has shape {shape}; expected (3, 3)"
    assert_shape_error(lambda: function(SQUARE, np.ones(shape)), message)


SHAPE_ERRORS = {
    "kl has shape (3, 3); expected (1, d)": lambda: losses.elbo(ONE, SQUARE),
    "kl has shape (3, 3); expected (d,)": lambda: losses.elbo(0.0, SQUARE),
    "weight_kl has shape (3,); expected ()": lambda: losses.elbo(ROW, SQUARE, ROW),
    "ratio has shape (1,); expected (3,)": lambda: losses.adaptive_contrast_kl(
        SQUARE, BATCH, ROW, ONE
    ),
    "z has shape (8, 1); expected (8, 3)": lambda: PRIOR.log_prob(np.ones((8, 1))),
    "z has shape (); expected (3,)": lambda: PRIOR.log_prob(1.0),
    "z has shape (3, 3, 3); expected (3, 3)": lambda: BATCH.log_prob(np.ones((3, 3, 3))),
    "logits has shape (1,); expected (3,)": lambda: Mixture(ONE, BATCH).log_prob(ROW),
    "normals has shape (3,); expected (reflections, 3)": lambda: HouseholderFlow(
        PRIOR, ROW
    ).log_prob(ROW),
    "context has shape (3, 3); expected (3,)": lambda: make_flow(SQUARE).sample(KEY),
    "posterior.mean has shape (3, 3); expected (d,)": lambda: inference.refine(KEY, np.sum, BATCH),
    "start.log_prob(z) has shape (3,); expected ()": lambda: inference.ais(KEY, np.sum, BATCH),
    "true_z has shape (1,); expected (3,)": lambda: inference.bdmc(KEY, np.sum, PRIOR, ONE),
    "means has shape (3,); expected (examples, d)": lambda: inference.active_units(ROW),
    "second has shape (3,); expected (m, 3)": lambda: inference.nearest_neighbour_kl(SQUARE, ROW),
}


@pytest.mark.usefixtures("unchecked_annotations")
@pytest.mark.parametrize("message", SHAPE_ERRORS)
def test_a_shape_error_states_the_expected_shape(message):
    assert_shape_error(SHAPE_ERRORS[message], message)


@pytest.mark.usefixtures("unchecked_annotations")
@pytest.mark.parametrize("name", ["importance_bounds", "refine", "best_fit", "ais"])
def test_a_log_joint_must_return_a_scalar(name):
    message = "log_joint(z) has shape (3,); expected ()"
    assert_shape_error(lambda: getattr(inference, name)(KEY, lambda z: -(z**2), PRIOR), message)


def test_a_shape_error_is_caught_like_a_chex_assertion():
    assert issubclass(ShapeError, AssertionError)


@pytest.mark.parametrize(
    "function",
    [
        lambda: keys.example_keys(KEY, np.zeros((2, 2), int)),
        lambda: PRIOR.log_prob_of_noise(np.ones(())),
        lambda: losses.averaged_kl(GPMoments(ROW, ROW, ONE, ROW)),
        lambda: inference.active_units(ROW),
        lambda: networks.LinearDecoder((2,)).init(KEY, ROW),
    ],
)
def test_the_import_hook_checks_each_package(function):
    with pytest.raises(jaxtyping.TypeCheckError):
        function()


def test_a_wrong_return_annotation_is_caught():
    @jaxtyping.jaxtyped(typechecker=check_annotations)
    def sum_rows(x: Float[Array, "n d"]) -> tuple[Float[Array, "d"], int]:
        return x.sum(axis=1), 0

    with pytest.raises(jaxtyping.TypeCheckError, match="return value"):
        sum_rows(np.ones((2, 3)))
