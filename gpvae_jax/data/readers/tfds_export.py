"""The subprocess that writes a TensorFlow data set's images as .npy files.

Only this process imports TensorFlow, which would otherwise take memory and the GPU from training.
"""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.core.download import downloader

from gpvae_jax.data.readers.images.decoding import convert_to_array, require_allowed_shape
from gpvae_jax.data.readers.named import ERROR_FILE, PRESETS, Preset, make_unknown_name_error
from gpvae_jax.data.source import SPLIT_BY_ALIAS
from gpvae_jax.errors import InputError


def export_dataset(name: str, directory: Path, log_path: str, *resize: int) -> None:
    """Writes one `.npy` file for each split of a data set.

    Args:
        name: one of the `PRESETS`, or a name in TensorFlow Datasets.
        directory: the output directory.
        log_path: the file that receives this process's stderr, for messages.
        *resize: nothing, or the height and width that override the preset's.
    """
    preset = PRESETS.get(name, Preset(name))
    preset = preset._replace(size=(resize[0], resize[1])) if resize else preset
    builder = _find_builder(preset.builder)
    feature = _find_image_feature(name, builder.info.features)
    if preset.size:
        channels = preset.channels or _count_channels(builder.info.features[feature].shape)
        require_allowed_shape(name, (*preset.size, channels))
    print(f"Preparing {name}, which is done once. Progress is in {log_path}", flush=True)
    with contextlib.redirect_stdout(sys.stderr):
        _download_dataset(name, builder, log_path)
        for split, alias in _map_splits(name, list(builder.info.splits)).items():
            examples = tfds.as_numpy(builder.as_dataset(split=alias, shuffle_files=False))
            images = (_apply_preset(preset, example[feature]) for example in examples)
            count = builder.info.splits[alias].num_examples
            _write_images(name, directory / f"{split}.npy", images, count)


def _find_builder(name: str) -> Any:
    try:
        return tfds.builder(name)
    except tfds.core.DatasetNotFoundError as error:
        raise make_unknown_name_error(name) from error
    except (ValueError, AssertionError) as error:
        raise InputError(
            f"{name!r} is not a file or directory, nor a config and version in TensorFlow "
            "Datasets. Check the path for a typo, or look the name up in its catalog."
        ) from error


def _find_image_feature(name: str, features: Any) -> str:
    images = [
        key
        for key, feature in features.items()
        if isinstance(feature, tfds.features.Image) and feature.np_dtype == np.uint8
    ]
    if "image" not in images and len(images) != 1:
        raise InputError(
            f"{name} has no single 8-bit image among its features ({', '.join(features.keys())}). "
            "Save the values to model as a .npy or CSV file, and give its path."
        )
    return "image" if "image" in images else images[0]


def _download_dataset(name: str, builder: Any, log_path: str) -> None:
    manual_dir = os.environ.get("GPVAE_MANUAL_DIR") or None
    config = tfds.download.DownloadConfig(manual_dir=manual_dir, try_download_gcs=False)
    # With the default of 10 retries, a network failure takes over three minutes to report.
    downloader.MAX_RETRIES = 2
    try:
        builder.download_and_prepare(download_config=config)
    except Exception as error:  # Builders and their libraries raise many exception types.
        raise InputError(
            f"Cannot download and prepare {name} ({type(error).__name__}; more in {log_path}).\n"
            "Check the network and the disk, or set GPVAE_MANUAL_DIR to a directory that holds "
            "the data set's original files."
        ) from error


def _map_splits(name: str, aliases: list[str]) -> dict[str, str]:
    """The builder's name for each split, from its split names `aliases`."""
    if len(aliases) == 1:
        return {"all": aliases[0]}
    if "train" not in aliases:
        raise InputError(
            f"{name} has no train split, only {', '.join(aliases)}. "
            "Save the images to model as a .npy file, and give its path."
        )
    return {SPLIT_BY_ALIAS[alias]: alias for alias in aliases if alias in SPLIT_BY_ALIAS}


def _apply_preset(preset: Preset, pixels: np.ndarray) -> np.ndarray:
    if preset.crop:
        top, left = ((side - preset.crop) // 2 for side in pixels.shape[:2])
        pixels = pixels[top : top + preset.crop, left : left + preset.crop]
    pixels = 255 - pixels if preset.invert else pixels * np.uint8(preset.gain)
    height, width = preset.size or pixels.shape[:2]
    channels = preset.channels or _count_channels(pixels.shape)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return convert_to_array(image, (height, width, channels))


def _count_channels(shape: tuple[int | None, ...]) -> int:
    return 1 if shape[-1] in (1, 2) else 3


def _write_images(name: str, path: Path, images: Iterator[np.ndarray], count: int) -> None:
    """Streams images to a .npy file. With a memory map, a full disk would crash the process."""
    first = next(images)
    require_allowed_shape(name, first.shape)
    with path.open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (count, *first.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        for image in itertools.chain([first], images):
            if image.shape != first.shape:
                raise InputError(
                    f"The images of {name} differ in shape: {first.shape} and {image.shape}. "
                    "Choose one height and width with `resize`."
                )
            file.write(image.tobytes())
        file.flush()
        os.fsync(file.fileno())


if __name__ == "__main__":
    _, dataset_name, output_directory, log_file, *size = sys.argv
    try:
        export_dataset(dataset_name, Path(output_directory), log_file, *map(int, size))
    except InputError as error:
        Path(output_directory, ERROR_FILE).write_text(str(error), encoding="utf-8")
        raise
