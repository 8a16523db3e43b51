"""Normalizing flows whose base distribution is a diagonal Gaussian."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gpvae_jax.distributions.base import Posterior
from gpvae_jax.distributions.gaussian import Gaussian
from gpvae_jax.distributions.shapes import check_shapes, map_log_prob
from gpvae_jax.keys import Key

# sigmoid(2) = 0.88: a new flow is near the identity, yet its gates are not saturated.
_GATE_BIAS = 2.0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class HouseholderFlow(Posterior):
    """A Gaussian reflected in a sequence of hyperplanes, which preserves volume.

    The hyperplanes pass through the mean. That is the same family as reflecting about the origin,
    but a change of a normal then rotates the posterior without moving its mean.

    Attributes:
        base: the Gaussian, over codes of shape `(*batch, d)`.
        normals: the hyperplanes' normal vectors, of shape `(reflections, *batch, d)`.
    """

    base: Gaussian
    normals: Float[Array, "reflections *batch d"]

    def transform(self, z: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
        """Applies the reflections.

        Args:
            z: samples of the base, of shape `(*batch, d)`.

        Returns:
            The reflected codes, of shape `(*batch, d)`.
        """
        check_shapes(self.base.mean.shape, z=z)
        check_shapes(("reflections", *z.shape), normals=self.normals)
        z = z - self.base.mean
        for normal in self.normals:
            squared_norm = jnp.sum(normal**2, axis=-1, keepdims=True)
            squared_norm = jnp.where(squared_norm > 0, squared_norm, 1)  # Zero is the identity.
            z = z - 2 * normal * jnp.sum(normal * z, axis=-1, keepdims=True) / squared_norm
        return self.base.mean + z

    def sample_and_log_prob(self, key: Key) -> tuple[Array, Array]:
        z, log_prob = self.base.sample_and_log_prob(key)
        return self.transform(z), log_prob

    def log_prob(self, z: Array) -> Array:
        invert = HouseholderFlow(self.base, self.normals[::-1]).transform
        return map_log_prob(lambda z: self.base.log_prob(invert(z)), z, self.base.mean.shape)

    def free_parameters(self) -> Any:
        return self.base.free_parameters(), self.normals

    def with_free_parameters(self, parameters: Any) -> Self:
        base, normals = parameters
        return type(self)(self.base.with_free_parameters(base), normals)


class MaskedLayer(NamedTuple):
    """One autoregressive step, z ← s·z + (1 − s)·m.

    Coordinate j of m and s depends on the context and on the coordinates of z before j.

    Attributes:
        from_code: the weights from z to the hidden units, of shape `(d, hidden)`.
        from_context: the weights from the context to them, of shape `(context, hidden)`.
        hidden_bias: the bias of the hidden units, of shape `(hidden,)`.
        from_hidden: the weights from them to m and the logit of s, of shape `(hidden, 2 * d)`.
        direct: the weights from z to those outputs, of shape `(d, 2 * d)`.
        output_bias: the bias of the outputs, of shape `(2 * d,)`.
    """

    from_code: Float[Array, "d hidden"]
    from_context: Float[Array, "context hidden"]
    hidden_bias: Float[Array, "hidden"]
    from_hidden: Float[Array, "hidden 2*d"]
    direct: Float[Array, "d 2*d"]
    output_bias: Float[Array, "2*d"]

    @classmethod
    def init(cls, key: Key, d: int, context: int, hidden: int) -> "MaskedLayer":
        """Initializes a layer near the identity.

        Args:
            key: a single key.
            d: the latent dimension.
            context: the length of the context.
            hidden: the number of hidden units.

        Returns:
            The layer's weights.
        """
        code_key, context_key, output_key = jax.random.split(key, 3)
        scaled_normal = jax.nn.initializers.variance_scaling(1, "fan_in", "normal")
        return cls(
            from_code=scaled_normal(code_key, (d, hidden)),
            from_context=scaled_normal(context_key, (context, hidden)),
            hidden_bias=jnp.zeros(hidden),
            from_hidden=0.1 * scaled_normal(output_key, (hidden, 2 * d)),
            direct=jnp.zeros((d, 2 * d)),
            output_bias=jnp.zeros(2 * d),
        )

    def forward(
        self, z: Float[Array, "*batch d"], context: Float[Array, "... c"], reverse: bool
    ) -> tuple[Float[Array, "*batch d"], Float[Array, "*batch"]]:
        """Applies the step.

        Args:
            z: codes of shape `(*batch, d)`.
            context: the conditioning input, of shape `(*batch, context)` or `(context,)`.
            reverse: whether the coordinates are ordered from last to first.

        Returns:
            The new codes, of shape `(*batch, d)`, and the log-determinants, of shape `(*batch,)`.
        """
        target, logit = self._compute_gate(z, context, reverse)
        output = jax.nn.sigmoid(logit) * z + jax.nn.sigmoid(-logit) * target
        return output, jax.nn.log_sigmoid(logit).sum(axis=-1)

    def inverse(
        self, moved: Float[Array, "*batch d"], context: Float[Array, "... c"], reverse: bool
    ) -> Float[Array, "*batch d"]:
        """Inverts the step in d iterations, each of which solves for one more coordinate.

        Args:
            moved: an output of `forward`, of shape `(*batch, d)`.
            context: the conditioning input, of shape `(*batch, context)` or `(context,)`.
            reverse: whether the coordinates are ordered from last to first.

        Returns:
            The codes that `forward` maps to `moved`, of shape `(*batch, d)`.
        """

        def iterate(_: int, z: Array) -> Array:
            target, logit = self._compute_gate(z, context, reverse)
            return (moved - jax.nn.sigmoid(-logit) * target) / jax.nn.sigmoid(logit)

        return jax.lax.fori_loop(0, moved.shape[-1], iterate, moved)

    def _compute_gate(self, z: Array, context: Array, reverse: bool) -> tuple[Array, Array]:
        """The target m and the logit of the gate s."""
        d, hidden_size = self.from_code.shape
        check_shapes((*z.shape[:-1], d), z=z)
        batch_shape = z.shape[:-1] if context.ndim > 1 else ()
        check_shapes((*batch_shape, self.from_context.shape[0]), context=context)
        order = np.arange(d)[::-1] if reverse else np.arange(d)
        output_order = np.tile(order, 2)
        # A unit of degree k depends on the first k coordinates. Units of degree 0 depend on the
        # context alone, and connect it to the first coordinate.
        degree = np.arange(hidden_size) % d
        hidden = z @ (self.from_code * np.less.outer(order, degree)) + context @ self.from_context
        hidden = jax.nn.elu(hidden + jnp.broadcast_to(self.hidden_bias, hidden.shape))
        output = hidden @ (self.from_hidden * np.less_equal.outer(degree, output_order))
        output += z @ (self.direct * np.less.outer(order, output_order))
        target, logit = jnp.split(output + jnp.broadcast_to(self.output_bias, output.shape), 2, -1)
        return target, logit + _GATE_BIAS


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AutoregressiveFlow(Posterior):
    """An inverse autoregressive flow, whose order of coordinates reverses from layer to layer.

    Attributes:
        base: the Gaussian, over codes of shape `(*batch, d)`.
        context: each example's conditioning input, of shape `(*batch, context)`.
        layers: the steps, which all examples share.
    """

    base: Gaussian
    context: Float[Array, "*batch context"]
    layers: tuple[MaskedLayer, ...]

    def transform(
        self, z: Float[Array, "*batch d"]
    ) -> tuple[Float[Array, "*batch d"], Float[Array, "*batch"]]:
        """Applies the layers.

        Args:
            z: samples of the base, of shape `(*batch, d)`.

        Returns:
            The new codes, of shape `(*batch, d)`, and the log-determinants, of shape `(*batch,)`.
        """
        total = jnp.zeros(z.shape[:-1])
        for depth, layer in enumerate(self.layers):
            z, log_determinant = layer.forward(z, self.context, reverse=depth % 2 == 1)
            total += log_determinant
        return z, total

    def sample_and_log_prob(self, key: Key) -> tuple[Array, Array]:
        base_z, log_prob = self.base.sample_and_log_prob(key)
        z, log_determinant = self.transform(base_z)
        return z, log_prob - log_determinant

    def log_prob(self, z: Array) -> Array:
        def compute_log_prob(z: Array) -> Array:
            for depth, layer in reversed(list(enumerate(self.layers))):
                z = layer.inverse(z, self.context, reverse=depth % 2 == 1)
            return self.base.log_prob(z) - self.transform(z)[1]

        return map_log_prob(compute_log_prob, z, self.base.mean.shape)

    def free_parameters(self) -> Any:
        return self.base.free_parameters(), self.context

    def with_free_parameters(self, parameters: Any) -> Self:
        base, context = parameters
        return type(self)(self.base.with_free_parameters(base), context, self.layers)
