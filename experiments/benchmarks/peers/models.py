"""`vae`, `gpvae` and `avb` in PyTorch. Each can show that it computes our loss."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from experiments.benchmarks.case import Case
from experiments.benchmarks.peers import networks
from experiments.benchmarks.peers.networks import Weights, dense, parameter

LOG_TWO_PI = math.log(2 * math.pi)


def assert_same(found: Tensor, ours: np.ndarray) -> None:
    np.testing.assert_allclose(found.detach().cpu(), ours, rtol=2e-4, atol=2e-3)


class VAE(nn.Module):
    """The ordinary VAE, on examples that are already standardized."""

    trunk_name, head_name = "encoder.features.trunk", "encoder.head"

    def __init__(self, weights: Weights, case: Case) -> None:
        super().__init__()
        self.case, self.log_scale = case, float(np.log(weights["scale"]).mean())
        self.trunk = networks.trunk(weights, self.trunk_name, case.shape)
        self.mean, self.std = (dense(weights, f"{self.head_name}.{n}") for n in ("mean", "std"))
        self.decoder = networks.decoder(weights, "decoder.network", case.shape)
        self.log_variance = parameter(weights["decoder.likelihood.log_variance"])

    @property
    def variance(self) -> Tensor:
        return 1e-4 + torch.exp(10 * self.log_variance)

    def players(self) -> list[list[nn.Parameter]]:
        """What each optimizer owns, in the order of `losses`."""
        return [list(self.parameters())]

    def losses(self, x: Tensor) -> Iterator[Tensor]:
        """Each player's loss, computed after the step of the one before."""
        yield self(x)

    def check(self, x: Tensor, ours: Weights) -> None:
        assert_same(self.eval()(x, x.new_tensor(ours["noise"])), ours["loss"])
        self.train()

    def compile_parts(self, compiler: Callable[..., Callable[..., Tensor]]) -> None:
        for name in ("forward", "log_likelihood"):
            setattr(self, name, compiler(getattr(self, name)))

    def encoder_input(self, x: Tensor) -> Tensor:
        return x if self.case.is_image else 5 * torch.asinh(x / 5)

    def head(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.mean(features), functional.softplus(self.std(features) - 2) + 1e-6

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, the variance, and the log term of the KL."""
        mean, std = self.head(self.trunk(self.encoder_input(x)))
        variance = std**2
        return mean, variance, variance.log()

    def log_likelihood(self, x: Tensor, z: Tensor) -> Tensor:
        output = self.decoder(z.flatten(0, -2)).unflatten(0, z.shape[:-1])
        variance, squares = self.variance, (x - output).square()
        constant = x[0].numel() * (variance.log().mean() + 2 * self.log_scale + LOG_TWO_PI)
        if self.case.is_image:
            return -0.5 * (squares.sum((-3, -2, -1)) / variance + constant)
        return -0.5 * (squares @ variance.reciprocal() + constant)

    def log_joint(self, x: Tensor, z: Tensor) -> Tensor:
        return self.log_likelihood(x, z) - 0.5 * (z.square().sum(-1) + z.shape[-1] * LOG_TWO_PI)

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        mean, variance, log_term = self.encode(x)
        z = mean + variance.sqrt() * (torch.randn_like(mean) if noise is None else noise)
        return 0.5 * (variance + mean**2 - 1 - log_term).sum(-1) - self.log_likelihood(x, z)


class GPVAE(VAE):
    """Its log term is sampled in training, which is cheaper than our exact one.

    For the check it is averaged over a fine grid.
    """

    def __init__(self, weights: Weights, case: Case) -> None:
        super().__init__(weights, case)
        self.location = _Correction(weights, "mean_features", "location", case.shape)
        self.scale = _Correction(weights, "scale_features", "scale", case.shape)

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self.encoder_input(x)
        mean, std = self.head(self.trunk(x))
        (shift, mean_variance), (stretch, scale_variance) = (
            self.location(x, 0.1),
            self.scale(x, 0.01),
        )
        std = std + stretch
        noise = torch.randn_like(std) if self.training else _normal_quantiles().to(std.device)
        log_term = torch.log((std + scale_variance.sqrt() * noise) ** 2)
        variance = std**2 + scale_variance + mean_variance
        return mean + shift, variance, log_term if self.training else log_term.mean(0)

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        weight_kl = self.location.kl() + self.scale.kl()
        return super().forward(x, noise) + weight_kl / self.case.examples


class AVB(VAE):
    """Adaptive Contrast. Both players share one pass of the encoder, and one draw."""

    trunk_name, head_name = "features.trunk", "encoder.GaussianHead_0"

    def __init__(self, weights: Weights, case: Case) -> None:
        super().__init__(weights, case)
        self.logits = dense(weights, "encoder.Dense_0")
        self.bases = nn.ParameterList(
            parameter(weights[f"encoder.Vmap_Basis_0.Dense_{layer}.{kind}"])
            for layer in (1, 0)
            for kind in ("kernel", "bias")
        )
        order = networks.flat_order(case.shape)
        self.of_code = networks.Residual(weights, "critic.ResidualNetwork_0")
        self.of_example = networks.Residual(weights, "critic.ResidualNetwork_1", order)

    def players(self) -> list[list[nn.Parameter]]:
        critic = [*self.of_code.parameters(), *self.of_example.parameters()]
        return [critic, [each for name, each in self.named_parameters() if "of_" not in name]]

    def losses(self, x: Tensor) -> Iterator[Tensor]:
        z, u, log_std = self.draw(x)
        yield self.adversary_loss(x, u.detach(), torch.randn_like(u))
        yield self.model_loss(x, z, u, log_std)

    def check(self, x: Tensor, ours: Weights) -> None:
        noise, many, other, contrast = (
            x.new_tensor(ours[f"{name}noise"])
            for name in ("", "moment_", "adversary_", "contrast_")
        )
        assert_same(self.model_loss(x, *self.draw(x, noise, many)), ours["loss"])
        u = self.draw(x, other, many)[1]
        assert_same(self.adversary_loss(x, u, contrast), ours["adversary_loss"])

    def compile_parts(self, compiler: Callable[..., Callable[..., Tensor]]) -> None:
        for name in ("draw", "adversary_loss", "model_loss"):
            setattr(self, name, compiler(getattr(self, name)))

    def draw(
        self, x: Tensor, own: Tensor | None = None, many: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A code, the same standardized, and the log of the sampler's standard deviation."""
        features = self.trunk(self.encoder_input(x))
        mean, std = self.head(features)
        logits = self.logits(features).unflatten(-1, (-1, mean.shape[-1]))
        coefficients = std[:, None] * torch.exp(0.5 * logits.log_softmax(1))
        if own is None or many is None:
            own, many = torch.randn_like(logits), x.new_empty(128, *logits.shape[1:]).normal_()
        noise = torch.cat([own, many, -many]).transpose(0, 1)
        first, first_bias, second, second_bias = self.bases
        hidden = functional.silu(torch.baddbmm(first_bias[:, None], noise, first))
        shaped = noise + 0.007 * torch.baddbmm(second_bias[:, None], hidden, second)
        own, many = shaped.transpose(0, 1).split([len(x), 2 * len(many)])
        centre = many.mean(0)
        variance = (coefficients**2 * (many - centre).square().mean(0)).sum(1) + 1e-12
        u = (coefficients * (own - centre)).sum(1) / variance.sqrt()
        return mean + (coefficients * own).sum(1), u, 0.5 * variance.log()

    def adversary_loss(self, x: Tensor, u: Tensor, contrast: Tensor) -> Tensor:
        on_draw, on_contrast = self._judge(self._summary(x), torch.stack([u, contrast]))
        return functional.softplus(-on_draw) + functional.softplus(on_contrast)

    def model_loss(self, x: Tensor, z: Tensor, u: Tensor, log_std: Tensor) -> Tensor:
        with torch.no_grad():
            summary = self._summary(x)
        log_contrast = -(0.5 * u**2 + log_std + 0.5 * LOG_TWO_PI).sum(-1)
        return log_contrast + self._judge(summary, u) - self.log_joint(x, z)

    def _summary(self, x: Tensor) -> Tensor:
        return self.of_example(self.encoder_input(x).flatten(1))

    def _judge(self, summary: Tensor, u: Tensor) -> Tensor:
        code = self.of_code(u)
        product = (summary[..., 1:] * code[..., 1:]).sum(-1) / math.sqrt(code.shape[-1] - 1)
        return product + summary[..., 0] + 0.1 * code[..., 0]


MODELS = {"vae": VAE, "gpvae": GPVAE, "avb": AVB}


class _Correction(nn.Module):
    """A trunk whose last layer is random, with diagonal covariances."""

    def __init__(self, weights: Weights, features: str, rows: str, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.trunk = networks.trunk(weights, f"{features}.trunk", shape)
        self.mean = parameter(weights[f"gp_weights.{rows}.mean"])
        self.log_scale = parameter(weights[f"gp_weights.{rows}.covariance.log_scale"])

    def forward(self, x: Tensor, scale: float) -> tuple[Tensor, Tensor]:
        features = scale * self.trunk(x)
        return features @ self.mean.T, features**2 @ torch.exp(2 * self.log_scale).T

    def kl(self) -> Tensor:
        return 0.5 * (torch.exp(2 * self.log_scale) + self.mean**2 - 1 - 2 * self.log_scale).sum()


def _normal_quantiles(count: int = 20_000) -> Tensor:
    return torch.special.ndtri((torch.arange(count) + 0.5) / count)[:, None, None]
