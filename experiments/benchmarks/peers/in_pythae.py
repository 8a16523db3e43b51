"""Pythae's VAE, IAF and adversarial autoencoder, with our networks and its own trainers.

It has no learned variance and clips no gradients, which spares it some work. Its VAE is checked
against our loss. Its flows and its adversary are its own designs, and cannot be.
"""

import functools
import logging
from typing import Any

import numpy as np
import torch
from pythae import models, trainers
from pythae.data.datasets import BaseDataset
from pythae.models.base.base_utils import ModelOutput
from pythae.models.nn import BaseDecoder, BaseEncoder
from torch import Tensor

from experiments.benchmarks.case import (
    CHECKED_EXAMPLES,
    IWAE_SAMPLES,
    LEARNING_RATE,
    Case,
    Round,
)
from experiments.benchmarks.peers.models import AVB, VAE, assert_same
from experiments.benchmarks.peers.networks import Weights
from experiments.benchmarks.peers.pytorch import DEVICE, examples


def set_up(case: Case) -> Round:
    logging.disable(logging.WARNING)
    ours = dict(np.load(case.reference))
    if case.method == "aae":  # Its trunk and head are named as those of any sampler.
        for sampler, plain in [(AVB.trunk_name, VAE.trunk_name), (AVB.head_name, VAE.head_name)]:
            ours = {name.replace(sampler, plain): array for name, array in ours.items()}
    parts = VAE(ours, case)
    x = examples(case)
    sizes: dict[str, Any] = {"input_dim": tuple(x.shape[1:]), "latent_dim": len(parts.mean.bias)}
    kind, config = {
        "vae": (models.VAE, models.VAEConfig(**sizes)),
        "iaf:2": (
            models.VAE_IAF,
            models.VAE_IAF_Config(**sizes, n_hidden_in_made=1, hidden_size=64),
        ),
        "aae": (models.Adversarial_AE, models.Adversarial_AE_Config(**sizes)),
    }[case.method]
    if case.method == "vae":
        _check(config, parts, x[:CHECKED_EXAMPLES], ours)
    model = kind(config, _Encoder(parts), _Decoder(parts)).to(DEVICE)
    if case.task == "iwae":
        return torch.no_grad()(functools.partial(model.get_nll, x.to(DEVICE), IWAE_SAMPLES))
    trainer, options = trainers.BaseTrainer, trainers.BaseTrainerConfig
    if case.method == "aae":
        trainer, options = trainers.AdversarialTrainer, trainers.AdversarialTrainerConfig
    settings = options(
        output_dir=str(case.directory),
        per_device_train_batch_size=case.batch_size,
        learning_rate=LEARNING_RATE,
    )
    running = trainer(model, BaseDataset(x, torch.zeros(len(x))), training_config=settings)
    running.prepare_training()
    running.callback_handler.callbacks.clear()  # Its progress bar.
    return functools.partial(running.train_step, 1)


def _check(config: models.VAEConfig, parts: VAE, x: Tensor, ours: Weights) -> None:
    """Pythae's Gaussian has variance one, so it is given x in units of our standard deviation."""
    unit, noise = parts.variance.sqrt().detach(), torch.tensor(ours["noise"])
    model = models.VAE(config, _Encoder(parts, unit), _Decoder(parts, unit))
    model._sample_gauss = lambda mean, std: (mean + std * noise, noise)
    z = torch.zeros_like(noise)
    dropped_constant = parts.log_likelihood(parts.decoder(z), z).mean()
    loss = model({"data": x / unit}).loss
    assert_same(loss - dropped_constant, ours["loss"].mean())


class _Encoder(BaseEncoder):
    def __init__(self, parts: VAE, unit: Tensor | None = None) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList([parts.trunk, parts.mean, parts.std])
        self.encode, self.unit = parts.encode, unit

    def forward(self, x: Tensor) -> ModelOutput:
        mean, _, log_variance = self.encode(x if self.unit is None else x * self.unit)
        return ModelOutput(embedding=mean, log_covariance=log_variance)


class _Decoder(BaseDecoder):
    def __init__(self, parts: VAE, unit: Tensor | None = None) -> None:
        super().__init__()
        self.layers, self.unit = parts.decoder, unit

    def forward(self, z: Tensor) -> ModelOutput:
        output = self.layers(z)
        return ModelOutput(reconstruction=output if self.unit is None else output / self.unit)
