"""tt-train's names that no larger feature's tests exercise."""

import math

import numpy as np
import pytest

import ttml
import ttml.device as ttnn
import ttml.runner
from ttml.common import schedulers
from ttml.common.utils import get_tt_metal_runtime_root
from ttml.datasets import TTMLDataloader
from ttml.models.nanogpt import gpt_mlp, multi_head_attention
from ttml.modules import module_base, parameter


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

        def __len__(self):
            return 1

    assert next(iter(FirstBatch([1, 2, 3], sum, 2))) == 3
    with pytest.raises(TypeError, match="abstract"):
        TTMLDataloader([], sum, 1)


def test_modules_are_importable_by_tt_trains_paths():
    class Scale(module_base.AbstractModuleBase):
        def __init__(self):
            self.gain, self.count = parameter.Parameter(ttml.tensor([3.0])), parameter.Buffer(ttml.tensor([0.0]))

    assert (list(Scale().parameters()), list(dict(Scale().named_buffers()))) == (["Scale/gain"], ["count"])


def through(layer, x):
    return x @ layer.weight.tensor.to_numpy()[0, 0].T + layer.bias.tensor.to_numpy()[0, 0]


def test_gpts_attention_and_mlp_on_their_own(rng):
    attention, mlp = multi_head_attention.MultiHeadAttention(8, 2), gpt_mlp.GPTMLP(8)
    for module in attention, mlp:
        for tensor in module.to(ttml.float32).parameters().values():
            tensor.assign(ttml.tensor(rng.normal(0, 0.5, tensor.shape)))
    x = rng.normal(size=(5, 8))
    query, key, value = through(attention.qkv_linear, x).reshape(5, 3, 2, 4).transpose(1, 2, 0, 3)
    weights = np.exp(query @ key.transpose(0, 2, 1) / 2) * np.tri(5)
    mixed = (weights / weights.sum(-1, keepdims=True) @ value).transpose(1, 0, 2).reshape(5, 8)
    wide = through(mlp.fc1, x)
    gelu = wide * (1 + np.vectorize(math.erf)(wide / 2**0.5)) / 2
    for module, expected in (attention, through(attention.out_linear, mixed)), (mlp, through(mlp.fc2, gelu)):
        np.testing.assert_allclose(module(ttml.tensor(x[None, None])).to_numpy()[0, 0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "tile_bytes"),
    [(ttnn.bfloat8_b, 1024 + 64), (ttnn.bfloat4_b, 512 + 64), (ttnn.uint16, 2048), (ttnn.uint8, 1024)],
)
def test_ttnns_narrow_dtypes(dtype, tile_bytes):
    tile = ttnn.from_numpy(np.ones((32, 32), np.int32), dtype, ttnn.Layout.TILE)
    assert (len(tile.to_bytes()), tile.to_numpy().sum()) == (tile_bytes, 1024)


def test_low_fidelity_drops_an_operands_last_bits():
    x, one = (ttnn.from_numpy([[each]], ttnn.bfloat16) for each in (1 + 2**-7, 1.0))
    for fidelity, expected in (ttnn.MathFidelity.HiFi4, 1 + 2**-7), (ttnn.MathFidelity.LoFi, 1):
        config = ttnn.ComputeKernelConfig(math_fidelity=fidelity)
        assert ttnn.matmul(one, x, compute_kernel_config=config).item() == expected


def test_the_memory_tracker_at_tt_trains_path():
    tracker = ttml.core.utils.MemoryUsageTracker
    guard = tracker.begin_capture()
    ttnn.from_numpy(np.ones((384, 32), np.float32))
    tracker.end_capture()
    assert tracker.get_dram_usage().total_allocations == 384 * 32 * 4
    assert tracker.get_dram_usage_all() == [(*tracker.get_trace_names(), tracker.get_dram_usage())]
    tracker.clear()
    guard.release()


def test_the_native_module_holds_the_packages():
    assert ttml._ttml.modules.LoraLinear is ttml.modules.LoraLinear
    assert ttml._ttml.models.nanogpt.NanoGPTExperimentalConfig().use_composite_layernorm is False
    assert isinstance(ttml._ttml.ops.rope.build_rope_params(32, 32), ttml.ops.rope.RotaryEmbeddingParams)


def test_a_param_setter_forwards_the_rate():
    optimizer = ttml.optimizers.NoOp({})
    schedulers.OptimParamSetter(optimizer).set_lr(0.5)
    assert optimizer.get_lr() == 0.5


def test_the_expert_that_was_chosen_loses_bias():
    sizes = {"n_routed_experts": 4, "n_activated_experts": 1, "n_expert_groups": 1}
    layer = ttml.models.deepseek.moe.MoE(ttml.models.DeepSeekConfig(dim=32, moe_inter_dim=32, **sizes))
    x = ttml.ones(1, 1, 1, 32, dtype=ttml.bfloat16)
    scores, _, chosen = layer.compute_routing(x)
    layer(x)
    layer.update_expert_bias()
    assert chosen.item() == scores.to_numpy().argmax() == layer._expert_bias.tensor.to_numpy().argmin()


def test_the_native_modules_packages_can_be_imported():
    from ttml._ttml.modules import ModuleBase
    from ttml._ttml.ops.loss import mse_loss

    assert ModuleBase is ttml.modules.ModuleBase and mse_loss is ttml.ops.loss.mse_loss


def test_the_third_argument_of_gpts_layer_norm_is_not_its_epsilon():
    norm = ttml.models.nanogpt.gpt_block.LayerNorm(2, True, True).to(ttml.float32)
    assert norm(ttml.tensor([[[[1.0, 3.0]]]])).flatten().tolist() == pytest.approx([-1, 1], abs=1e-5)


def test_classes_import_from_the_modules_that_define_them_in_tt_train():
    from ttml.modules.linear import ColumnParallelLinear
    from ttml.modules.module_base import ModuleList

    assert (ModuleList, ColumnParallelLinear) == (ttml.modules.ModuleList, ttml.modules.ColumnParallelLinear)


def test_strict_names_a_llama_whose_heads_do_not_make_up_its_width():
    config = ttml.models.LlamaConfig(64, 32, 1, 2, head_dim=64)
    with ttml.runner.strict() as findings:
        ttml.models.Llama(config)
    assert any("the head size is 64" in each.message for each in findings)


def test_composite_attention_without_a_mask_is_not_causal():
    keys, values = ttml.zeros(1, 1, 2, 1), ttml.tensor([[[[1.0], [3.0]]]], requires_grad=True)
    attended = ttml.ops.attention.scaled_dot_product_attention_composite(keys, keys, values, None)
    attended[0, 0, 0].sum().backward()
    assert (attended.flatten().tolist(), values.grad.flatten().tolist()) == ([2, 2], [0.5, 0.5])


def test_the_older_name_of_the_sampling_mask():
    logits, mask = ttml.tensor([[[[1.0, 2.0]]]]), ttml.tensor([[[[0.0, 9.0]]]])
    assert ttml.ops.sample.sample_op(logits, 0.0, 1, logits_padding_mask=mask).item() == 0


def test_the_profiler_stays_off():
    context = ttml.autograd.AutoContext.get_instance()
    (profiler := context.get_profiler()).enable()
    profiler.read_results(context.get_device(), "step", dump_results=True)
    context.close_profiler()
    assert not profiler.is_enabled()


def test_the_cpp_llama_knows_its_unpadded_vocabulary():
    config = ttml.models.llama.CppLlamaConfig(num_heads=3, embedding_dim=96, num_blocks=1, vocab_size=33)
    model = ttml.models.llama.create_cpp_llama_model(config)
    assert (model.get_original_vocab_size(), model.padded_vocab_size) == (33, 64)
