import functools
import hashlib
import http.server
import threading

import pytest

from ec_jax.data.readers.dataset_files import download_file
from ec_jax.runtime.errors import UserError


def test_download_file_verifies_the_checksum_and_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("EC_JAX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "file").write_bytes(b"content")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/file"
        sha256 = hashlib.sha256(b"content").hexdigest()
        with pytest.raises(UserError, match="checksum"):
            download_file(url, "0" * 64, "set")
        with pytest.raises(UserError, match=r"data\.path"):
            download_file(url + "-missing", sha256, "set")
        assert download_file(url, sha256, "set").read_bytes() == b"content"
        server.shutdown()
    assert download_file(url, sha256, "set").read_bytes() == b"content"
