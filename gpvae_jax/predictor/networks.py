"""Small networks for each column, which do not see that column.

One pass therefore predicts every cell as if it alone were missing. A wide table's columns share
networks in groups. An amount is predicted in two *spaces*: standardized, which gives its expected
value, and as t(x) of `distributions.mixed`, in which the errors of a skewed column are comparable.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gpvae_jax.distributions.mixed import CONTAMINATION, ColumnArrays

MEMBER_COUNT = 2
_MAX_GROUPS = 32
_WIDTH = 32
_MAX_BASES, _TOTAL_BASES = 12, 400
_MAX_LOGIT = 25.0


class Prediction(NamedTuple):
    """The predictions for one row.

    Attributes:
        amounts: of shape (2, columns), in both spaces.
        probabilities: that of each level, within its column.
    """

    amounts: Array
    probabilities: Array


@dataclasses.dataclass(frozen=True)
class ColumnNetworks:
    """An ensemble's pure functions. The first axes of its weights are the member and the group.

    Attributes:
        columns: the types of the columns.
    """

    columns: ColumnArrays

    @property
    def groups(self) -> np.ndarray:
        """The index of each column's network."""
        return np.arange(len(self.columns.step)) % _MAX_GROUPS

    def get_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each array of weights."""
        (group_count, input_count), (_, output_count) = (each.shape for each in self._masks)
        shapes = {
            "input": (input_count, _WIDTH),
            "input_bias": (1, _WIDTH),
            "hidden": (_WIDTH, _WIDTH),
            "output": (_WIDTH, output_count),
        }
        return {name: (MEMBER_COUNT, group_count, *shape) for name, shape in shapes.items()}

    def init(self, seed: int) -> dict[str, np.ndarray]:
        """New weights, which predict each column's marginal. NumPy draws them without compiling."""
        stds = {"input": (2 * len(self.groups)) ** -0.5, "input_bias": 0.5, "hidden": _WIDTH**-0.5}
        random = np.random.RandomState(seed)
        return {
            name: random.normal(0, stds.get(name, 0), shape).astype(np.float32)
            for name, shape in self.get_shapes().items()
        }

    def apply(self, params: dict[str, Array], x: Array) -> Prediction:
        """The predictions for a batch `x`, with the leading axes (member, row)."""
        sees, gives = self._masks
        inputs = jax.vmap(self._make_inputs)(x)
        hidden = jnp.einsum("nf,mgfw->mgnw", inputs, params["input"] * sees[None, :, :, None])
        hidden = jax.nn.silu(hidden + params["input_bias"])
        hidden += jax.nn.silu(hidden @ params["hidden"])
        outputs = jnp.einsum("mgnw,mgwt->mnt", hidden, params["output"] * gives[None, :, None])
        return jax.vmap(jax.vmap(self._split_outputs))(outputs)

    def compute_surprisal(self, probabilities: Array, x: Array) -> Array:
        """For each column of the row `x`, −log of the probability of its level."""
        matched = self.columns.sum_levels(probabilities * self.columns.match_levels(x))
        return -jnp.log(CONTAMINATION + (1 - CONTAMINATION) * matched)

    @functools.cached_property
    def _centres(self) -> np.ndarray:
        """Those of the radial basis functions that each amount is expanded in."""
        count = min(_TOTAL_BASES // max(self.columns.is_amount.sum(), 1), _MAX_BASES)
        return np.linspace(-2, 2, count * (count > 2), dtype=np.float32)

    @functools.cached_property
    def _masks(self) -> tuple[np.ndarray, np.ndarray]:
        """For each group, the inputs that it sees and the outputs that it gives."""
        groups, indices = self.groups, np.unique(self.groups)[:, None]
        outputs = np.concatenate([groups, groups, groups[self.columns.level_column]])
        bases = np.tile(groups[self.columns.is_amount], len(self._centres))
        return np.concatenate([outputs, bases]) != indices, outputs == indices

    def _make_inputs(self, x: Array) -> Array:
        amounts = jnp.where(jnp.isnan(x), jnp.inf, self.columns.compute_amounts(x))
        distances = amounts[None, self.columns.is_amount] - self._centres[:, None]
        bases = jnp.exp(-0.5 * (distances * len(self._centres) / 4) ** 2)
        return jnp.concatenate([self.columns.make_features(x), bases.ravel()])

    def _split_outputs(self, outputs: Array) -> Prediction:
        amounts, logits = jnp.split(outputs, [2 * len(self.groups)])
        weights = jnp.exp(jnp.clip(logits + self.columns.level_logit, -_MAX_LOGIT, _MAX_LOGIT))
        totals = self.columns.sum_levels(weights)[self.columns.level_column]
        return Prediction(amounts.reshape(2, -1), weights / totals)
