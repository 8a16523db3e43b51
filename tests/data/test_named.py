"""The real subprocess runs against a fake of TensorFlow Datasets.

The builders' names, image shapes and splits below are those of TensorFlow Datasets 4.9.10.
"""

import os
import sys

import numpy as np
import pytest

from gpvae_jax.data.readers import named
from gpvae_jax.data.readers.named import get_cache_directory, read_named
from gpvae_jax.errors import InputError, StorageError

FAKE_TFDS = """
import os
import sys
from pathlib import Path
from types import SimpleNamespace as Record

import numpy as np

class Image:
    np_dtype = np.uint8
    def __init__(self, shape):
        self.shape = shape

class builder:
    def __init__(self, name):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "-1"
        directory = Path(__file__).parent / name
        if not directory.exists():
            raise LookupError(name)
        self.name = name
        self.images = {file.stem: list(np.load(file).values()) for file in directory.iterdir()}
        shape = next(iter(self.images.values()))[0].shape
        self.info = Record(
            features={"label": None} | ({"image": Image(shape)} if len(shape) == 3 else {}),
            splits={split: Record(num_examples=len(x)) for split, x in self.images.items()},
        )

    def download_and_prepare(self, download_config):
        print("Downloading and preparing dataset")
        if "OFFLINE" in os.environ and download_config.manual_dir != "originals":
            raise ConnectionError("Name or service not known")

    def as_dataset(self, split, shuffle_files):
        return [{"image": image, "label": 0} for image in self.images[split]]

as_numpy = iter
features = Record(Image=Image)
download = Record(DownloadConfig=Record)
core = Record(DatasetNotFoundError=LookupError)
sys.modules["tensorflow_datasets.core.download"] = Record(downloader=Record())
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPVAE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("GPVAE_MANUAL_DIR", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def add_dataset(tmp_path, monkeypatch):
    """Installs the fake, and returns a function that adds a data set to it."""
    site = tmp_path / "site"
    site.mkdir()
    (site / "tensorflow.py").touch()
    (site / "tensorflow_datasets.py").write_text(FAKE_TFDS)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)

    def add_dataset(name, **splits):
        (site / name).mkdir()
        for split, images in splits.items():
            np.savez(site / name / split, *images)

    return add_dataset


def uninstall_tfds(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)


def make_random_images(*shape, levels=256):
    return np.random.default_rng(shape).integers(0, levels, shape, np.uint8)


def assert_splits(source, **expected):
    assert list(source.splits) == list(expected)
    for split, images in expected.items():
        assert isinstance(source.splits[split], np.memmap)
        np.testing.assert_array_equal(source.splits[split], images, strict=True)


@pytest.mark.parametrize(
    ("name", "builder", "shape", "unused"),
    [
        ("mnist", "mnist", (28, 28, 1), []),
        ("cifar10", "cifar10", (32, 32, 3), []),
        ("svhn", "svhn_cropped", (32, 32, 3), ["extra"]),
    ],
)
def test_presets_that_keep_their_pixels(add_dataset, name, builder, shape, unused):
    train, test = make_random_images(3, *shape), make_random_images(2, *shape)
    add_dataset(builder, train=train, test=test, **dict.fromkeys(unused, test))
    assert_splits(read_named(name), train=train, test=test)


def test_binarized_mnist_is_0_and_255_with_its_own_validation_split(add_dataset):
    train, valid, test = (make_random_images(count, 28, 28, 1, levels=2) for count in (3, 2, 1))
    add_dataset("binarized_mnist", train=train, validation=valid, test=test)
    source = read_named("binarized_mnist")
    assert_splits(source, train=train * 255, valid=valid * 255, test=test * 255)


def test_omniglot_is_small_and_grey_with_white_ink(add_dataset):
    drawings = np.full((1, 105, 105, 3), 255, np.uint8)
    drawings[:, :30] = 0
    add_dataset("omniglot", **dict.fromkeys(["train", "test", "small1", "small2"], drawings))
    splits = read_named("omniglot").splits
    assert (list(splits), splits["train"].shape) == (["train", "test"], (1, 28, 28, 1))
    assert (splits["train"][0, :6] == 255).all()
    assert (splits["train"][0, 10:] == 0).all()


def test_celeba_is_the_central_square_at_64_pixels(add_dataset):
    faces = np.zeros((1, 218, 178, 3), np.uint8)
    faces[:, 35:183, 15:163] = (200, 150, 100)
    add_dataset("celeb_a", train=faces, validation=faces, test=faces)
    crops = np.full((1, 64, 64, 3), (200, 150, 100), np.uint8)
    assert_splits(read_named("celeba"), train=crops, valid=crops, test=crops)


def test_mixed_sizes_need_resizing_and_leave_no_partial_cache(add_dataset, cache):
    add_dataset("pets", train=[np.full((side, 5, 3), 9, np.uint8) for side in (4, 7)])
    with pytest.raises(InputError, match="`resize`"):
        read_named("pets")
    assert not list(cache.rglob("*.npy"))
    assert_splits(read_named("pets", resize=(2, 3)), all=np.full((2, 2, 3, 3), 9, np.uint8))


def test_offline_then_from_files_then_from_the_cache_alone(add_dataset, monkeypatch, cache, capfd):
    images = make_random_images(2, 28, 28, 1)
    add_dataset("mnist", train=images, test=images)
    monkeypatch.setenv("OFFLINE", "1")
    with pytest.raises(InputError, match=r"Check the network.*GPVAE_MANUAL_DIR"):
        read_named("mnist")

    monkeypatch.setenv("GPVAE_MANUAL_DIR", "originals")
    read_named("mnist")
    assert capfd.readouterr().out == ""

    uninstall_tfds(monkeypatch)
    assert_splits(read_named("mnist"), train=images, test=images)

    next(cache.rglob("test.npy")).write_bytes(b"")
    with pytest.raises(InputError, match=r"damaged\. Delete"):
        read_named("mnist")


@pytest.mark.parametrize(
    ("name", "resize", "message"),
    [
        ("mnsit", None, "'mnsit' is not a file.* typo"),
        ("iris", None, "no single 8-bit image"),
        ("mnist", (10**5, 10**5), "outside the limit"),
    ],
)
def test_input_errors_of_the_subprocess_are_raised(add_dataset, name, resize, message):
    add_dataset("iris", train=make_random_images(2, 4))
    add_dataset("mnist", train=make_random_images(2, 28, 28, 1))
    with pytest.raises(InputError, match=message):
        read_named(name, resize)


def test_a_crash_of_the_subprocess_points_to_its_log(add_dataset, cache):
    add_dataset("broken")
    with pytest.raises(InputError, match=r"exited with status 1 .*broken\.log"):
        read_named("broken")
    assert "Traceback" in (cache / "datasets/broken.log").read_text()


@pytest.mark.parametrize("name", ["wine.csv", "data/wine.csv", "../images", "My Photos", ""])
def test_a_mistyped_path_is_not_taken_for_a_name(name):
    with pytest.raises(InputError, match=r"is not a file, a directory .* Check the path"):
        read_named(name)


def test_without_the_extra_the_message_gives_the_command(monkeypatch):
    uninstall_tfds(monkeypatch)
    with pytest.raises(InputError, match=r'^Preparing mnist .* pip install "\.\[tfds\]"'):
        read_named("mnist")
    with pytest.raises(InputError, match=r"check the path.*\n.*pip install"):
        read_named("photos")


def test_a_cache_that_cannot_be_written_is_named(add_dataset, cache):
    cache.touch()
    with pytest.raises(StorageError, match="GPVAE_CACHE_DIR"):
        read_named("mnist")


def test_the_cache_directory_defaults_to_the_users(monkeypatch, cache):
    assert get_cache_directory() == cache
    monkeypatch.delenv("GPVAE_CACHE_DIR")
    assert "gpvae-jax" in get_cache_directory().parts


def test_a_python_without_tensorflow_gets_the_cause_and_the_fix(monkeypatch):
    monkeypatch.setattr(named.importlib.util, "find_spec", lambda _: None)
    monkeypatch.setattr(named, "_FIRST_PYTHON_WITHOUT_TENSORFLOW", (3, 0))
    with pytest.raises(InputError, match=r"no build for Python 3\.15 yet.* once on Python 3\.14"):
        read_named("mnist")
