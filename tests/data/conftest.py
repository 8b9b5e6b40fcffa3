import pytest

from ec_jax.data.images import workers
from tests import photos


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """Three classes of 40 images. Tests leave it unchanged."""
    return photos.make_class_directories(tmp_path_factory.mktemp("photos"), images_per_class=40)


@pytest.fixture
def force_processes(monkeypatch):
    """Uses worker processes for any number of images."""
    monkeypatch.setattr(workers, "IMAGES_FOR_PROCESSES", 1)
