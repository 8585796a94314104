import copy
import json
import math
import pickle
import re
from dataclasses import replace

import numpy as np
import pytest

import ttml
from tests.models.small import (
    CONTEXT,
    VOCABULARY,
    deepseek,
    gpt,
    gradients,
    ids,
    llama,
    loss_of,
    qwen3,
    tokens,
    train,
    values,
)
from ttml import device
from ttml.models import EmbeddingPlacement, RunnerType, WeightTyingType, memory_efficient_runner
from ttml.models.llama import Llama, LlamaConfig, LlamaRopeScalingConfig
from ttml.models.llama.transformer import LlamaBlock, LlamaMLP, RMSNormLayer, compute_swiglu_intermediate_size
from ttml.models.nanogpt import (
    GPTMLP,
    GPTBlock,
    MultiHeadAttention,
    NanoGPTConfig,
    PositionalEmbedding,
    TrainablePositionalEmbedding,
    create_nanogpt,
)
from ttml.optimizers import create_optimizer

either_model = pytest.mark.parametrize("build", [gpt, llama])
every_model = pytest.mark.parametrize("build", [gpt, llama, qwen3, deepseek])
TIED = WeightTyingType.Enabled


def count(model):
    return sum(math.prod(tensor.shape) for tensor in model.parameters().values())


def test_nanogpt_has_tt_trains_parameters():
    with ttml.init.skip():
        model = create_nanogpt(NanoGPTConfig(vocab_size=96, block_size=256, n_embd=384, n_layer=6, n_head=6))
    linears = ["attention/qkv_linear", "attention/out_linear", "mlp/fc1", "mlp/fc2"]
    block = [f"{name}/{part}" for name in linears for part in ("weight", "bias")]
    block += ["ln1/gamma", "ln1/beta", "ln2/gamma", "ln2/beta"]
    names = ["fc/weight", "tok_emb/weight", "pos_emb/weight", "ln_f_gamma", "ln_f_beta"]
    names += [f"blocks/{number}/{name}" for number in range(6) for name in block]
    assert set(model.parameters()) == {f"NanoGPT/{name}" for name in names}
    assert count(model) == 10_819_584


def test_nano_llama_has_tt_trains_parameters():
    with ttml.init.skip():
        model = Llama(LlamaConfig(vocab_size=96, num_key_value_heads=3, rope_theta=500000.0))
    block = [f"attention/{name}_linear/weight" for name in ("q", "kv", "out")]
    block += ["mlp/w1/weight", "mlp/w2/weight", "mlp/w3/weight", "attention_norm/gamma", "mlp_norm/gamma"]
    names = ["fc/weight", "tok_emb/weight", "ln_fc/gamma", *(f"blocks/{n}/{name}" for n in range(6) for name in block)]
    assert set(model.parameters()) == {f"Llama/{name}" for name in names}
    assert count(model) == 9_810_816


def test_bias_removes_shifts_and_linear_bias_the_rest():
    def kinds(**changes):
        return {name.rsplit("/")[-1].removeprefix("ln_f_") for name in gpt(**changes).parameters()}

    assert kinds(bias=False) == {"weight", "gamma", "bias"}
    assert kinds(bias=False, linear_bias=False) == {"weight", "gamma"}


def test_vocabulary_padding():
    def rows(model):
        return model.fc.weight.tensor.shape[2], model.tok_emb.weight.tensor.shape[2]

    assert rows(gpt()) == (VOCABULARY, 32)
    assert rows(gpt(tile_aligned=False)) == rows(gpt(weight_tying=TIED)) == rows(llama()) == (VOCABULARY, VOCABULARY)
    assert rows(llama(tile_aligned=True, hidden_size=32, max_position_embeddings=32)) == (32, 32)


def test_llamas_padding_is_cut_from_its_logits_and_gets_no_gradient():
    model = llama(tile_aligned=True, hidden_size=32, max_position_embeddings=32)
    assert model(ids(tokens())).shape[-1] == VOCABULARY and model.padded_vocab_size == 32
    loss_of(model).backward()
    assert gradients(model)["fc.weight"][0, 0].any(axis=1).tolist() == [row < VOCABULARY for row in range(32)]


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (gpt, {"tile_aligned": False}),
        (gpt, {"weight_tying": TIED, "bias": False, "positional_embedding_type": "fixed"}),
        (llama, {}),
        (llama, {"weight_tying": TIED, "head_dim": 8, "intermediate_size": None}),
        (qwen3, {"vocab_size": 32, "attention_bias": True}),
        (deepseek, {}),
        (deepseek, {"q_lora_rank": 0, "n_shared_experts": 2}),
    ],
)
def test_flops_are_six_for_each_parameter_in_use_and_attentions(build, options):
    model = build(**options)
    flops = getattr(ttml.models, type(model).__name__.lower()).flops.calculate_flops_per_token
    idle = r"gamma|experts\.[2-5]" if build is deepseek else "^$"  # a token meets two of the six experts
    in_use = sum(each.numel() for name, each in model.named_parameters() if not re.search(idle, name))
    keys_and_values = {gpt: 3 * 16, llama: 4 * 2 * options.get("head_dim", 6), qwen3: 4 * 20, deepseek: 3 * 18}[build]
    assert flops(model.config, 7) == 6 * in_use + 6 * 2 * keys_and_values * 7


def test_enums_are_read_from_yamls_words():
    assert RunnerType.from_string("memory_efficient") is RunnerType.MemoryEfficient
    assert WeightTyingType.from_string("enabled") is TIED
    assert [EmbeddingPlacement.from_string(word) for word in (" Off", "vocab", "FEATURE_PARALLEL")] == [
        *EmbeddingPlacement
    ]
    with pytest.raises(RuntimeError, match="'tied' is unknown; use disabled or enabled"):
        WeightTyingType.from_string("tied")
    with pytest.raises(ValueError, match="'rows' is unknown"):
        EmbeddingPlacement.from_string("rows")


def test_initial_deviations():
    start = values(gpt(n_embd=96)) | values(llama(hidden_size=96, intermediate_size=200))
    assert start["blocks.0.mlp.fc1.weight"].std() == pytest.approx(0.02, rel=0.05)
    assert not start["blocks.0.mlp.fc1.bias"].any()
    assert start["blocks.0.mlp.w1.weight"].std() == pytest.approx((3 * 96) ** -0.5, rel=0.05)
    assert start["blocks.0.mlp.w2.weight"].std() == pytest.approx((2 * 2 * 200) ** -0.5, rel=0.05)
    assert [compute_swiglu_intermediate_size(width) for width in (384, 4096)] == [1024, 11008]


@either_model
def test_a_tied_weight_is_one_parameter_with_both_gradients(build):
    tied, untied = (build(weight_tying=each, tile_aligned=False).to(ttml.float32) for each in reversed(WeightTyingType))
    untied.tok_emb.weight.tensor.assign(untied.fc.weight.tensor)
    for model in tied, untied:
        loss_of(model).backward()
    apart = gradients(untied)
    assert "tok_emb.weight" not in tied.state_dict()
    np.testing.assert_allclose(gradients(tied)["fc.weight"], apart["fc.weight"] + apart["tok_emb.weight"], atol=1e-6)


@either_model
def test_a_tied_weight_stays_one_when_copied_or_loaded(build):
    model, loaded = build(weight_tying=TIED), build(weight_tying=TIED)
    ttml.init.normal_(model.fc.weight)
    loaded.load_state_dict(model.state_dict())
    for other in loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert other.tok_emb.weight.tensor is other.fc.weight.tensor is not model.fc.weight.tensor
        assert loss_of(other).item() == loss_of(model).item()


@every_model
def test_training_memorises_a_batch_and_moves_the_gains(engine, build):
    model = build()
    losses = train(model, create_optimizer({"lr": 1e-2}, model.parameters()), [0] * 30)
    assert losses[0] > 2.9 and losses[-1] < 0.5
    assert all((value != 1).any() for name, value in values(model).items() if name.endswith("gamma"))


@every_model
def test_shorter_inputs_and_last_only_agree_with_the_whole(build):
    model = build().to(ttml.float32)
    whole = model(ids(tokens())).to_numpy()
    assert whole.shape == (2, 1, CONTEXT, 32 if build is deepseek else VOCABULARY)
    np.testing.assert_allclose(model(ids(tokens()[:, :5])).to_numpy(), whole[:, :, :5], atol=1e-5)
    np.testing.assert_allclose(model(ids(tokens()), last_only=True).to_numpy(), whole[:, :, -1:], atol=1e-5)


@either_model
def test_dropout_follows_the_run_mode(build):
    model = build(dropout=0.5)
    assert loss_of(model).item() != loss_of(model).item()
    model.eval()
    assert loss_of(model).item() == loss_of(build()).item()


@either_model
def test_the_memory_efficient_runner_gives_the_same_gradients_with_dropout(engine, build):
    results = []
    for runner in RunnerType:
        model = build(dropout=0.3, runner_type=runner)
        loss = loss_of(model)
        loss.backward()
        results.append((loss.item(), gradients(model), ttml.autograd.AutoContext.get_instance().get_generator_state()))
    np.testing.assert_equal(*results)


def test_the_memory_efficient_runner_saves_memory():
    def peak(runner):
        with device.dry_run(), device.profile() as profile:
            gpt(n_layer=12, runner_type=runner)(ids(tokens().repeat(2000, axis=0))).backward()
        return profile.peak_dram_bytes

    assert peak(RunnerType.MemoryEfficient) < peak(RunnerType.Default) / 3


@every_model
def test_replacing_the_config_switches_recomputation_on(build):
    model, calls = build(), []
    forward = model.blocks[1].forward
    model.blocks[1].forward = lambda *arguments: calls.append(1) or forward(*arguments)
    model.config = replace(model.config, runner_type=RunnerType.MemoryEfficient)
    loss_of(model).backward()
    plain = build()
    loss_of(plain).backward()
    assert len(calls) == 2
    np.testing.assert_equal(gradients(model), gradients(plain))


def test_the_memory_efficient_runner_passes_further_arguments_on():
    x = ttml.tensor([1.0, 2.0], requires_grad=True)
    memory_efficient_runner(lambda x, mask, a, *, b: x * (mask + a + b), x, 1, 2, b=4).sum().backward()
    assert x.grad.tolist() == [7, 7]


def test_recomputation_sees_the_block_as_it_was():
    results = []
    for run in (lambda block, x: block(x)), memory_efficient_runner:
        block = gpt(dropout=0.3).blocks[0]
        y = run(block, ttml.init.normal()((1, 1, 4, 24)))  # an input that needs no gradient
        ttml.init.zeros_(block.mlp.fc2.weight)
        block.eval()
        y.backward()
        assert not block.mlp.training and not block.mlp.fc2.weight.tensor.to_numpy().any()
        results.append(gradients(block))
    assert len(results[0]) == 12
    np.testing.assert_equal(*results)


def test_a_block_is_two_residual_steps():
    block, x = GPTBlock(8, 2, dropout=0.0).to(ttml.float32), ttml.randn(2, 1, 3, 8)
    assert isinstance(block.mlp, GPTMLP) and (block.attention.num_heads, block.attention.head_dim) == (2, 4)
    middle = x + block.attention(ttml.layer_norm(x, (8,), eps=1e-6))
    expected = middle + block.mlp.fc2(ttml.gelu(block.mlp.fc1(ttml.layer_norm(middle, (8,), eps=1e-6))))
    np.testing.assert_allclose(block(x).to_numpy(), expected.to_numpy(), atol=1e-6)


def test_a_llama_block_takes_its_sizes_as_tt_trains_does():
    block = LlamaBlock(24, 4, 2, ttml.ops.rope.build_rope_params(8, 6), 0.0, 0.0, 40, True)
    assert isinstance(block.mlp, LlamaMLP) and block(ttml.ones(2, 1, 8, 24), None).shape == (2, 1, 8, 24)
    assert not any(value.any() for name, value in values(block).items() if name.endswith("bias"))
    assert isinstance(llama(), ttml.models.BaseTransformer)


def test_rms_norm_layer():
    normal = RMSNormLayer(2, epsilon=3.5)(ttml.tensor([[[[3.0, 4.0]]]]))
    np.testing.assert_allclose(normal.to_numpy().ravel(), [0.75, 1], rtol=1e-6)


def test_trainable_positions_learn_only_the_rows_in_use():
    positions = TrainablePositionalEmbedding(4, 2)
    positions(ttml.zeros(3, 1, 2, 2), 1).backward()
    assert gradients(positions)["weight"][0, 0, :, 0].tolist() == [0, 3, 3, 0]


def test_fixed_positions():
    added = PositionalEmbedding(3, 4)(ttml.zeros(1, 1, 3, 4)).to_numpy()
    np.testing.assert_allclose(added[0, 0, 2], [math.sin(2), math.cos(2), math.sin(0.02), math.cos(0.02)], rtol=1e-6)
    assert "NanoGPT/pos_emb/weight" not in gpt(positional_embedding_type="fixed").parameters()


@either_model
def test_bad_inputs(build):
    with pytest.raises(ValueError, match="13 tokens do not fit; a sequence has 1 to 12"):
        build()(ids(tokens(length=13)))
    with pytest.raises(ValueError, match=r"\[batch, 1, 1, length\]"):
        build()(ttml.Tensor.from_numpy(tokens()))
    with pytest.raises(ValueError, match="vocab_size is 0"):
        build(vocab_size=0)
    with pytest.raises(TypeError, match=r"WeightTyingType\.Enabled"):
        build(weight_tying=True)


def test_bad_sizes():
    with pytest.raises(AssertionError, match="embedding_dim must be divisible by num_heads"):
        MultiHeadAttention(10, 3)
    for name, size in ("hidden_size", 48), ("max_position_embeddings", 100), ("num_attention_heads", 3):
        with pytest.raises(ValueError, match=f"{name} must be divisible"):
            LlamaConfig(**{name: size})


def test_from_hf_reads_a_config_file(tmp_path):
    rope = {"factor": 8.0, "high_freq_factor": 4.0, "low_freq_factor": 1.0, "original_max_position_embeddings": 64}
    hf = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2}
    hf |= {"vocab_size": 50, "rope_theta": 5e5, "tie_word_embeddings": True, "max_position_embeddings": 8192}
    config = LlamaConfig.from_hf(hf | {"rope_scaling": rope | {"rope_type": "llama3"}}, 128, mlp_dropout=0.1)
    assert (config.num_key_value_heads, config.max_position_embeddings, config.rope_theta) == (2, 128, 5e5)
    assert (config.weight_tying, config.mlp_dropout) == (TIED, 0.1)
    assert config.rope_scaling == LlamaRopeScalingConfig(8.0, 4.0, 1.0, 64)
    with pytest.raises(ValueError, match="yarn"):
        LlamaConfig.from_hf(hf | {"rope_scaling": {"type": "yarn"}}, 128)
    with pytest.raises(ValueError, match="no hidden_size"):
        LlamaConfig.from_hf({"n_embd": 768}, 128)
    (tmp_path / "config.json").write_text(json.dumps(hf | {"model_type": "gemma"}))
    with pytest.raises(ValueError, match="model_type is 'gemma'"):
        LlamaConfig.from_hf(tmp_path, 128)


@every_model
def test_a_dry_run_steps_a_model_and_leaves_it_as_it_was(build):
    model = build()
    optimizer, before = create_optimizer({}, model.parameters()), values(model)
    with device.dry_run(), device.profile() as profile:
        loss_of(model).backward()
        optimizer.clip_and_step(1.0)
    assert sum(program.name == "adamw" for program in profile.programs) == len(before)
    assert optimizer.get_steps() == 0
    np.testing.assert_equal(values(model), before)


def test_programs_are_named_for_the_module_that_launched_them():
    model = gpt()
    with device.profile() as profile:
        train(model, create_optimizer({}, model.parameters()), [0])
    assert {"NanoGPT/blocks/1/mlp/fc2", "optimizer"} <= {program.module for program in profile.programs}


@every_model
def test_second_derivatives_match_differences_of_gradients(build, rng):
    with device.configure(numerics="float64"):
        model = build().to(ttml.float32)
        weights = list(model.parameters().values())
        direction = [ttml.tensor(rng.normal(size=each.shape), dtype=ttml.float32) for each in weights]

        def slope(create_graph=False):
            grads = ttml.autograd.grad(loss_of(model), weights, create_graph=create_graph)
            return sum((grad * step).sum() for grad, step in zip(grads, direction, strict=True))

        here = slope(create_graph=True)
        curvature = sum((a * b).sum() for a, b in zip(ttml.autograd.grad(here, weights), direction, strict=True)).item()
        for weight, step in zip(weights, direction, strict=True):
            weight.assign(weight + 1e-9 * step)
        assert (slope().item() - here.item()) / 1e-9 == pytest.approx(curvature, rel=1e-4)
