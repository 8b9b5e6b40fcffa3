"""OpenCV's thread count while images load."""

import cv2

from ec_jax.data.images import loader


def test_image_workers_disable_opencv_threads_only_while_running():
    before = cv2.getNumThreads()
    assert set(loader.map_in_threads(lambda _: cv2.getNumThreads(), range(40), workers=2)) == {1}
    assert cv2.getNumThreads() == before
