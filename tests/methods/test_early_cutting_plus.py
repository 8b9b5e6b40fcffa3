import numpy as np

from tests.methods.helpers import KEEP, assert_removed_labels_are_ignored


def test_early_cutting_plus_final_stage_ignores_removed_labels():
    assert_removed_labels_are_ignored("early_cutting_plus", {"trust": np.float32([KEEP, KEEP]).T})
