"""Converts one frame of an image file to an array."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from gpvae_jax.data.source import MAX_FLOAT32_INTEGER, MAX_VALUES_PER_EXAMPLE, ImageFormat
from gpvae_jax.errors import InputError

Shape = tuple[int, int, int]
_WHITE_IS_ZERO, _SIGNED_SAMPLES = 0, (2,)  # Values of TIFF tags.


class Decoder(NamedTuple):
    """Converts frames to arrays of one shape and format.

    Attributes:
        shape: the height, width and channels of the result.
        image_format: the depth and background of the result.
        format_1: see `ReadOptions`. It read every depth over 8 bits as 16, with black at zero.
    """

    shape: Shape
    image_format: ImageFormat
    format_1: bool

    def decode_frame(self, image: Image.Image, path: Path) -> np.ndarray:
        """Decodes the current frame, upright and resized.

        Args:
            image: the open file.
            path: its path, for messages.

        Returns:
            uint8 for a depth of 8 bits, and otherwise floating-point levels.
        """
        is_wide, bits, shape = _has_wide_samples(image), get_bit_depth(image), self.shape
        target_bits = self.image_format.bits or bits
        if is_wide and self.format_1:
            bits = 16
        if (bits > 16) != (target_bits > 16):
            raise InputError(
                f"{path} has {bits}-bit pixels, which have no common scale with the "
                f"{target_bits}-bit training images. Save all images with one depth."
            )
        if bits > 8 and not is_wide and target_bits > 8:
            raise InputError(
                f"{path} has {bits} bits in each of several channels, and only 8 of them can be "
                "decoded. Save it with 8 bits or as grey, or put the images in one .npy file."
            )
        if not is_wide:
            upright = ImageOps.exif_transpose(image)
            pixels = convert_to_array(upright, shape, self.image_format.background)
            return pixels if target_bits == 8 else np.rint(pixels * ((2**target_bits - 1) / 255))
        levels = _read_levels(image, path, bits, invert=not self.format_1)
        levels *= (2**target_bits - 1) / (2**bits - 1)
        if target_bits == 8:
            grey = Image.fromarray(np.rint(levels).clip(0, 255).astype(np.uint8))
            return convert_to_array(grey, shape)
        grey = Image.fromarray(levels.astype(np.float32))
        levels = np.asarray(grey.resize(shape[1::-1], Image.Resampling.BICUBIC))
        return np.broadcast_to((levels if image.mode == "F" else np.rint(levels))[..., None], shape)


@contextlib.contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Opens the image at `path`, and reports any failure in the block as an `InputError`."""
    try:
        # Given a path, Pillow memory-maps the file, which corrupts a rotated TIFF's pixels.
        with path.open("rb") as file, Image.open(file) as image:
            yield image
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has too many pixels to decode. Save it smaller.") from error
    except Exception as error:  # Pillow's decoders raise many exception types.
        cause = getattr(error, "strerror", None) or "it is damaged, truncated or unsupported"
        raise InputError(f"Cannot read the image {path}: {cause}. Replace or remove it.") from error


def get_bit_depth(image: Image.Image) -> int:
    """The bits in a channel of `image`, which must not be loaded yet. Fewer than 8 count as 8."""
    if image.format == "TIFF":
        return max((8, *get_tiff_tag(image, ExifTags.Base.BitsPerSample, ())))
    if image.mode == "F":
        return 32
    # Pillow reports 16-bit colour as "RGB", and only the decoder's arguments show the depth.
    arguments = image.tile[0].args if getattr(image, "tile", None) else None  # type: ignore[attr-defined]
    is_16_bit_ppm = image.format == "PPM" and isinstance(arguments, tuple) and arguments[-1] > 255
    is_16_bit_png = image.format == "PNG" and ";16" in str(arguments)
    return 16 if _has_wide_samples(image) or is_16_bit_ppm or is_16_bit_png else 8


def get_tiff_tag(image: Image.Image, tag: int, default: Any = None) -> Any:
    """The value of `tag` in `image`, or `default` if it is absent or `image` is not a TIFF."""
    return getattr(image, "tag_v2", {}).get(tag, default)


def convert_to_array(image: Image.Image, shape: Shape, background: int = 255) -> np.ndarray:
    """An 8-bit `image` as an array of `shape`, composited over the grey level `background`."""
    height, width, channels = shape
    if image.has_transparency_data:
        base = Image.new("RGBA", image.size, (background, background, background, 255))
        image = Image.alpha_composite(base, image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)).reshape(shape)


def require_allowed_shape(name: str, shape: Shape) -> None:
    """Rejects the source `name` if its images' `shape` is empty or over the size limit."""
    height, width, channels = shape
    if min(shape) < 1 or height * width * channels > MAX_VALUES_PER_EXAMPLE:
        raise InputError(
            f"{name}: images of {height}×{width}×{channels} are outside the limit of 1 to "
            f"{MAX_VALUES_PER_EXAMPLE:,} values. Choose another height and width with `resize`."
        )


def _has_wide_samples(image: Image.Image) -> bool:
    """Whether Pillow decodes more than 8 bits of the frame, as it does only for grey."""
    return image.mode.startswith(("I", "F"))


def _read_levels(image: Image.Image, path: Path, bits: int, invert: bool) -> np.ndarray:
    """The levels of a grey frame of more than 8 bits in float64, with black at zero."""
    is_signed = get_tiff_tag(image, ExifTags.Base.SampleFormat) == _SIGNED_SAMPLES
    photometric = get_tiff_tag(image, ExifTags.Base.PhotometricInterpretation)
    levels = np.array(ImageOps.exif_transpose(image), np.float64)
    if image.mode == "I" and not is_signed:
        levels %= 2**32  # Pillow holds unsigned samples in a signed type.
    if photometric == _WHITE_IS_ZERO and invert:
        # Pillow inverts only 8-bit frames. Floats have no maximum to subtract from.
        levels = -levels if image.mode == "F" else 2**bits - 1 - levels
    if image.mode != "F" and np.abs(levels).max() > MAX_FLOAT32_INTEGER:
        raise InputError(
            f"{path} has levels above {MAX_FLOAT32_INTEGER:,}, which float32 would merge. "
            "Put the images in one .npy file."
        )
    return levels
