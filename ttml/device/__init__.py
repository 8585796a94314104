"""The simulated card, shaped like ttnn: `import ttml.device as ttnn` works. It knows nothing of gradients."""

import sys
from typing import TYPE_CHECKING

from ttml.device.card import ledger as ledger
from ttml.device.card import scopes as scopes
from ttml.device.card.allocator import OutOfMemoryError
from ttml.device.card.cards import Arch
from ttml.device.card.cards import Grid as CoreGrid
from ttml.device.kernels import special as special
from ttml.device.kernels.tracing import KernelError
from ttml.device.mesh import MeshMapperConfig
from ttml.device.mesh import Replicate as PlacementReplicate
from ttml.device.mesh import Shard as PlacementShard
from ttml.device.mesh import Sharding as CppTensorToMesh
from ttml.device.mesh.handle import MeshDevice, get_arch_name, get_memory_view, get_num_devices
from ttml.device.numerics.compute import ComputeKernelConfig, MathFidelity
from ttml.device.numerics.dtypes import DataType
from ttml.device.ops.elementwise import GeluVariant
from ttml.device.ops.views import squeeze_to_rank, unsqueeze_to_rank
from ttml.device.profiler import profile
from ttml.device.runtime.dry import dry_run
from ttml.device.runtime.kernel import COLUMN, ELEMENT, ROW, Kernel
from ttml.device.runtime.launch import synchronize_device
from ttml.device.settings import configure
from ttml.device.tensor import StorageType, Tensor
from ttml.device.tensor.layout import BufferType, Layout, Shape
from ttml.device.ttnn import device, distributed, experimental
from ttml.device.ttnn import methods as _methods  # noqa: F401
from ttml.device.ttnn.arithmetic import (
    abs,
    add,
    argmax,
    clamp,
    cos,
    div,
    divide,
    eq,
    exp,
    ge,
    gelu,
    gt,
    le,
    linear,
    log,
    lt,
    matmul,
    max,
    maximum,
    mean,
    min,
    minimum,
    moreh_softmax_backward,
    mul,
    multiply,
    ne,
    neg,
    pow,
    reciprocal,
    relu,
    rsqrt,
    sigmoid,
    sign,
    silu,
    sin,
    softmax,
    sqrt,
    sub,
    subtract,
    sum,
    tanh,
    topk,
    where,
)
from ttml.device.ttnn.calling import lacking
from ttml.device.ttnn.distributed import (
    MeshComposerConfig,
    MeshShape,
    TensorTopology,
    concat_mesh_to_tensor_composer,
    create_mesh_composer,
    create_mesh_mapper,
    distributed_context_barrier,
    get_device_tensors,
    replicate_tensor_to_mesh_mapper,
    shard_tensor_to_mesh_mapper,
)
from ttml.device.ttnn.host import event_synchronize, from_device, from_torch, record_event, to_device, to_torch
from ttml.device.ttnn.memory_config import (
    DRAM_MEMORY_CONFIG,
    L1_MEMORY_CONFIG,
    MemoryConfig,
    TensorMemoryLayout,
    to_memory_config,
)
from ttml.device.ttnn.movement import (
    arange,
    clone,
    concat,
    deallocate,
    embedding,
    empty,
    from_buffer,
    from_bytes,
    from_numpy,
    full,
    full_like,
    gather,
    ones,
    ones_like,
    pad,
    permute,
    repeat,
    repeat_interleave,
    reshape,
    roll,
    scatter,
    slice,
    split,
    squeeze,
    tilize,
    tilize_with_zero_padding,
    to_layout,
    transpose,
    typecast,
    unsqueeze,
    unsqueeze_to_4D,
    untilize,
    zeros,
    zeros_like,
)

bfloat16 = DataType.BFLOAT16
bfloat8_b = DataType.BFLOAT8_B
bfloat4_b = DataType.BFLOAT4_B
float32 = DataType.FLOAT32
int32 = DataType.INT32
uint32 = DataType.UINT32
uint16 = DataType.UINT16
uint8 = DataType.UINT8
ROW_MAJOR_LAYOUT = Layout.ROW_MAJOR
TILE_LAYOUT = Layout.TILE
ReplicateTensorToMesh = replicate_tensor_to_mesh_mapper
ShardTensorToMesh = shard_tensor_to_mesh_mapper
ConcatMeshToTensor = concat_mesh_to_tensor_composer

__all__ = [
    "COLUMN",
    "DRAM_MEMORY_CONFIG",
    "ELEMENT",
    "L1_MEMORY_CONFIG",
    "ROW",
    "ROW_MAJOR_LAYOUT",
    "TILE_LAYOUT",
    "Arch",
    "BufferType",
    "ComputeKernelConfig",
    "ConcatMeshToTensor",
    "CoreGrid",
    "CppTensorToMesh",
    "DataType",
    "GeluVariant",
    "Kernel",
    "KernelError",
    "Layout",
    "MathFidelity",
    "MemoryConfig",
    "MeshComposerConfig",
    "MeshDevice",
    "MeshMapperConfig",
    "MeshShape",
    "OutOfMemoryError",
    "PlacementReplicate",
    "PlacementShard",
    "ReplicateTensorToMesh",
    "Shape",
    "ShardTensorToMesh",
    "StorageType",
    "Tensor",
    "TensorMemoryLayout",
    "TensorTopology",
    "abs",
    "add",
    "arange",
    "argmax",
    "bfloat4_b",
    "bfloat8_b",
    "bfloat16",
    "clamp",
    "clone",
    "concat",
    "concat_mesh_to_tensor_composer",
    "configure",
    "cos",
    "create_mesh_composer",
    "create_mesh_mapper",
    "deallocate",
    "device",
    "distributed",
    "distributed_context_barrier",
    "div",
    "divide",
    "dry_run",
    "embedding",
    "empty",
    "eq",
    "event_synchronize",
    "exp",
    "experimental",
    "float32",
    "from_buffer",
    "from_bytes",
    "from_device",
    "from_numpy",
    "from_torch",
    "full",
    "full_like",
    "gather",
    "ge",
    "gelu",
    "get_arch_name",
    "get_device_tensors",
    "get_memory_view",
    "get_num_devices",
    "gt",
    "int32",
    "le",
    "linear",
    "log",
    "lt",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "moreh_softmax_backward",
    "mul",
    "multiply",
    "ne",
    "neg",
    "ones",
    "ones_like",
    "pad",
    "permute",
    "pow",
    "profile",
    "reciprocal",
    "record_event",
    "relu",
    "repeat",
    "repeat_interleave",
    "replicate_tensor_to_mesh_mapper",
    "reshape",
    "roll",
    "rsqrt",
    "scatter",
    "shard_tensor_to_mesh_mapper",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "slice",
    "softmax",
    "split",
    "sqrt",
    "squeeze",
    "squeeze_to_rank",
    "sub",
    "subtract",
    "sum",
    "synchronize_device",
    "tanh",
    "tilize",
    "tilize_with_zero_padding",
    "to_device",
    "to_layout",
    "to_memory_config",
    "to_torch",
    "topk",
    "transpose",
    "typecast",
    "uint8",
    "uint16",
    "uint32",
    "unsqueeze",
    "unsqueeze_to_4D",
    "unsqueeze_to_rank",
    "untilize",
    "where",
    "zeros",
    "zeros_like",
]

# The docs name these three without their folders. As with `os.path`, they can be imported so too.
sys.modules.update({f"{__name__}.{each.__name__.rpartition('.')[2]}": each for each in (ledger, scopes, special)})

if not TYPE_CHECKING:

    def __getattr__(name):
        raise lacking("ttnn", name)
