"""Encoded images in the ArrayRecord shards that TensorFlow Datasets writes."""

import contextlib
import dataclasses
import functools
import resource
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from ec_jax.data.images.sources import ImageItem

_RESERVED_DESCRIPTORS = 128
"""For the program's other files, such as checkpoints and logs."""

Shard = tuple[str, int, int]
"""A file's path, size and modification time."""

_worker_readers: dict[Shard, Any] = {}
"""A worker process keeps its shards open between tasks."""


def _allow_open_files(num_shards: int) -> None:
    """Raises RLIMIT_NOFILE if `num_shards` more open files would exceed it.

    Every shard stays open while its split is in use, and ImageNet has as many shards as the usual limit, 1,024.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        required = len(list(Path("/dev/fd").iterdir())) + num_shards + _RESERVED_DESCRIPTORS
        if soft != resource.RLIM_INFINITY and soft < required:
            limit = max(required, soft + num_shards)  # The rest of the program keeps as many descriptors as it had.
            limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))


@functools.cache
def _import_example_proto() -> Any:
    from tensorflow_datasets.proto import tf_example_pb2

    return tf_example_pb2.Example


class Keys(NamedTuple):
    """The keys of a record's features. `name` is empty if records have no name."""

    image: str
    label: str
    name: str


@dataclasses.dataclass(eq=False)
class RecordSource:
    """Random access to the records of one split. Record i is at index `positions[i]` of the file `shards[i]`."""

    location: str
    keys: Keys
    shards: list[Shard]
    positions: list[int]
    num_shards: int
    readers: dict[Shard, Any] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.shards)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"readers": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, readers=_worker_readers)

    def read_record(self, index: int) -> bytes:
        """Returns a serialised `tf.train.Example`."""
        shard = self.shards[index]
        if shard not in self.readers:
            from array_record.python.array_record_data_source import ArrayRecordDataSource

            _allow_open_files(max(self.num_shards - len(self.readers), 1))
            self.readers[shard] = ArrayRecordDataSource(shard[0])
        return self.readers[shard][self.positions[index]]

    def read_item(self, index: int) -> ImageItem:
        values = _import_example_proto().FromString(self.read_record(index)).features.feature
        name = b"".join(values[self.keys.name].bytes_list.value).decode(errors="surrogateescape")
        return ImageItem(values[self.keys.image].bytes_list.value[0], values[self.keys.label].int64_list.value[0], name)

    def describe_item(self, index: int) -> str:
        with contextlib.suppress(Exception):
            if name := self.read_item(index).name:
                return f"{name} in {self.location}"
        return f"record {self.positions[index]} of {self.shards[index][0]}"

    def get_stamp(self, indices: range) -> object:
        return self.keys, [(self.shards[i], self.positions[i]) for i in indices]

    def extract_items(self, indices: Sequence[int]) -> Self:
        shards = [self.shards[i] for i in indices]
        return dataclasses.replace(self, shards=shards, positions=[self.positions[i] for i in indices])
