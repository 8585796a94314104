import copy
import math
import pickle

import numpy as np
import pytest

import ttml
from tests.models.small import CONTEXT, VOCABULARY, gpt, gradients, ids, llama, loss_of, tokens, train, values
from ttml import device
from ttml.models import KvCache, KvCacheConfig, RunnerType, WeightTyingType, memory_efficient_runner
from ttml.models.llama import Llama, LlamaConfig, LlamaRopeScalingConfig
from ttml.models.llama.transformer import RMSNormLayer, compute_swiglu_intermediate_size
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


@either_model
def test_training_memorises_a_batch_and_moves_the_gains(engine, build):
    model = build()
    losses = train(model, create_optimizer({"lr": 1e-2}, model.parameters()), [0] * 30)
    assert losses[0] > 2.9 and losses[-1] < 0.5
    assert all((value != 1).any() for name, value in values(model).items() if name.endswith("gamma"))


@either_model
def test_shorter_inputs_and_last_only_agree_with_the_whole(build):
    model = build().to(ttml.float32)
    whole = model(ids(tokens())).to_numpy()
    assert whole.shape == (2, 1, CONTEXT, VOCABULARY)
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


@either_model
def test_cached_steps_give_the_whole_sequences_logits(engine, build, monkeypatch):
    monkeypatch.setattr(ttml.models.kv_cache, "SMALLEST_CAPACITY", 2)
    model, cache = build().to(ttml.float32), KvCache()
    whole = model(ids(tokens())).to_numpy()
    for pieces in np.split(tokens(), [3, 4, 5, 9], axis=1), [tokens()]:
        cache.reset()
        logits = [model(ids(piece), kv_cache=cache) for piece in pieces]
        assert cache.get_cache_position() == CONTEXT and not logits[0].requires_grad
        np.testing.assert_allclose(np.concatenate([each.to_numpy() for each in logits], axis=2), whole, atol=1e-5)


def test_a_cache_with_padded_inputs_and_masks():
    model, cache = llama().to(ttml.float32), KvCache(KvCacheConfig(2, 2, 2, 8, 6))
    whole = model(ids(tokens())).to_numpy()
    for start, stop in (0, 5), (5, 6):
        padded = np.pad(tokens()[:, start:stop], [(0, 0), (0, 32 - stop + start)])
        mask = ttml.Tensor.from_numpy(np.tri(32, 32, start, np.float32)[None, None])
        np.testing.assert_allclose(
            model(ids(padded), mask, cache, stop - start).to_numpy(), whole[:, :, start:stop], atol=1e-5
        )
    with pytest.raises(ValueError, match="9 positions"):
        model(ids(tokens(length=3)), None, cache)
    with pytest.raises(ValueError, match="do not continue"):
        model(ids(tokens(length=1)[:1]), None, cache)
    with pytest.raises(ValueError, match="a row for each of the 1 input"):
        model(ids(tokens(length=1)), mask, cache)
    assert cache.length == 6


def test_a_block_is_two_residual_steps():
    block, x = GPTBlock(8, 2, dropout=0.0).to(ttml.float32), ttml.randn(2, 1, 3, 8)
    assert isinstance(block.mlp, GPTMLP) and (block.attention.num_heads, block.attention.head_dim) == (2, 4)
    middle = x + block.attention(ttml.layer_norm(x, (8,), eps=1e-6))
    expected = middle + block.mlp.fc2(ttml.gelu(block.mlp.fc1(ttml.layer_norm(middle, (8,), eps=1e-6))))
    np.testing.assert_allclose(block(x).to_numpy(), expected.to_numpy(), atol=1e-6)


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


def test_from_hf_reads_a_config_file():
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


@either_model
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
