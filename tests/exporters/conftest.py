import pytest

from ec_jax import models
from ec_jax.models import dinov2, inception_resnet, tiny_vit
from tests import audits


@pytest.fixture(autouse=True)
def _enter_empty_directory(tmp_path, monkeypatch, default_allocator):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _use_shallow_models(monkeypatch):
    dino_config = dinov2.Dinov2Config.from_transformers_config(audits.DINO)
    monkeypatch.setitem(models.RESNET_LAYOUTS, "resnet18", ((1, 1), False))
    monkeypatch.setattr(dinov2.Dinov2Config, "from_width", lambda _: dino_config)
    monkeypatch.setattr(dinov2, "_POSITION_GRID_SIZE", 3)
    monkeypatch.setattr(tiny_vit, "_LEVELS", [(1, 1, 2, 3)])
    monkeypatch.setattr(inception_resnet, "_RESIDUAL", [(1, 0.17, [[(32, 1, 7)]])])
