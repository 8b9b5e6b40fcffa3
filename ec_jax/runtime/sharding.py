"""The data mesh, and transfers of arrays to and from it."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

PyTree = Any


@dataclasses.dataclass(frozen=True)
class Devices:
    """A one-axis mesh. Batches and per-example arrays are sharded along it; weights are replicated."""

    mesh: Mesh | AbstractMesh
    platform: str

    @classmethod
    def create_mesh(cls, count: int | None = None) -> Self:
        """Returns a mesh of all devices of all processes, or of the first `count`."""
        devices = jax.devices()[:count]
        return cls(Mesh(np.array(devices), ("data",)), devices[0].platform)

    @property
    def count(self) -> int:
        return self.mesh.size

    @property
    def replicated(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec())

    @property
    def by_example(self) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec("data"))

    @property
    def by_example_in_steps(self) -> NamedSharding:
        """The sharding of arrays `[steps, batch, ...]`."""
        return NamedSharding(self.mesh, PartitionSpec(None, "data"))

    def pad_length(self, length: int) -> int:
        """Rounds `length` up to a multiple of the device count."""
        return length + -length % self.count

    def synchronize_cpu_devices(self, result: PyTree) -> PyTree:
        """Returns the result of a compiled call; on several CPU devices, only once it is ready.

        Those devices share one pool of threads. With several calls queued, every thread can end up waiting in a
        collective for a device that has no thread left to run on, and XLA then aborts the process.
        """
        return jax.block_until_ready(result) if self.platform == "cpu" and self.count > 1 else result

    def get_local_indices(self, batch_size: int) -> np.ndarray:
        """Returns the indices in a batch that this process's devices hold."""
        slices = self.by_example.addressable_devices_indices_map((batch_size,)).values()
        return np.unique([np.arange(batch_size)[shard] for shard in slices])

    def put_arrays(self, tree: PyTree, sharding: NamedSharding | None = None) -> PyTree:
        """Transfers host arrays, of which every process has a full copy. By default they are replicated."""

        def put_leaf(leaf: np.ndarray) -> jax.Array:
            leaf = np.asarray(leaf)
            return jax.make_array_from_callback(leaf.shape, sharding or self.replicated, leaf.__getitem__)

        with jax.transfer_guard_host_to_device("allow"):  # jax does not count these as explicit.
            return jax.tree.map(put_leaf, tree)

    def put_examples(self, tree: PyTree) -> PyTree:
        """Shards per-example arrays, padded with zeros so that a mask excludes the padding."""

        def pad_leaf(leaf: np.ndarray) -> np.ndarray:
            return np.pad(leaf, [(0, -len(leaf) % self.count)] + [(0, 0)] * (leaf.ndim - 1))

        return self.put_arrays(jax.tree.map(pad_leaf, tree), self.by_example)


def to_abstract_arrays(tree: PyTree, sharding: NamedSharding) -> PyTree:
    """Returns abstract arrays with the shapes of `tree` and with `sharding`, for ahead-of-time compilation."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), tree)


def fetch_arrays(tree: PyTree) -> PyTree:
    """Copies the global arrays in `tree` to the host. Every process must call it."""

    def gather_leaf(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and not (leaf.is_fully_addressable or leaf.is_fully_replicated):
            return multihost_utils.process_allgather(leaf, tiled=True)
        return leaf

    # On a CPU device_get returns a view, which would pin a buffer that a later step would reuse.
    return jax.tree.map(np.array, jax.device_get(jax.tree.map(gather_leaf, tree)))


def fetch_examples(tree: PyTree, num_examples: int) -> PyTree:
    """Copies per-example arrays to the host, without their padding."""
    return jax.tree.map(lambda leaf: leaf[:num_examples], fetch_arrays(tree))
