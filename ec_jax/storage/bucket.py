"""A work directory in a bucket, such as `gs://bucket/run`, kept as the mirror of a local directory.

A bucket can neither rename a directory nor lock a file. So a manifest, written last, says which objects make
up the run, and a lease that must be renewed replaces the lock.
"""

import contextlib
import json
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from pathlib import Path, PurePosixPath

import fsspec

from ec_jax.runtime.errors import UserError, WriteError

_LEASE_SECONDS = 120.0


def is_url(location: object) -> bool:
    return "://" in str(location)


@contextlib.contextmanager
def translate_storage_errors(url: str) -> Iterator[None]:
    """Converts a failure to access `url` to a `UserError` that says how to recover."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Each storage client has different error types.
        raise UserError(
            f"Cannot use {url} ({type(error).__name__}: {error}). What was saved before is intact. Check the "
            "address, your credentials and the connection, then run the same command."
        ) from error


class _BucketMirror:
    def __init__(self, url: str, local: Path, names: Collection[str]) -> None:
        self._url = url
        self._local = local
        self._managed_names = names
        self._filesystem, root = fsspec.core.url_to_fs(url, use_listings_cache=False)
        self._root = root.rstrip("/")
        self._lease_path = f"{self._root}/.lease"
        self._manifest_path = f"{self._root}/.manifest.json"
        self._token = uuid.uuid4().hex
        self._uploaded: dict[str, tuple[int, int]] = {}

    def _read_json(self, path: str) -> dict:
        try:
            return json.loads(self._filesystem.cat_file(path))
        except FileNotFoundError:
            return {}

    def _write_lease(self, mode: str) -> None:
        content = {"token": self._token, "until": time.time() + _LEASE_SECONDS}
        self._filesystem.pipe_file(self._lease_path, json.dumps(content).encode(), mode=mode)

    def _holds_lease(self) -> bool:
        return self._read_json(self._lease_path).get("token") == self._token

    def acquire_lease(self) -> None:
        lease = self._read_json(self._lease_path)
        if lease and lease["until"] < time.time():
            self._filesystem.rm_file(self._lease_path)
        self._filesystem.makedirs(self._root, exist_ok=True)
        try:
            self._write_lease("create")
        except FileExistsError:
            raise UserError(
                f"Another process is using {self._url}. Stop it or choose another --workdir; if it has died, "
                f"its lease expires within {_LEASE_SECONDS:.0f} seconds."
            ) from None

    def renew_lease_until(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(_LEASE_SECONDS / 4):
            with contextlib.suppress(Exception):  # `upload_changes` reports a bucket that stays unreachable.
                if self._holds_lease():
                    self._write_lease("overwrite")

    def release_lease(self) -> None:
        with contextlib.suppress(Exception):  # The lease expires by itself.
            if self._holds_lease():
                self._filesystem.rm_file(self._lease_path)

    def _is_managed(self, name: str) -> bool:
        parts = PurePosixPath(name).parts
        return bool(parts) and parts[0] in self._managed_names and ".." not in parts

    def _list_remote_files(self) -> list[str]:
        names = (path.removeprefix(self._root + "/") for path in self._filesystem.find(self._root))
        return [name for name in names if self._is_managed(name) and not name.endswith("/")]

    def _stat_local_files(self) -> dict[str, tuple[int, int]]:
        paths = {path.relative_to(self._local).as_posix(): path for path in self._local.rglob("*") if path.is_file()}
        return {name: (p.stat().st_size, p.stat().st_mtime_ns) for name, p in paths.items() if self._is_managed(name)}

    def _get_paths(self, names: list[str]) -> tuple[list[str], list[str]]:
        return [str(self._local / name) for name in names], [f"{self._root}/{name}" for name in names]

    def download_files(self) -> None:
        """Downloads the files in the manifest or, for a directory that was copied there without one, all files."""
        names = self._list_remote_files()
        listed = set(self._read_json(self._manifest_path).get("files", names))
        names = [name for name in names if name in listed]
        if names:
            local_paths, remote_paths = self._get_paths(names)
            self._filesystem.get(remote_paths, local_paths)
        self._uploaded = self._stat_local_files()

    def upload_changes(self) -> None:
        with translate_storage_errors(self._url):
            if not self._holds_lease():
                raise UserError(f"Another process has taken {self._url} over, so this one stops.")
            files = self._stat_local_files()
            changed = [name for name, stat in files.items() if self._uploaded.get(name) != stat]
            if changed:
                self._filesystem.put(*self._get_paths(changed))
            self._filesystem.pipe_file(self._manifest_path, json.dumps({"files": sorted(files)}).encode())
            self._uploaded = files
            for name in set(self._list_remote_files()) - set(files):
                self._filesystem.rm_file(f"{self._root}/{name}")


@contextlib.contextmanager
def mirror_bucket(url: str, names: Collection[str]) -> Iterator[tuple[Path, Callable[[], None]]]:
    """Locks `url`, and yields a local copy of it with a function that uploads the changes.

    Only the files and directories called `names` are copied, written or deleted.
    """
    with contextlib.ExitStack() as stack:
        local = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ec_jax")))
        with translate_storage_errors(url):
            mirror = _BucketMirror(url, local, names)
            stop_event = threading.Event()
            mirror.acquire_lease()
            stack.callback(mirror.release_lease)
            renewal = threading.Thread(target=mirror.renew_lease_until, args=(stop_event,), daemon=True)
            renewal.start()
            stack.callback(renewal.join)
            stack.callback(stop_event.set)
            mirror.download_files()
        try:
            yield local, mirror.upload_changes
        except WriteError:  # It is about the local disk, so the local path is correct.
            raise
        except UserError as error:
            raise UserError(str(error).replace(str(local), url.rstrip("/"))) from error
