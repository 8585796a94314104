import pytest

import ttml


@pytest.fixture(autouse=True)
def closed_afterwards():
    ttml.close_device_mesh()
    yield
    ttml.close_device_mesh()
