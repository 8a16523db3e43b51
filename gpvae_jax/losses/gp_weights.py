"""Λ, the Gaussian posterior over the GP encoder's last-layer weights W and U.

Each covariance form is a scale for every weight, times a correlating factor of order one. Adam
then changes correlations in proportion to the scale, however small that is.
"""

import math
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gpvae_jax.keys import Key

CovarianceForm = Literal["diagonal", "low-rank", "full"]


class DiagonalCovariance(NamedTuple):
    """Σ_j = S_j², where S_j = diag exp(log_scale_j).

    Attributes:
        log_scale: the log standard deviations, of shape `(d, p)`.
    """

    log_scale: Float[Array, "d p"]

    def quadratic_form(self, features: Float[Array, "*batch p"]) -> Float[Array, "*batch d"]:
        """Computes ψᵀ Σ_j ψ for each row j.

        Args:
            features: ψ, of shape `(*batch, p)`.

        Returns:
            The variances of the rows' products with ψ, of shape `(*batch, d)`.
        """
        return features**2 @ jnp.exp(2 * self.log_scale).T

    def trace(self) -> Float[Array, "d"]:
        """Returns tr Σ_j, of shape `(d,)`."""
        return jnp.exp(2 * self.log_scale).sum(axis=-1)

    def log_determinant(self) -> Float[Array, "d"]:
        """Returns log det Σ_j, of shape `(d,)`."""
        return 2 * self.log_scale.sum(axis=-1)


class LowRankCovariance(NamedTuple):
    """Σ_j = S_j (I + F_j F_jᵀ) S_j, with the methods of `DiagonalCovariance`.

    Attributes:
        log_scale: the log diagonals of the S_j, of shape `(d, p)`.
        factor: the F_j, of shape `(d, p, rank)`.
    """

    log_scale: Float[Array, "d p"]
    factor: Float[Array, "d p rank"]

    def quadratic_form(self, features: Float[Array, "*batch p"]) -> Float[Array, "*batch d"]:
        diagonal = DiagonalCovariance(self.log_scale).quadratic_form(features)
        return diagonal + _project_and_square(features, self._scale_factor())

    def trace(self) -> Float[Array, "d"]:
        diagonal = DiagonalCovariance(self.log_scale).trace()
        return diagonal + jnp.sum(self._scale_factor() ** 2, axis=(1, 2))

    def log_determinant(self) -> Float[Array, "d"]:
        # By the matrix determinant lemma, det(I + F Fᵀ) = det(I + Fᵀ F).
        gram = jnp.einsum("dpr,dps->drs", self.factor, self.factor, precision="highest")
        cholesky = jnp.linalg.cholesky(gram + jnp.eye(gram.shape[-1])[None])
        correction = 2 * jnp.log(jnp.diagonal(cholesky, axis1=1, axis2=2)).sum(axis=-1)
        return DiagonalCovariance(self.log_scale).log_determinant() + correction

    def _scale_factor(self) -> Array:
        return jnp.exp(self.log_scale)[:, :, None] * self.factor


class FullCovariance(NamedTuple):
    """Σ_j = L_j S_j² L_jᵀ with unit lower triangular L_j, and the methods of `DiagonalCovariance`.

    Attributes:
        log_scale: the log diagonals of the S_j, of shape `(d, p)`.
        lower: matrices of shape `(d, p, p)` whose entries below the diagonal are those of the L_j.
    """

    log_scale: Float[Array, "d p"]
    lower: Float[Array, "d p p"]

    def quadratic_form(self, features: Float[Array, "*batch p"]) -> Float[Array, "*batch d"]:
        return _project_and_square(features, self._compute_cholesky())

    def trace(self) -> Float[Array, "d"]:
        return jnp.sum(self._compute_cholesky() ** 2, axis=(1, 2))

    def log_determinant(self) -> Float[Array, "d"]:
        return DiagonalCovariance(self.log_scale).log_determinant()

    def _compute_cholesky(self) -> Array:
        unit_lower = jnp.tril(self.lower, -1) + jnp.eye(self.lower.shape[-1])[None]
        return unit_lower * jnp.exp(self.log_scale)[:, None, :]


class WeightRows(NamedTuple):
    """Independent Gaussians over the d rows of one weight matrix.

    Attributes:
        mean: the rows' means, of shape `(d, p)`.
        covariance: the rows' covariances.
    """

    mean: Float[Array, "d p"]
    covariance: DiagonalCovariance | LowRankCovariance | FullCovariance


class GPWeights(NamedTuple):
    """Λ, as a pytree of unconstrained arrays for any optimizer.

    In Flax NNX, store `nnx.data(jax.tree.map(nnx.Param, weights))`. NNX does not train the bare
    arrays of `nnx.data(weights)`.

    Attributes:
        location: q(W) = Π_j N(μ_j, Σ_j), which corrects the encoder's mean.
        scale: q(U) = Π_j N(η_j, Γ_j), which corrects its standard deviation.
    """

    location: WeightRows
    scale: WeightRows

    @classmethod
    def init(
        cls,
        key: Key,
        d: int,
        p: int,
        covariance: CovarianceForm = "diagonal",
        *,
        rank: int = 4,
        variance: float = 1e-5,
    ) -> "GPWeights":
        """Initializes zero means and a small variance, so that the GP encoder starts as its base.

        Args:
            key: a single key. It seeds the low-rank factors, which have no gradient at zero.
            d: the latent dimension.
            p: the number of features.
            covariance: the form of every Σ_j and Γ_j: "diagonal", "low-rank" or "full".
            rank: the rank of the "low-rank" form.
            variance: the initial variance of each weight.

        Returns:
            Λ, with means of shape `(d, p)`.
        """

        def init_rows(key: Key) -> WeightRows:
            mean = jnp.zeros((d, p))
            log_scale = jnp.full((d, p), 0.5 * math.log(variance), dtype=float)
            if covariance == "diagonal":
                return WeightRows(mean, DiagonalCovariance(log_scale))
            if covariance == "low-rank":
                factor = jax.random.normal(key, (d, p, rank)) / math.sqrt(p)
                return WeightRows(mean, LowRankCovariance(log_scale, factor))
            if covariance == "full":
                return WeightRows(mean, FullCovariance(log_scale, jnp.zeros((d, p, p))))
            raise ValueError(f"covariance is {covariance!r}; expected diagonal, low-rank or full.")

        return cls(*map(init_rows, jax.random.split(key)))


def weight_kl(weights: GPWeights) -> Float[Array, ""]:
    """Computes KL(q(W, U; Λ) ‖ N(0, I)), which counts once for the whole training set.

    Args:
        weights: Λ.

    Returns:
        The KL, a scalar.

    >>> float(weight_kl(GPWeights.init(jax.random.key(0), d=2, p=3, variance=1.0)))
    0.0
    """

    def compute_kl(rows: WeightRows) -> Array:
        covariance_term = rows.covariance.trace() - rows.covariance.log_determinant()
        return 0.5 * jnp.sum(covariance_term + jnp.sum(rows.mean**2 - 1, axis=-1))

    return compute_kl(weights.location) + compute_kl(weights.scale)


def _project_and_square(features: Array, factor: Array) -> Array:
    return jnp.sum(jnp.einsum("...p,dpr->...dr", features, factor) ** 2, axis=-1)
