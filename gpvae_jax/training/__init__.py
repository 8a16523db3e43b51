"""One loop for every method: alternating optimization of parameter groups, on blocks of batches."""

from gpvae_jax.devices.compilation import compiler_options
from gpvae_jax.statistics.running_moments import Tally
from gpvae_jax.training.batches import Block, Schedule, blocks
from gpvae_jax.training.loop import train
from gpvae_jax.training.optimizers import default_optimizer
from gpvae_jax.training.players import Batch, Outcome, Phase, Player, State, initial_state

__all__ = [
    "Batch",
    "Block",
    "Outcome",
    "Phase",
    "Player",
    "Schedule",
    "State",
    "Tally",
    "blocks",
    "compiler_options",
    "default_optimizer",
    "initial_state",
    "train",
]
