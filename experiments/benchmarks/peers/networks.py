"""Our networks as PyTorch modules, built from our weights."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

Weights = Mapping[str, np.ndarray]
Shape = tuple[int, ...]


def trunk(weights: Weights, name: str, shape: Shape) -> nn.Module:
    if len(shape) == 1:
        return _TableTrunk(weights, name)
    *sizes, smallest = _sizes(weights, shape)
    layers: list[nn.Module] = []
    for level, (height, width) in enumerate(sizes):
        if height % 2 or width % 2:
            layers.append(nn.ZeroPad2d((0, width % 2, 0, height % 2)))
        layers.append(_convolution(nn.Conv2d, weights, f"{name}.Downsample_{level}"))
        layers.append(nn.LeakyReLU(inplace=True))
    order = _channels_first(smallest, len(weights[f"{name}.Dense_0.kernel"]))
    last = dense(weights, f"{name}.Dense_0", inputs=order)
    return nn.Sequential(*layers, nn.Flatten(), last, nn.LeakyReLU())


def decoder(weights: Weights, name: str, shape: Shape) -> nn.Module:
    if len(shape) == 1:
        return _TableDecoder(weights, name)
    *sizes, smallest = _sizes(weights, shape)
    order = _channels_first(smallest, len(weights[f"{name}.Dense_1.bias"]))
    layers = [dense(weights, f"{name}.Dense_0"), nn.ReLU()]
    layers += [dense(weights, f"{name}.Dense_1", outputs=order), nn.Unflatten(1, (-1, *smallest))]
    for level, size in enumerate(reversed(sizes)):
        layers += [nn.ReLU(), _convolution(nn.ConvTranspose2d, weights, f"{name}.Upsample_{level}")]
        if size[0] % 2 or size[1] % 2:
            layers.append(_Crop(size))
    last = next(layer for layer in reversed(layers) if isinstance(layer, nn.ConvTranspose2d))
    last.weight.data *= 3  # Our decoder scales its output, which PyTorch is spared.
    last.bias.data *= 3
    return nn.Sequential(*layers)


def dense(
    weights: Weights,
    name: str,
    inputs: np.ndarray | slice = np.s_[:],
    outputs: np.ndarray | slice = np.s_[:],
) -> nn.Module:
    kernel = weights[f"{name}.kernel"][inputs][:, outputs]
    layer = nn.Linear(*kernel.shape)
    layer.weight, layer.bias = parameter(kernel.T), parameter(weights[f"{name}.bias"][outputs])
    return layer


def parameter(array: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(array).contiguous())


def flat_order(shape: Shape) -> np.ndarray:
    """Where each value of PyTorch's flattened example lies in ours."""
    return np.arange(shape[0]) if len(shape) == 1 else _channels_first(shape[:2], np.prod(shape))


class Residual(nn.Module):
    """One block of an adversary."""

    def __init__(self, weights: Weights, name: str, inputs: np.ndarray | slice = np.s_[:]) -> None:
        super().__init__()
        self.first = dense(weights, f"{name}.Dense_0", inputs)
        inner, outer, last = (dense(weights, f"{name}.Dense_{n}") for n in (1, 2, 3))
        self.block = nn.Sequential(nn.SiLU(), inner, nn.SiLU(), outer)
        self.last = nn.Sequential(nn.SiLU(), last)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.first(x)
        return self.last(hidden + self.block(hidden))


class _TableTrunk(nn.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.layers = _silu_layers(weights, name)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.layers(x), x], -1)


class _TableDecoder(nn.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.layers = _silu_layers(weights, name)
        self.last, self.shortcut = (
            dense(weights, f"{name}.LinearDecoder_{n}.Dense_0") for n in (0, 1)
        )

    def forward(self, z: Tensor) -> Tensor:
        return self.last(self.layers(z)) + self.shortcut(z)


class _Crop(nn.Module):
    def __init__(self, size: Shape) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        return x[..., : self.size[0], : self.size[1]]


def _silu_layers(weights: Weights, name: str) -> nn.Module:
    first, second = (dense(weights, f"{name}.Dense_{n}") for n in (0, 1))
    return nn.Sequential(first, nn.SiLU(), second, nn.SiLU())


def _sizes(weights: Weights, shape: Shape) -> list[Shape]:
    depth = sum("Upsample" in name and name.endswith("kernel") for name in weights)
    return [(-(-shape[0] // 2**level), -(-shape[1] // 2**level)) for level in range(depth + 1)]


def _channels_first(size: Shape, values: int | np.integer) -> np.ndarray:
    return np.arange(values).reshape(*size, -1).transpose(2, 0, 1).ravel()


def _convolution(kind: type[nn.Module], weights: Weights, name: str) -> nn.Module:
    kernel, bias = weights[f"{name}.kernel"].transpose(3, 2, 0, 1), weights[f"{name}.bias"]
    layer = kind(kernel.shape[kind is nn.Conv2d], len(bias), 4, 2, 1)
    layer.weight, layer.bias = parameter(kernel), parameter(bias)
    return layer
