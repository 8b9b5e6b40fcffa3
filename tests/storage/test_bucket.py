"""Work directories behind a URL, on fsspec's in-memory file system."""

import json
import time
import uuid

import fsspec
import pytest

import ec_jax
from ec_jax.runtime.errors import UserError
from ec_jax.storage import bucket, workdir
from tests import toy

FILESYSTEM = fsspec.filesystem("memory")


@pytest.fixture
def url():
    return f"memory://bucket/{uuid.uuid4().hex}"


def test_run_resumes_after_interrupted_upload(toy_file, finished, url, tmp_path, monkeypatch):
    FILESYSTEM.pipe_file(f"{url}/notes.txt", b"mine")
    put_file = type(FILESYSTEM).put_file

    def put_file_or_fail(self, source, target, **options):
        if "/checkpoints/2/meta" in target:
            raise ConnectionError("reset")
        return put_file(self, source, target, **options)

    with monkeypatch.context() as patch:
        patch.setattr(type(FILESYSTEM), "put_file", put_file_or_fail)
        with pytest.raises(UserError, match=f"Cannot use {url}"):
            toy.run_training(toy.make_config(toy_file), url)
    assert FILESYSTEM.find(f"{url}/checkpoints/2")
    toy.run_training(toy.make_config(toy_file), url)
    FILESYSTEM.get(url + "/", str(tmp_path), recursive=True)
    toy.assert_same_run(tmp_path, finished)
    assert sorted(path.parent.name for path in tmp_path.glob("checkpoints/*/_CHECKPOINT_METADATA")) == ["4", "5"]
    assert (tmp_path / "notes.txt").read_text() == "mine"
    with pytest.raises(UserError, match=f"{url} holds a run with another config"):
        toy.run_training(toy.make_config(toy_file, seed=1), url)
    images = toy.make_images(8)[0]
    assert ec_jax.predict(url, images).labels == ec_jax.predict(finished, images).labels


def test_run_copied_into_bucket_opens(toy_file, finished, url):
    FILESYSTEM.put(f"{finished}/", url, recursive=True)
    assert toy.run_training(toy.make_config(toy_file), url) == json.loads((finished / "summary.json").read_text())


def test_lease_is_renewed_and_fences_its_holder_after_expiry(url, monkeypatch):
    monkeypatch.setattr(bucket, "_LEASE_SECONDS", 1.0)
    with workdir.open_workdir(url):
        time.sleep(1.2)
        with pytest.raises(UserError, match="Another process is using"), workdir.open_workdir(url):
            pass
    monkeypatch.undo()
    with workdir.open_workdir(url) as (_, upload):
        FILESYSTEM.pipe_file(f"{url}/.lease", json.dumps({"token": "dead", "until": time.time() - 1}).encode())
        with workdir.open_workdir(url), pytest.raises(UserError, match="taken"):
            upload()
