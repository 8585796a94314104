"""Where on the card a tensor is kept."""

from dataclasses import dataclass
from enum import Enum

from ttml.device.ops.copies import copy_into
from ttml.device.runtime.launch import allocate
from ttml.device.tensor import Tensor
from ttml.device.tensor.layout import DRAM, L1, BufferType
from ttml.device.tensor.spec import make_spec


class TensorMemoryLayout(Enum):
    """Pages are dealt over the banks in turn. ttnn's layouts that pin pieces to cores are not simulated."""

    INTERLEAVED = 0


@dataclass(frozen=True)
class MemoryConfig:
    memory_layout: TensorMemoryLayout = TensorMemoryLayout.INTERLEAVED
    buffer_type: BufferType = DRAM

    def __post_init__(self) -> None:
        if not (isinstance(self.memory_layout, TensorMemoryLayout) and isinstance(self.buffer_type, BufferType)):
            raise TypeError(f"{self} needs a TensorMemoryLayout and a BufferType; or use L1_MEMORY_CONFIG")


DRAM_MEMORY_CONFIG = MemoryConfig(buffer_type=DRAM)
L1_MEMORY_CONFIG = MemoryConfig(buffer_type=L1)


def memory_config_of(tensor: Tensor) -> MemoryConfig:
    return MemoryConfig(buffer_type=tensor.spec.place)


def to_memory_config(tensor: Tensor, memory_config: MemoryConfig | None) -> Tensor:
    """The tensor in DRAM or L1. An op's result goes where its first operand is."""
    if not isinstance(memory_config, MemoryConfig | None):
        raise TypeError(f"memory_config is {memory_config!r}; use DRAM_MEMORY_CONFIG or L1_MEMORY_CONFIG")
    if memory_config is None or memory_config.buffer_type is tensor.spec.place:
        return tensor
    spec = make_spec(tensor.shape, tensor.dtype, tensor.layout, memory_config.buffer_type)
    return copy_into(allocate(spec), tensor, "to_memory_config")
