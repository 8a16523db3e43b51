"""Importance sampling, AIS and the per-example fit in PyTorch, each for a batch of examples."""

import math

import torch
from torch import Tensor

from experiments.benchmarks.case import (
    CHAINS,
    FIT_DRAWS,
    FIT_STEPS,
    IWAE_SAMPLES,
    LEAPFROG_STEPS,
    TEMPERATURES,
)
from experiments.benchmarks.peers.models import LOG_TWO_PI, VAE


@torch.inference_mode()
def iwae(model: VAE, x: Tensor, draws: int) -> Tensor:
    """The bound, scoring `draws` of each example's codes at a time."""
    mean, variance, _ = model.encode(x)
    return torch.logsumexp(_log_weights(model, x, mean, variance, draws), 0) - math.log(
        IWAE_SAMPLES
    )


@torch.no_grad()
def ais(model: VAE, x: Tensor, temperatures: int = TEMPERATURES) -> Tensor:
    """The bound, with one gradient of the decoder for each leapfrog step and no other pass.

    Its step sizes adapt as it goes. That voids the bound, but saves the pilot run that ours has.
    """
    mean, variance, _ = model.encode(x)
    std, constant = variance.sqrt(), 0.5 * (variance.log() + LOG_TWO_PI).sum(-1)

    @torch.enable_grad()
    def ratio(u: Tensor) -> tuple[Tensor, Tensor]:
        u = u.detach().requires_grad_()
        value = model.log_joint(x, mean + std * u) + 0.5 * u.square().sum(-1) + constant
        return value.detach(), torch.autograd.grad(value.sum(), u)[0]

    u = torch.randn(CHAINS, *mean.shape, device=x.device)
    value, slope = ratio(u)
    log_weight, size = value / temperatures, torch.full_like(u[..., :1], 0.1)
    for level in range(1, temperatures):
        beta, new, new_slope, momentum = level / temperatures, u, slope, torch.randn_like(u)
        energy = 0.5 * (u.square() + momentum.square()).sum(-1) - beta * value
        for step in range(LEAPFROG_STEPS):
            momentum = momentum + (1 if step else 0.5) * size * (beta * new_slope - new)
            new = new + size * momentum
            new_value, new_slope = ratio(new)
        momentum = momentum + 0.5 * size * (beta * new_slope - new)
        new_energy = 0.5 * (new.square() + momentum.square()).sum(-1) - beta * new_value
        accept = torch.rand_like(energy).log() < energy - new_energy
        value, accept = torch.where(accept, new_value, value), accept[..., None]
        u, slope = torch.where(accept, new, u), torch.where(accept, new_slope, slope)
        size = size * torch.where(accept, 1.02, 0.95)
        log_weight += value / temperatures
    return torch.logsumexp(log_weight, 0) - math.log(CHAINS)


def fitted_elbo(model: VAE, x: Tensor, steps: int = 2 * FIT_STEPS) -> Tensor:
    """The ELBO after Adam has fitted each example's Gaussian, with no test of convergence."""
    with torch.no_grad():
        mean, _, log_variance = model.encode(x)
    optimizer = torch.optim.Adam([mean.requires_grad_(), log_variance.requires_grad_()], 0.01)
    for _ in range(steps):
        noise = torch.randn(FIT_DRAWS, *mean.shape, device=x.device)
        log_joint = model.log_joint(x, mean + torch.exp(0.5 * log_variance) * noise)
        optimizer.zero_grad()
        (-log_joint.mean(0).sum() - 0.5 * log_variance.sum()).backward()
        optimizer.step()
    with torch.no_grad():
        return _log_weights(model, x, mean, log_variance.exp(), FIT_DRAWS).mean(0)


def _log_weights(model: VAE, x: Tensor, mean: Tensor, variance: Tensor, draws: int) -> Tensor:
    noise = torch.randn(IWAE_SAMPLES, *mean.shape, device=x.device)
    z = mean + variance.sqrt() * noise
    log_ratio = 0.5 * (noise**2 + variance.log() - z**2).sum(-1)
    return torch.cat([model.log_likelihood(x, part) for part in z.split(draws)]) + log_ratio
