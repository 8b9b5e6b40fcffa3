"""The interface through which training, prediction and audits read examples, independent of their storage."""

import abc
import dataclasses
from typing import Self

import numpy as np

from ec_jax.data.images import loader
from ec_jax.data.images.decoding import CropSpec, crop_and_resize


class Inputs(abc.ABC):
    """Indexed examples of one shape: uint8 images `[height, width, channels]` or float32 vectors `[width]`.

    Indexing with an array of rows returns their evaluation crops as a NumPy array.
    """

    workers: int
    """The number of threads or processes that load examples; -1 means one per core."""
    crop_spec: CropSpec | None
    on_disk = False
    """Whether a worker process can read the examples from storage."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """`(num_examples, *example_shape)`."""

    @property
    @abc.abstractmethod
    def fingerprint(self) -> np.ndarray:
        """An array that changes whenever an example does."""

    @property
    def array(self) -> np.ndarray | None:
        """All examples, if they can be copied to a device unchanged. None if they are streamed by `load_example`."""
        return None

    @property
    def unreadable(self) -> list[tuple[str, str]]:
        """The location and error message of each excluded image file."""
        return []

    @abc.abstractmethod
    def load_example(self, row: int, seed: int | None = None) -> np.ndarray:
        """Returns the random crop for `seed`, or the evaluation crop if `seed` is None."""

    @abc.abstractmethod
    def select_rows(self, rows: np.ndarray) -> Self: ...

    def extract_rows(self, rows: np.ndarray) -> Self:
        """Like `select_rows`, but the result refers to no other example, so it is cheap to pickle for a worker."""
        return self.select_rows(rows)

    def with_crop_spec(self, crop_spec: CropSpec) -> Self:
        return dataclasses.replace(self, crop_spec=crop_spec)  # type: ignore[type-var]  # Subclasses are dataclasses.

    def with_image_size(self, size: int) -> Self:
        """Returns the same crops of streamed images, resized to `size` x `size` pixels."""
        assert self.crop_spec is not None
        return self.with_crop_spec(self.crop_spec._replace(shape=(size, size, self.shape[-1])))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if self.array is not None:
            return self.array[rows]
        images = np.empty((len(rows), *self.shape[1:]), np.uint8)
        for i, (image,) in enumerate(loader.load_batches(self, rows[:, None])):
            images[i] = image
        return images


@dataclasses.dataclass(frozen=True, eq=False)
class InMemoryInputs(Inputs):
    """Examples in a NumPy array. With a `crop_spec`, each image is resized on demand."""

    values: np.ndarray
    crop_spec: CropSpec | None = None
    workers: int = -1

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.values), *self.crop_spec.shape) if self.crop_spec else self.values.shape

    @property
    def fingerprint(self) -> np.ndarray:
        return self.values

    @property
    def array(self) -> np.ndarray | None:
        return None if self.crop_spec else self.values

    def load_example(self, row: int, seed: int | None = None) -> np.ndarray:
        return crop_and_resize(self.values[row], self.crop_spec, seed) if self.crop_spec else self.values[row]

    def select_rows(self, rows: np.ndarray) -> Self:
        return dataclasses.replace(self, values=self.values[rows])
