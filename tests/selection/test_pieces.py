"""The division of a large data set into class groups and pieces."""

import jax
import numpy as np
import pytest

from ec_jax import selection
from ec_jax.runtime.sharding import Devices
from ec_jax.selection import pieces
from tests import toy

KEY = jax.random.key(0)


def test_spr_rejects_wrong_labels_with_many_sharded_pieces_and_groups():
    features, labels, is_correct = toy.make_clusters(16_000, 27)
    keep = np.array(selection.spr(*Devices.create_mesh(8).put_examples((features, labels)), 27, key=KEY).keep)
    assert keep.mean() == pytest.approx(0.5, abs=0.01)
    assert is_correct[keep].mean() > 0.97


def test_group_classes_separates_similar_classes():
    groups, indices, count = jax.device_get(jax.jit(pieces.group_classes)(np.repeat(np.eye(10), 2, axis=0)))
    assert count == 2
    assert (groups[::2] != groups[1::2]).all()
    assert sorted(10 * groups + indices) == list(range(20))
