"""The images of a split, decoded on demand."""

import dataclasses
import zlib
from typing import Self

import numpy as np

from ec_jax.data.images import decoding
from ec_jax.data.images.decoding import CropSpec
from ec_jax.data.images.metadata import ImageMetadata
from ec_jax.data.images.sources import ImageSource
from ec_jax.data.inputs import Inputs
from ec_jax.runtime.errors import UserError


@dataclasses.dataclass(frozen=True, eq=False)
class EncodedImages(Inputs):
    """The readable images of a source."""

    source: ImageSource
    metadata: ImageMetadata
    indices: np.ndarray
    """Each row's index in `source` and `metadata`."""
    workers: int
    crop_spec: CropSpec = CropSpec((224, 224, 3))  # noqa: RUF009 - immutable
    on_disk = True

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.indices), *self.crop_spec.shape

    @property
    def fingerprint(self) -> np.ndarray:
        return self.metadata.checksums[self.indices]

    @property
    def unreadable(self) -> list[tuple[str, str]]:
        return [(self.source.describe_item(index), problem) for index, problem in self.metadata.problems.items()]

    @property
    def median_side(self) -> int:
        """The median of the shorter sides, in pixels."""
        return int(np.median(self.metadata.sizes[self.indices].min(1)))

    def select_rows(self, rows: np.ndarray) -> Self:
        return dataclasses.replace(self, indices=self.indices[rows])

    def extract_rows(self, rows: np.ndarray) -> Self:
        indices = self.indices[rows]
        checksums, sizes, labels, _, _ = self.metadata
        metadata = ImageMetadata(checksums[indices], sizes[indices], labels[indices], [], {})
        source = self.source.extract_items(indices.tolist())
        return dataclasses.replace(self, source=source, metadata=metadata, indices=np.arange(len(rows)))

    def read_bytes(self, row: int) -> bytes:
        """Returns the encoded image of `row`, and verifies it against the checksum from the initial scan."""
        index = int(self.indices[row])
        try:
            content = self.source.read_item(index).content
            if zlib.crc32(content) != self.metadata.checksums[index]:
                raise ValueError("its content has changed")
        except (OSError, ValueError, RuntimeError) as error:
            raise UserError(
                f"{self.source.describe_item(index)} was readable when the run began and is not now ({error}). "
                "Restore it, then run the same command to resume."
            ) from error
        return content

    def read_downscaled(self, max_side: int) -> list[bytes]:
        sizes = self.metadata.sizes[self.indices].tolist()
        return [decoding.downscale_image(self.read_bytes(row), size, max_side) for row, size in enumerate(sizes)]

    def load_example(self, row: int, seed: int | None = None) -> np.ndarray:
        return decoding.decode_image(self.read_bytes(row), self.crop_spec, seed)
