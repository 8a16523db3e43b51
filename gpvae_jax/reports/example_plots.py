"""Plots of examples, as PNG bytes. Examples come in the data's own units."""

import io
import math
from collections.abc import Mapping

import numpy as np
from PIL import Image

from gpvae_jax.data.dataset import Description
from gpvae_jax.reports import plots

_TILE_PIXELS = 64
_BORDER_GREY = 0.5
_COLOUR_DEPTHS = (3, 4)


def plot_examples(values: np.ndarray, description: Description) -> bytes:
    """Images in a grid that is about square, or a histogram of each column of other data."""
    if description.layout.kind != "image":
        return plots.plot_histograms({"samples": values}, description.layout.columns)
    return _draw_grid(values, description, columns=math.ceil(math.sqrt(len(values))))


def plot_reconstructions(
    originals: np.ndarray, reconstructions: np.ndarray, description: Description
) -> bytes:
    """Rows of images, each above its reconstruction, or for other data one against the other."""
    if description.layout.kind != "image":
        return plots.plot_agreement(originals, reconstructions, description.layout.columns)
    columns = min(len(originals), 8)
    rows = min(len(originals) // columns, 4)
    both = np.stack([originals, reconstructions])[:, : rows * columns]
    shape = originals.shape[1:]
    interleaved = both.reshape(2, rows, columns, *shape).swapaxes(0, 1).reshape(-1, *shape)
    return _draw_grid(interleaved, description, columns)


def plot_groups(groups: Mapping[str, np.ndarray], description: Description) -> bytes:
    """Named groups of equal size: images one group above the other, or histograms side by side."""
    if description.layout.kind != "image":
        return plots.plot_histograms(groups, description.layout.columns)
    images = np.concatenate(list(groups.values()))
    size = len(images) // len(groups)
    return _draw_grid(images, description, columns=8 if size % 8 == 0 else size)


def describe_view(description: Description) -> str:
    """What a caption must add if the pictures show one slice of each example."""
    depth = description.layout.shape[-1]
    if description.layout.kind != "image" or depth in (1, *_COLOUR_DEPTHS):
        return ""
    return f" (the central slice of the channel axis: index {depth // 2} of {depth})"


def _draw_grid(images: np.ndarray, description: Description, columns: int) -> bytes:
    """Images in rows of `columns`, with small ones enlarged."""
    scaling, depth = description.scaling, images.shape[-1]
    if depth not in _COLOUR_DEPTHS:
        images = images[..., depth // 2, None].repeat(3, axis=-1)
    if scaling.pixels:
        low, high = scaling.origin + scaling.unit * np.array(scaling.value_range or (0, 1))
    else:
        low, high = np.percentile(images, [0.5, 99.5])
        low, high = (low, high) if low < high else (images.min(), images.max())
    images = (images[..., :3] - low) / ((high - low) or 1)
    zoom = max(_TILE_PIXELS // max(images.shape[1:3]), 1)
    tiles = (np.clip(images, 0, 1) * 255).round().astype(np.uint8).repeat(zoom, 1).repeat(zoom, 2)
    padding = (0, -len(tiles) % columns), (1, 1), (1, 1), (0, 0)
    tiles = np.pad(tiles, padding, constant_values=round(_BORDER_GREY * 255))
    _, height, width, _ = tiles.shape
    grid = tiles.reshape(-1, columns, height, width, 3).swapaxes(1, 2)
    buffer = io.BytesIO()
    Image.fromarray(grid.reshape(-1, columns * width, 3)).save(buffer, "png")
    return buffer.getvalue()
