"""The components that a user passes as code instead of naming them in a setting."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import optax

from gpvae_jax.distributions import Distribution, Likelihood
from gpvae_jax.errors import InputError
from gpvae_jax.methods import registry
from gpvae_jax.options import DEFAULT
from gpvae_jax.runs.settings import TrainOptions

type Optimizers = optax.GradientTransformation | Mapping[str, optax.GradientTransformation]
# These are needed to resume a run, but not to load it.
TRAINING_COMPONENTS = frozenset({"optimizer", "kl_weight"})


@dataclasses.dataclass(frozen=True)
class CustomComponents:
    """A run records what these compute, never their code. None is the built-in component."""

    method: registry.Factory | None = None
    trunk: nn.Module | None = None
    decoder: nn.Module | None = None
    prior: Distribution | nn.Module | None = None
    likelihood: Likelihood | None = None
    optimizer: Optimizers | None = None
    kl_weight: optax.Schedule | None = None

    def __post_init__(self) -> None:
        for name in ("trunk", "decoder"):
            if not isinstance(getattr(self, name), nn.Module | None):
                raise InputError(
                    f"The {name} must be a Flax Linen module. Wrap any other network in "
                    "gpvae_jax.networks.Functional or Stateful."
                )
        if isinstance(self.prior, type):
            raise InputError(f"prior must be an instance, such as {self.prior.__name__}(...).")
        given = self.optimizer
        for optimizer in given.values() if isinstance(given, Mapping) else [given]:
            if optimizer is not None and not hasattr(optimizer, "init"):
                raise InputError(f"optimizer must be like optax.adam(0.001), not {optimizer!r}.")

    @property
    def names(self) -> tuple[str, ...]:
        """The components that were given, except the method, which the settings name anyway."""
        given = (name for name, component in vars(self).items() if component is not None)
        return tuple(name for name in given if name != "method")


def split_arguments(arguments: Mapping[str, Any]) -> tuple[CustomComponents, dict[str, Any]]:
    """Separates the arguments of a workflow into those that are code and those that are settings.

    Args:
        arguments: by keyword. Those that are neither are ignored.

    Returns:
        The components, and the settings that were given.
    """
    # The setting `data` is the location of the data, which the argument need not be.
    settings = TrainOptions.select_arguments({**arguments, "data": DEFAULT})
    code = {name: arguments.get(name) for name in ("trunk", "decoder", "prior", "optimizer")}
    for name in ("method", "likelihood", "kl_weight"):
        value = settings.get(name, DEFAULT)
        if callable(value) or isinstance(value, Likelihood):
            code[name] = settings.pop(name)
        elif value is None:
            del settings[name]
    components = CustomComponents(**code)
    return components, settings | {"own": components.names}


def list_custom_components(options: TrainOptions) -> set[str]:
    """The names of a run's components that are the user's code, including a method."""
    is_built_in = registry.split_name(options.method)[0] in registry.BUILT_IN
    return {*options.own} if is_built_in else {*options.own, "method"}
