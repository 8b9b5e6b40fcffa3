import numpy as np

from ec_jax.data.images.shared_memory import SharedBufferPool
from tests.data.helpers import needs_linux


@needs_linux
def test_shared_buffer_pool_reuses_memory_only_after_the_last_view_is_deleted():
    buffers = SharedBufferPool()
    array, region = buffers.allocate_array((5, 1000))
    np.asarray(region[3:5])[:] = 7
    assert array.sum(1).tolist() == [0, 0, 0, 7000, 7000]
    view = array.reshape(-1)[3000:]
    del array
    other_array, other_region = buffers.allocate_array((5, 1000))
    assert other_region.path != region.path
    assert not other_array.any()
    del view
    assert buffers.allocate_array((4, 1000))[1].path == region.path
