import pytest

from ttml import device
from ttml.device import settings


@pytest.fixture(params=["numpy", "llvm", "llvm-avx2", "llvm-baseline"])
def backend(request):
    """Each engine, and the compiled one also held to the instructions of older CPUs."""
    engine, _, cpu = request.param.partition("-")
    if engine == "llvm" and not settings.has_llvmlite():
        pytest.skip("the llvm engine needs the [jit] extra")
    with device.configure(engine=engine, cpu=cpu or "native"):
        yield request.param
