import re

import numpy as np

import ttml
from tests.models.small import gradients, loss_of, qwen3
from ttml.core.utils import MemoryUsageTracker
from ttml.models.qwen3 import Qwen3, Qwen3Config, Qwen3RopeScalingConfig, create_qwen3_config_from_hf
from ttml.models.qwen3.attention import Qwen3Attention
from ttml.models.qwen3.autograd_ops import ConcatLastDim, RMSNormFunction
from ttml.models.qwen3.transformer import Qwen3Block, Qwen3MLP, Qwen3RMSNorm


def test_the_parameters_have_the_names_that_scripts_load_weights_by():
    model = qwen3()
    block = [f"self_attn/{name}" for name in ("q_proj", "k_proj", "v_proj", "o_proj", "q_norm", "k_norm")]
    block += ["mlp/gate_proj", "mlp/up_proj", "mlp/down_proj", "input_layernorm", "post_attention_layernorm"]
    names = ["fc", "tok_emb", "ln_fc", *(f"blocks/{n}/{name}" for n in range(2) for name in block)]
    assert set(model.parameters()) == {f"Qwen3/{name}/weight" for name in names}
    assert (model.fc.weight.tensor.shape[2], model.tok_emb.weight.tensor.shape[2]) == (21, 32)


def test_a_block_can_be_built_alone():
    block = Qwen3Block(qwen3().config, 0)
    assert [type(each) for each in block.children()] == [Qwen3Attention, Qwen3MLP, Qwen3RMSNorm, Qwen3RMSNorm]
    assert block(ttml.ones(1, 1, 5, 24)).shape == (1, 1, 5, 24)


def test_what_a_hugging_face_config_leaves_out_has_tt_trains_default():
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"num_key_value_heads": 1, "vocab_size": 50}
    expected = Qwen3Config(**sizes, head_dim=32, attention_bias=True, rope_scaling=Qwen3RopeScalingConfig())
    assert create_qwen3_config_from_hf(sizes, 512) == expected


def test_tracking_memory_takes_snapshots_and_changes_no_gradient(capsys):
    plain = qwen3()
    ttml.manual_seed(0)
    tracked = Qwen3(plain.config, track_memory=2)
    guard = MemoryUsageTracker.begin_capture()
    try:
        loss_of(tracked).backward()
        MemoryUsageTracker.print_memory_usage()
    finally:
        guard.release()
        MemoryUsageTracker.clear()
    names = re.findall(r"AFTER_\w+", capsys.readouterr().out)
    places = ["EMBEDDING", "LAYER_1", "NORM", "LM_HEAD"]
    assert names == [f"AFTER_{place}_FWD" for place in places] + [f"AFTER_{place}_BWD" for place in places[::-1]]
    loss_of(plain).backward()
    np.testing.assert_equal(gradients(tracked), gradients(plain))


def test_the_ops_that_scripts_import_are_differentiable():
    x, gain = (ttml.tensor([[[row]]], requires_grad=True) for row in ([3.0, 4.0], [1.0, 1.0]))
    ConcatLastDim.apply(RMSNormFunction.apply(x, gain, 3.5), x).sum().backward()
    np.testing.assert_allclose(gain.grad.to_numpy().ravel(), [0.75, 1], rtol=1e-6)
