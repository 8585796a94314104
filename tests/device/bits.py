"""Comparing floats by their bits."""

import numpy as np

from ttml import device
from ttml.device import DataType

BFLOAT16, FLOAT32, BFLOAT8_B, BFLOAT4_B = DataType.BFLOAT16, DataType.FLOAT32, DataType.BFLOAT8_B, DataType.BFLOAT4_B


def upload(values, dtype=BFLOAT16):
    return device.from_numpy(np.asarray(values, np.float32), dtype)


def assert_same_bits(actual, expected, name=""):
    expected = np.asarray(expected, np.float32)
    assert actual.shape == expected.shape
    np.testing.assert_array_equal(actual.view(np.uint32), expected.view(np.uint32), err_msg=name)
