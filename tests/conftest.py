import gc
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from tests import poison
from ttml import device
from ttml.device import settings
from ttml.device.runtime.context import current_device

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")
poison.install()
os.environ["TTML_CACHE"] = str(Path(__file__).parents[1] / "build")


@pytest.fixture(params=["numpy", "llvm"])
def engine(request):
    """Runs the test on each of the two fast engines."""
    if request.param == "llvm" and not settings.has_llvmlite():
        pytest.skip("the llvm engine needs the [jit] extra")
    with device.configure(engine=request.param):
        yield request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def shared_data():
    """The folder of reference data that is kept beside the checkout."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the reference data (golden vectors, timings, corpus) is not beside this checkout")
    return SHARED_DATA


@pytest.fixture(autouse=True)
def no_stale_graph():
    """A named card keeps a forward pass that has no backward pass, and would keep it into the next test."""
    current_device.ledger.forget_stale_graphs()
    current_device.ledger.keeps_stale_graphs = True  # an earlier test may have imported ttml.torch, or called grad


@pytest.fixture(autouse=True, scope="module")
def small_heap():
    """Earlier modules leave millions of cached objects, which every later `gc.collect()` would take seconds to walk."""
    gc.collect()
    gc.freeze()
