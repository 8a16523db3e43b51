import numpy as np
import pytest
from PIL import Image

import gpvae_jax
from gpvae_jax.cli import main
from gpvae_jax.errors import InputError
from tests.synthetic_data import blobs


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """A directory of images with a run inside it, as `cd images; gpvae train .` leaves it."""
    directory = tmp_path_factory.mktemp("outputs") / "images"
    directory.mkdir()
    for index, image in enumerate(blobs(30, 6, 6)):
        Image.fromarray(image).save(directory / f"{index}.png")
    Image.fromarray(image[::-1]).save(directory.parent / "target.png")
    (directory / "link.png").symlink_to(directory.parent / "target.png")
    (directory.parent / "alias").symlink_to(directory)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        assert main(["train", ".", "--method", "vae", "--network", "linear", "--epochs", "1"]) == 0
    return directory


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("images/3.png", "overwrite the data"),
        ("alias/3.png", "overwrite the data"),
        ("target.png", "overwrite the data"),
        ("images/more/new.png", "add an image to the data"),
        ("images/run/samples.png", "belongs to"),
        ("images/run/checkpoints/1/x.npy", "belongs to"),
    ],
)
def test_an_output_never_changes_the_data_or_a_runs_own_files(images, name, message):
    with pytest.raises(InputError, match=message):
        gpvae_jax.sample(images / "run", images.parent / name)


def test_a_run_inside_its_data_opens_and_takes_other_outputs(images):
    for _ in range(2):
        gpvae_jax.sample(images / "run", images / "run/more.png")
        gpvae_jax.sample(images / "run", images / "samples.npy")
        codes = gpvae_jax.encode(images / "run", images, images / "codes.csv", quiet=True)
    assert len(codes["file"]) == 31
    assert gpvae_jax.evaluate(images / "run", quiet=True)["examples"] == np.sum(
        codes["split"] == "test"
    )
    with pytest.raises(InputError, match="belongs to"):
        gpvae_jax.encode(images / "run", images, images / "run/splits.npz")
