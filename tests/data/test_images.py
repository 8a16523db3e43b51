import struct

import numpy as np
import pytest
from PIL import ExifTags, Image

from gpvae_jax.data.readers import directories, images
from gpvae_jax.data.source import ImageFormat, ReadOptions, gather
from gpvae_jax.errors import InputError

GREY = np.arange(24, dtype=np.uint8).reshape(4, 6) * 11
COLOUR = np.stack([GREY, 255 - GREY, GREY // 2], axis=-1)


def save_image(path, image=GREY, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)


def read_images(directory, resize=None, channels=None, **options):
    options = {"image_format": channels and ImageFormat(channels=channels)} | options
    listing = directories.list_files(directory)
    return images.read_images(listing, ReadOptions(resize=resize, **options))


def read_pixels(directory, **options):
    return gather(read_images(directory, **options).splits["all"])


@pytest.mark.parametrize("seed", range(5))
def test_any_rows_round_trip_exactly(tmp_path, seed):
    random = np.random.default_rng(seed)
    shape = (*random.integers(1, 12, 3), random.choice([1, 3]))
    images = random.integers(0, 256, shape, np.uint8)
    for number, image in enumerate(images):
        save_image(tmp_path / f"{number:02}.png", image if shape[3] == 3 else image[..., 0])
    rows = read_images(tmp_path).splits["all"]
    assert (rows.shape, rows.dtype) == (shape, np.uint8)
    for index in (random.integers(0, len(images), 20), np.arange(0)):
        np.testing.assert_array_equal(rows[index], images[index], strict=True)


def test_subdirectories_are_sorted_and_other_files_skipped(tmp_path):
    for name in ["b/2.png", "b/10.PNG", "a.bmp", "Z.png", ".cache/1.png"]:
        save_image(tmp_path / name)
    (tmp_path / "notes.txt").write_text("not an image")
    (tmp_path / "b/._2.png").write_text("resource fork")
    source = read_images(tmp_path)
    assert source.passthrough_columns["file"].tolist() == ["Z.png", "a.bmp", "b/10.PNG", "b/2.png"]
    assert source.notes == (
        "Skipped as hidden or not an image: '.cache', 'b/._2.png', 'notes.txt'.",
    )


def test_linked_directories_are_followed_except_in_cycles(tmp_path):
    save_image(tmp_path / "elsewhere/1.png")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/cats").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/again").symlink_to(tmp_path / "data")
    assert read_images(tmp_path / "data").passthrough_columns["file"].tolist() == ["cats/1.png"]


def test_grey_modes_give_one_channel(tmp_path):
    save_image(tmp_path / "8.png")
    save_image(tmp_path / "alpha.png", Image.fromarray(GREY).convert("LA"))
    save_image(tmp_path / "palette.gif")
    for name in ["16.png", "16.tif", "16.pgm"]:
        save_image(tmp_path / name, GREY.astype(np.uint16) * 257)
    np.testing.assert_array_equal(read_pixels(tmp_path), [257.0 * GREY[..., None]] * 6)
    np.testing.assert_array_equal(read_pixels(tmp_path, channels=1), [GREY[..., None]] * 6)


def test_one_colour_image_makes_all_colour(tmp_path):
    save_image(tmp_path / "1.png", COLOUR)
    save_image(tmp_path / "2.png", Image.fromarray(COLOUR).convert("RGBA"))
    save_image(
        tmp_path / "3.png", Image.fromarray(COLOUR).quantize(method=Image.Quantize.MEDIANCUT)
    )
    save_image(tmp_path / "4.png", GREY)
    save_image(tmp_path / "5.png", GREY > 99)
    greys = [np.dstack([grey] * 3) for grey in (GREY, (GREY > 99) * 255)]
    np.testing.assert_array_equal(read_pixels(tmp_path), [COLOUR] * 3 + greys)


def test_channels_can_be_forced(tmp_path):
    save_image(tmp_path / "red.png", Image.new("RGB", (1, 1), "red"))
    assert read_pixels(tmp_path, channels=1).tolist() == [[[[76]]]]


def test_transparency_shows_white(tmp_path):
    save_image(tmp_path / "ink.png", np.uint8([[[0, 0, 0, 255], [0, 0, 0, 0]]]))
    assert read_pixels(tmp_path).tolist() == [[[[0, 0, 0], [255, 255, 255]]]]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied(tmp_path, suffix, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    save_image(
        tmp_path / f"1.{suffix}", np.rot90(GREY, turns), exif=exif, quality=100, lossless=True
    )
    np.testing.assert_allclose(read_pixels(tmp_path, channels=1)[0, ..., 0], GREY, atol=2)


def test_split_directories_are_the_splits(tmp_path):
    for level, name in enumerate(["train/cat/1", "train/dog/1", "Val/1", "test/1"]):
        save_image(tmp_path / f"{name}.png", np.uint8([[level]]))
    (tmp_path / "README").touch()
    source = read_images(tmp_path)
    levels = {split: gather(rows).ravel().tolist() for split, rows in source.splits.items()}
    assert (levels, source.passthrough_columns) == (
        {"train": [0, 1], "valid": [2], "test": [3]},
        {},
    )

    save_image(tmp_path / "valid/1.png", np.uint8([[4]]))
    with pytest.raises(InputError, match="two directories for one split"):
        read_images(tmp_path)


def test_mixed_sizes_need_resizing(tmp_path):
    save_image(tmp_path / "a.png", np.full((4, 6), 10, np.uint8))
    save_image(tmp_path / "b.png", np.full((9, 5), 200, np.uint8))
    with pytest.raises(InputError, match=r"a.png is 4×6 and b.png is 9×5.*`resize`"):
        read_images(tmp_path)
    expected = [np.full((2, 3, 1), level) for level in (10, 200)]
    np.testing.assert_array_equal(read_pixels(tmp_path, resize=(2, 3)), expected)


@pytest.mark.parametrize("byte_count", [0, 20, 500])
def test_a_damaged_image_is_named(tmp_path, byte_count):
    path = tmp_path / "cut.png"
    save_image(path, np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8))
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match=r"cut\.png: it is damaged"):
        read_pixels(tmp_path)


@pytest.mark.parametrize("resize", [None, (10**6, 10**6), (0, 4)])
def test_sizes_over_the_limit_are_rejected_before_decoding(tmp_path, resize):
    save_image(tmp_path / "big.png", Image.new("1", (2049, 2048)))
    with pytest.raises(InputError, match=r"outside the limit.*`resize`"):
        read_images(tmp_path, resize)


def test_a_directory_without_images_is_named(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        read_images(tmp_path)
    with pytest.raises(InputError, match=r"Cannot read .*absent"):
        read_images(tmp_path / "absent")


LEVELS = np.arange(90, 402, 13).reshape(4, 6)


def write_tiff(path, strip, bits, photometric=1):
    """An uncompressed grey 4×6 TIFF of unsigned samples, in forms that Pillow does not write."""
    tags = {256: 6, 257: 4, 258: bits, 259: 1, 262: photometric, 273: 8, 278: 4, 279: len(strip)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    path.write_bytes(struct.pack("<2sHI", b"II", 42, 8 + len(strip)) + strip + directory)


HIGH_DEPTH_WRITERS = {
    "16-bit.png": lambda path: save_image(path, LEVELS.astype(np.uint16)),
    "16-bit.pgm": lambda path: save_image(path, LEVELS.astype(np.uint16)),
    "signed.tif": lambda path: save_image(path, LEVELS.astype(np.int32)),
    "float.tif": lambda path: save_image(path, LEVELS.astype(np.float32)),
    "32-bit.tif": lambda path: write_tiff(path, LEVELS.astype("<u4").tobytes(), 32),
    "12-bit.tif": lambda path: write_tiff(
        path, bytes.fromhex("".join(f"{level:03x}" for level in LEVELS.flat)), 12
    ),
    "white-is-zero.tif": lambda path: write_tiff(
        path, (65535 - LEVELS).astype("<u2").tobytes(), 16, photometric=0
    ),
}


@pytest.mark.parametrize("name", HIGH_DEPTH_WRITERS)
def test_high_depth_images_keep_all_their_levels(tmp_path, name):
    HIGH_DEPTH_WRITERS[name](tmp_path / name)
    np.testing.assert_array_equal(read_pixels(tmp_path)[0, ..., 0], LEVELS)


def test_depths_whose_levels_would_be_lost_are_rejected(tmp_path):
    (tmp_path / "colour.ppm").write_bytes(b"P6 1 1 65535 " + struct.pack(">3H", 90, 200, 400))
    with pytest.raises(InputError, match=r"colour\.ppm has 16 bits in each of several channels"):
        read_pixels(tmp_path)
    save_image(tmp_path / "large/1.tif", np.int32([[2**24 + 1]]))
    with pytest.raises(InputError, match="float32 would merge"):
        read_pixels(tmp_path / "large")
    with pytest.raises(InputError, match="no common scale with the 8-bit"):
        read_pixels(tmp_path / "large", channels=1)


@pytest.mark.parametrize(("foregrounds", "background"), [([0], 255), ([255], 0), ([0, 255], 128)])
def test_the_background_of_transparent_images_keeps_the_shapes(tmp_path, foregrounds, background):
    is_shape = GREY > 99
    for level in foregrounds:
        save_image(
            tmp_path / f"{level}.png",
            np.uint8(np.dstack([np.full((4, 6, 3), level), 255 * is_shape])),
        )
    expected = [np.where(is_shape, level, background) for level in foregrounds]
    np.testing.assert_array_equal(read_pixels(tmp_path)[..., 0], expected)


def test_only_the_training_directory_decides_the_format(tmp_path):
    save_image(tmp_path / "train/1.png")
    save_image(tmp_path / "test/1.png", COLOUR)
    assert read_images(tmp_path).splits["test"].shape == (1, 4, 6, 1)


@pytest.mark.parametrize("prefix", ["", "unpacked/data/"])
def test_images_outside_the_split_directories_do_not_merge_the_splits(tmp_path, prefix):
    for name in ["training/1.png", "training/2.png", "test/1.png", "preview.png", "extra/1.png"]:
        save_image(tmp_path / f"{prefix}{name}")
    source = read_images(tmp_path)
    assert {name: len(rows) for name, rows in source.splits.items()} == {"train": 2, "test": 1}
    assert f"{prefix}preview.png" in source.notes[0]


@pytest.mark.parametrize("suffix", ["tif", "gif", "png", "webp"])
def test_every_frame_is_an_example(tmp_path, suffix):
    stacks = np.random.default_rng(0).integers(0, 256, (2, 5, 4, 6), np.uint8)
    for number, stack in enumerate(stacks):
        first, *rest = map(Image.fromarray, stack)
        first.save(
            tmp_path / f"{number}.{suffix}", save_all=True, append_images=rest, lossless=True
        )
    source = read_images(tmp_path, group_by="file")
    index = np.array([9, 0, 3, 3, 5, 1])
    np.testing.assert_array_equal(
        source.splits["all"][index][..., 0], stacks.reshape(10, 4, 6)[index]
    )
    assert source.passthrough_columns["frame"].tolist() == list("0123401234")
    assert source.groups.tolist() == [f"0.{suffix}"] * 5 + [f"1.{suffix}"] * 5
