import io

import numpy as np
from PIL import Image

from gpvae_jax.reports import example_plots
from tests.synthetic_data import prepare_data


def draw_first_example(data):
    description = prepare_data(data)[1].description
    png = example_plots.plot_examples(data[:1].reshape(1, *description.layout.shape), description)
    with Image.open(io.BytesIO(png)) as image:
        return np.asarray(image)[1:-1:4, 1:-1:4, 0], example_plots.describe_view(description)


def test_label_masks_are_drawn_over_their_training_range():
    masks = np.random.default_rng(0).integers(0, 4, (20, 16, 16), np.uint8)
    drawn, caption = draw_first_example(masks)
    np.testing.assert_array_equal(drawn, 85 * masks[0])
    assert not caption


def test_a_volume_is_drawn_by_its_central_slice():
    volumes = np.random.default_rng(0).integers(0, 256, (20, 16, 16, 16), np.uint8)
    drawn, caption = draw_first_example(volumes)
    np.testing.assert_array_equal(drawn, volumes[0, :, :, 8])
    assert "index 8 of 16" in caption
