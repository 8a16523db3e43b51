"""Directories of images, decoded on demand."""

import itertools
import os
import posixpath
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from gpvae_jax.data.readers.directories import IMAGE_SUFFIXES, Listing
from gpvae_jax.data.readers.images import decoding
from gpvae_jax.data.readers.images.frames import Frame, infer_format, read_frames
from gpvae_jax.data.source import (
    SPLIT_BY_ALIAS,
    SPLITS,
    LazyRows,
    ReadOptions,
    Source,
    format_names,
)
from gpvae_jax.errors import InputError

_THREAD_COUNT = min(8, os.cpu_count() or 1)
_GROUP_KEYS: dict[str, Callable[[str], str]] = {"file": str, "directory": posixpath.dirname}


def read_images(listing: Listing, options: ReadOptions) -> Source:
    """Reads every frame of the images in a directory, as (height, width, channels).

    Args:
        listing: the directory. Subdirectories named train and test or valid are its splits.
        options: `resize`, `image_format`, `group_by` and `format_1` apply.

    Returns:
        The source.
    """
    directory, files = listing.directory, listing.select(IMAGE_SUFFIXES)
    if not files:
        raise InputError(f"{directory} holds no images. Add {', '.join(IMAGE_SUFFIXES)} files.")
    if options.group_by not in (None, *_GROUP_KEYS):
        raise InputError(
            f"`group_by={options.group_by!r}` is invalid for images. Use `group_by='file'` or "
            "`group_by='directory'`."
        )
    splits = {
        split: [frame for file in names for frame in read_frames(directory, file, options.format_1)]
        for split, names in _group_by_split(directory, files, options.format_1).items()
    }
    train_frames, frames = next(iter(splits.values())), list(itertools.chain(*splits.values()))
    size = options.resize or _get_common_size(directory, frames)
    decoding.require_allowed_shape(str(directory), (*size, 1))
    image_format = options.image_format or infer_format(directory, train_frames)
    shape, bits = (*size, image_format.channels), image_format.bits
    decoding.require_allowed_shape(str(directory), shape)
    decoder = decoding.Decoder(shape, image_format, options.format_1)

    used = {frame.file for frame in frames}
    skipped = {
        "hidden or not an image": sorted(set(listing.names) - set(files)),
        "outside the split directories": [file for file in files if file not in used],
    }
    notes = [f"Skipped as {key}: {format_names(each, 3)}." for key, each in skipped.items() if each]
    passthrough = {"file": np.array([frame.file for frame in frames])}
    if len(frames) > len(used):
        passthrough["frame"] = np.array([str(frame.frame_index) for frame in frames])
        notes.append(f"Each frame is an example: {len(frames):,} frames in {len(used):,} files.")
    if bits and (converted_count := sum(frame.bits != bits for frame in frames)):
        notes.append(f"{converted_count:,} images of another depth are scaled to {bits} bits.")
    if (level := image_format.background) != 255 and not options.image_format:
        notes.append(f"Transparent pixels get the level {level}, since white would hide shapes.")
    get_group = _GROUP_KEYS.get(options.group_by or "")
    return Source(
        name=str(directory),
        splits={split: _make_lazy_rows(directory, each, decoder) for split, each in splits.items()},
        passthrough_columns=passthrough if "all" in splits else {},
        notes=tuple(notes),
        groups=np.array([get_group(frame.file) for frame in train_frames]) if get_group else None,
        image_format=image_format,
    )


def _group_by_split(directory: Path, files: list[str], format_1: bool) -> dict[str, list[str]]:
    """The files of each split, with the training split first."""
    # An archive often unpacks into one more directory, which then holds the splits.
    nested = [posixpath.dirname(file) for file in files if "/" in file]
    prefix = posixpath.commonpath(nested) + "/" if nested and not format_1 else ""
    prefix = prefix.removeprefix("/")
    entries = {file.removeprefix(prefix).partition("/")[0] for file in files}
    split_entries = sorted(entry for entry in entries if entry.lower() in SPLIT_BY_ALIAS)
    entry_by_split = {SPLIT_BY_ALIAS[entry.lower()]: entry for entry in split_entries}
    has_splits = "train" in entry_by_split and len(split_entries) > 1
    if format_1:  # Format 1 merged the splits if any entry had another name than these.
        known = {"train", "valid", "val", "validation", "test"}
        has_splits &= {entry.lower() for entry in entries} <= known
    if not has_splits:
        return {"all": files}
    if len(entry_by_split) < len(split_entries):
        raise InputError(
            f"{directory} has two directories for one split, among {format_names(split_entries)}. "
            "Keep one."
        )
    return {
        split: [file for file in files if file.startswith(f"{prefix}{entry_by_split[split]}/")]
        for split in SPLITS
        if split in entry_by_split
    }


def _get_common_size(directory: Path, frames: list[Frame]) -> tuple[int, int]:
    first = frames[0]
    for frame in frames:
        if frame.size != first.size:
            raise InputError(
                f"The images in {directory} differ in size: {first.file} is {first.size[0]}×"
                f"{first.size[1]} and {frame.file} is {frame.size[0]}×{frame.size[1]}. "
                "Choose one height and width with `resize`."
            )
    return first.size


def _make_lazy_rows(directory: Path, frames: list[Frame], decoder: decoding.Decoder) -> LazyRows:
    bits = decoder.image_format.bits or max(frame.bits for frame in frames)
    dtype = np.dtype(np.uint8 if bits == 8 else np.float32)

    def fetch(indices: np.ndarray) -> np.ndarray:
        batch = np.empty((len(indices), *decoder.shape), dtype)

        def decode_rows(rows: np.ndarray) -> None:
            # In frame order, each file is opened once and every seek is forward.
            for file, file_rows in itertools.groupby(rows, lambda row: frames[indices[row]].file):
                with decoding.open_image(path := directory / file) as image:
                    for row in file_rows:
                        image.seek(frames[indices[row]].frame_index)
                        batch[row] = decoder.decode_frame(image, path)

        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            list(pool.map(decode_rows, np.array_split(np.argsort(indices), _THREAD_COUNT)))
        return batch

    return LazyRows(fetch, (len(frames), *decoder.shape), dtype)
