"""Data parallelism, as it behaves in PyTorch on a machine with no GPU."""

from typing import Any

from ttml.torch._names import lacking
from ttml.torch.nn.modules.module import Module

__getattr__ = lacking(__name__)


class DataParallel(Module):
    """Runs `module` on the whole batch, and puts "module." before its names."""

    def __init__(self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        self.module = module

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)


class DistributedDataParallel(Module):
    """Scripts import it, and test for it, whether or not they use it."""

    def __init__(self, *args: Any, **keywords: Any) -> None:
        raise NotImplementedError("ttml has no DistributedDataParallel; run under mpiexec, and see ttml.mpi")
