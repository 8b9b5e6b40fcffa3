import io

import numpy as np
from PIL import Image

from ec_jax import cli
from ec_jax.data.images import workers
from tests import photos
from tests.data.helpers import make_streaming_loader


@photos.needs_tfds
def test_convert_downscales_only_large_images_and_worker_processes_read_the_records(tmp_path, force_processes):
    source = photos.make_class_directories(tmp_path / "source", size=(96, 48))
    small = photos.write_image(source / "red/small.png", photos.encode_image(photos.make_image(size=(20, 32)), "PNG"))
    with workers.keep_workers_alive():
        assert cli.main(["convert", str(source), f"--out={tmp_path}", "--max-side=32"]) == 0
        records = make_streaming_loader(tmp_path, data__name="tfds:images").inputs
        assert records.metadata.sizes.tolist() == [[16, 32]] * 12 + [[32, 20]]
        assert records.read_bytes(12) == small.read_bytes()
        expected = Image.open(source / "blue/blue_00.jpg").resize((32, 16), Image.Resampling.BILINEAR)
        assert np.abs(np.float32(Image.open(io.BytesIO(records.read_bytes(0)))) - np.float32(expected)).mean() < 6
        np.testing.assert_array_equal(records[np.arange(13)], [records.load_example(row) for row in range(13)])
