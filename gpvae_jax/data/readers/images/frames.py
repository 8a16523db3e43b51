"""Lists the frames of image files, and infers their format from the training frames."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from gpvae_jax.data.readers.images.decoding import get_bit_depth, get_tiff_tag, open_image
from gpvae_jax.data.source import ImageFormat

_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)  # The EXIF values that swap height and width.
_BACKGROUNDS = (255, 0, 128)  # In order of preference.
_MIN_CONTRAST = 16
_MAX_INSPECTED_FRAMES = 1024


class Frame(NamedTuple):
    """One example, as the header of its file describes it.

    Attributes:
        file: the path, relative to the data directory.
        frame_index: its index in the file.
        size: the height and width, once upright.
        is_grey: whether it is stored as grey.
        bits: the depth of a channel.
        has_alpha: whether it can have transparent pixels.
    """

    file: str
    frame_index: int
    size: tuple[int, int]
    is_grey: bool
    bits: int
    has_alpha: bool


def read_frames(directory: Path, file: str, first_only: bool) -> Iterator[Frame]:
    """Reads the frame headers of one file. Camera previews and TIFF thumbnails are skipped.

    Args:
        directory: the data directory.
        file: the relative path of the file.
        first_only: whether to ignore all frames after the first.

    Yields:
        The frames, in order.
    """
    with open_image(directory / file) as image:
        count = 1 if first_only or image.format == "MPO" else getattr(image, "n_frames", 1)
        for index in range(count):
            image.seek(index)
            if index and get_tiff_tag(image, ExifTags.Base.NewSubfileType, 0) & 1:
                continue
            width, height = image.size
            # PNG's own `getexif` decodes every pixel, and a TIFF reports its size already upright.
            orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
            is_rotated = orientation in _TRANSPOSED_ORIENTATIONS and image.format != "TIFF"
            size = (width, height) if is_rotated else (height, width)
            bits, has_alpha = get_bit_depth(image), image.has_transparency_data
            yield Frame(file, index, size, _is_grey(image), bits, has_alpha)


def infer_format(directory: Path, frames: Sequence[Frame]) -> ImageFormat:
    """The channels, depth and background that best preserve these `frames` of `directory`."""
    transparent = [frame for frame in frames if frame.has_alpha and frame.bits == 8]
    inspected = transparent[:: len(transparent) // _MAX_INSPECTED_FRAMES + 1]
    match_counts = sum((_match_backgrounds(directory, each) for each in inspected), np.zeros(3))
    return ImageFormat(
        channels=1 if all(frame.is_grey for frame in frames) else 3,
        bits=max(frame.bits for frame in frames),
        background=_BACKGROUNDS[match_counts.argmin()],
    )


def _match_backgrounds(directory: Path, frame: Frame) -> np.ndarray:
    """For each background, whether most visible pixels of a transparent frame would match it."""
    with open_image(directory / frame.file) as image:
        image.seek(frame.frame_index)
        converted = image.convert("RGBA")
    converted.thumbnail((128, 128), Image.Resampling.NEAREST)
    pixels = np.asarray(converted, np.int16).reshape(-1, 4)
    colours, alpha = pixels[:, :3], pixels[:, 3]
    matches = np.abs(colours - np.array(_BACKGROUNDS)[:, None, None]).max(axis=2) < _MIN_CONTRAST
    return (matches @ alpha.astype(int) > alpha.sum() / 2) & (alpha.min() < alpha.max())


def _is_grey(image: Image.Image) -> bool:
    if image.mode in ("P", "PA"):
        palette = image.getpalette() or []
        return palette[0::3] == palette[1::3] == palette[2::3]
    if image.format == "GIF" and image.mode != "L":  # Pillow converts later frames to RGB.
        return not np.ptp(np.asarray(image)[..., :3], axis=-1).any()
    return Image.getmodebase(image.mode) == "L"
