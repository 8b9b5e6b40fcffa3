import numpy as np
from PIL import Image

from ec_jax.data.task import prepare_task
from tests import photos, toy
from tests.data.helpers import prepare_image_task


def test_prepare_task_keeps_a_training_row_of_every_class(tmp_path):
    path = toy.save_dataset(tmp_path / "a.npz", labels=np.repeat([0, 1, 2, 3], [100, 100, 2, 1]))
    task = prepare_task(toy.make_config(path, noise__kind="none", data__validation_fraction=0.95))
    assert set(task.train.labels[~task.validation]) == {0, 1, 2, 3}


def test_prepare_task_preserves_ids_under_a_limit(toy_file):
    task = prepare_task(toy.make_config(toy_file, data__limit=50))
    assert task.validation.sum() == 5
    np.testing.assert_array_equal(task.train.inputs.array[..., 0], toy.make_images()[0][task.train.ids])


def test_prepare_task_decodes_small_uncropped_images_at_their_original_size(tmp_path):
    photos.make_class_directories(tmp_path, size=(20, 20))
    task = prepare_image_task(tmp_path, "data.image_size=0", "model.stem=small", "augment.min_area=1")
    np.testing.assert_array_equal(task.train.inputs.array[0], Image.open(tmp_path / "blue/blue_00.jpg"))


def test_prepare_task_adds_instance_noise_to_streamed_images(tmp_path):
    photos.make_class_directories(tmp_path, images_per_class=30)
    task = prepare_image_task(tmp_path, "noise.kind=instance", "noise.rate=0.4")
    assert 0.2 < task.wrong.mean() < 0.6
