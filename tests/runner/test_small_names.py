"""tt-train's names that no larger feature's tests exercise."""

import math

import numpy as np
import pytest

import ttml
import ttml.device as ttnn
from ttml.common.utils import get_tt_metal_runtime_root
from ttml.datasets import TTMLDataloader


def test_gelu_variants():
    x = ttml.tensor([2.0])
    erf_form, tanh_form = 1 + math.erf(2**0.5), 1 + math.tanh((2 / math.pi) ** 0.5 * (2 + 0.044715 * 8))
    assert ttml.ops.unary.gelu(x, variant=ttnn.GeluVariant.Accurate).item() == pytest.approx(erf_form, abs=2e-6)
    assert ttml.ops.unary.gelu(x, variant=ttnn.GeluVariant.Tanh).item() == pytest.approx(tanh_form, abs=2e-6)
    with pytest.raises(ValueError, match="FastLut"):
        ttml.ops.unary.gelu(x, variant=ttnn.GeluVariant.FastLut)


def test_a_memory_config_moves_a_tensor():
    in_l1 = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.INTERLEAVED, ttnn.BufferType.L1)
    moved = ttnn.to_memory_config(ttnn.from_numpy([2.0]), in_l1)
    assert (moved.memory_config(), moved.item()) == (ttnn.L1_MEMORY_CONFIG, 2)


def test_a_sharded_tensor_tells_its_placement():
    ttml.core.distributed.enable_fabric(2)
    with pytest.raises(ValueError, match="0"):
        ttml.core.distributed.enable_fabric(0)
    ttml.close_device_mesh()
    mesh = ttml.open_device_mesh(ttml.Mesh((2,), ("dp",)))
    try:
        tensor = ttml.Tensor.from_numpy(np.ones((3, 4), np.float32), mapper=mesh.axis_mapper("dp", 1))
        assert (tensor.shape, ttml.Sharding.from_tensor(tensor).placements) == ((3, 2), (ttnn.PlacementShard(1),))
    finally:
        ttml.close_device_mesh()


def test_the_runtime_root_is_the_variable_or_the_working_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("TT_METAL_RUNTIME_ROOT", "elsewhere")
    assert get_tt_metal_runtime_root() == "elsewhere"
    monkeypatch.delenv("TT_METAL_RUNTIME_ROOT")
    monkeypatch.chdir(tmp_path)
    assert get_tt_metal_runtime_root() == str(tmp_path)


def test_a_loader_is_a_subclass_that_iterates():
    class FirstBatch(TTMLDataloader):
        def __iter__(self):
            yield self.collate_fn(self.dataset[: self.batch_size])

    assert next(iter(FirstBatch([1, 2, 3], sum, 2))) == 3
    with pytest.raises(NotImplementedError):
        iter(TTMLDataloader([], sum, 1))
