"""Content hashes of examples."""

import numpy as np
import pandas as pd

from ec_jax.audit.identity import hash_frame_rows
from tests.audits import NAMES, X, Y


def test_hash_frame_rows_ignores_rounding_dtypes_and_column_order():
    frame = pd.DataFrame({"x": X[:, 0] / np.float64(3), "count": Y, "word": NAMES[Y]})
    resaved = frame.assign(x=[float(f"{value:.15g}") for value in frame.x], count=Y.astype(float)).iloc[:, ::-1]
    assert hash_frame_rows(resaved).tolist() == hash_frame_rows(frame).tolist()
    assert len(set(hash_frame_rows(frame))) == 120
