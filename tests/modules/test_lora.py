import copy

import numpy as np
import pytest

import ttml
from tests.models.small import gpt, ids, llama, loss_of, tokens, train, values
from ttml.models import RunnerType, WeightTyingType
from ttml.modules import LinearLayer, LoraConfig, LoraLinear, LoraModel
from ttml.optimizers import create_optimizer


@pytest.mark.parametrize(("use_rslora", "scaling"), [(False, 2), (True, 4)])
def test_the_adapter_adds_a_scaled_low_rank_product(rng, use_rslora, scaling):
    layer = LoraLinear(LinearLayer(6, 5).to(ttml.float32), LoraConfig(rank=4, alpha=8, use_rslora=use_rslora))
    ttml.init.normal_(layer.lora_B)
    x, held = rng.normal(size=(2, 1, 3, 6)), {name: value[0, 0] for name, value in values(layer).items()}
    expected = x @ (held["weight"] + scaling * held["lora_B"] @ held["lora_A"]).T + held["bias"]
    for module in layer, layer.merged():
        np.testing.assert_allclose(module(ttml.tensor(x)).to_numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("runner", RunnerType)
@pytest.mark.parametrize(("build", "targets"), [(gpt, ["qkv_linear", r"mlp\.fc1"]), (llama, ["q_linear", "w[12]$"])])
def test_only_adapters_train_and_merging_keeps_the_logits(build, targets, runner):
    base = build(runner_type=runner).to(ttml.float32)
    before, first_loss = values(base), loss_of(base).item()
    model = LoraModel(base, LoraConfig(rank=2, target_modules=targets))
    losses = train(model, create_optimizer({"lr": 1e-2}, model.parameters()), [0] * 10)
    assert losses[0] == first_loss > losses[-1] + 0.1
    np.testing.assert_equal({name: value for name, value in values(base).items() if "lora_" not in name}, before)

    logits = model(ids(tokens())).to_numpy()
    assert model.merge() is base and values(base).keys() == before.keys()
    assert all(tensor.requires_grad for tensor in base.parameters().values())
    np.testing.assert_allclose(base(ids(tokens())).to_numpy(), logits, atol=1e-5)


def test_merging_into_a_tied_head_leaves_the_embedding():
    model = LoraModel(gpt(weight_tying=WeightTyingType.Enabled).to(ttml.float32), LoraConfig(target_modules=["^fc$"]))
    ttml.init.normal_(model.model.fc.lora_B)
    logits = model(ids(tokens())).to_numpy()
    np.testing.assert_allclose(model.merge()(ids(tokens())).to_numpy(), logits, atol=1e-4)


def test_biases_and_named_modules_can_train_too():
    config = LoraConfig(target_modules=[r"0\.mlp\.fc2"], is_bias_trainable=True, trainable_modules=["ln_f_gamma"])
    trained = {name for name, each in LoraModel(gpt(), config).model.named_parameters() if each.requires_grad}
    assert trained == {"ln_f_gamma", *(f"blocks.0.mlp.fc2.{name}" for name in ("lora_A", "lora_B", "bias"))}


def test_dropout_follows_the_run_mode():
    model = LoraModel(gpt(), LoraConfig(target_modules=["^fc$"], lora_dropout=0.5))
    ttml.init.normal_(model.model.fc.lora_B)
    assert loss_of(model).item() != loss_of(model).item()
    model.eval()
    assert loss_of(model).item() == loss_of(model).item()


def test_trainable_modules_may_be_pieces_of_slash_names():
    model = LoraModel(gpt(), LoraConfig(target_modules=["fc1"], trainable_modules=["NanoGPT/blocks/0/mlp/fc1"])).model
    trained = {name for name, each in model.named_parameters() if each.requires_grad and "lora" not in name}
    assert trained == {"blocks.0.mlp.fc1.weight", "blocks.0.mlp.fc1.bias"}


def test_no_targets_freeze_everything_and_a_spare_one_is_named(capsys):
    assert not any(each.requires_grad for each in LoraModel(gpt(), LoraConfig()).parameters().values())
    with pytest.warns(UserWarning, match="'q_proj' in target_modules matches none"):
        LoraModel(gpt(), LoraConfig(target_modules=["0.mlp.fc1", "q_proj"], verbose=True))
    assert capsys.readouterr().out == "LoRA of rank 8 on blocks.0.mlp.fc1\n"


@pytest.mark.parametrize("is_bias_trainable", [False, True])
def test_an_adapter_on_its_own_freezes_its_layer(is_bias_trainable):
    layer = LoraLinear(LinearLayer(6, 5), LoraConfig(is_bias_trainable=is_bias_trainable))
    assert (layer.in_features, layer.out_features) == (6, 5)
    assert (layer.weight.tensor.requires_grad, layer.bias.tensor.requires_grad) == (False, is_bias_trainable)


@pytest.mark.parametrize(
    ("targets", "error", "message"),
    [
        (["q_proj"], ValueError, "nothing would train, since 'q_proj' .* matches none"),
        (["fc1", "tok_emb"], RuntimeError, "matches tok_emb, no linear layer"),
        (["*"], ValueError, "no regular"),
    ],
)
def test_bad_targets_leave_the_model_alone(targets, error, message):
    model = gpt()
    with pytest.raises(error, match=message):
        LoraModel(model, LoraConfig(target_modules=targets))
    assert all(tensor.requires_grad and "lora" not in name for name, tensor in model.named_parameters())


def test_merging_a_bfloat16_model_keeps_what_is_below_its_last_bit(engine):
    model = LoraModel(gpt(), LoraConfig(target_modules=["qkv_linear", "fc"]))
    untuned = copy.deepcopy(model).to(ttml.float32)(ids(tokens())).to_numpy()
    train(model, create_optimizer({"lr": 1e-5}, model.parameters()), [0] * 3)
    tuned = copy.deepcopy(model).to(ttml.float32)(ids(tokens())).to_numpy()
    merged = model.merge().to(ttml.float32)(ids(tokens())).to_numpy()
    assert np.linalg.norm(merged - tuned) < 0.01 * np.linalg.norm(tuned - untuned)


def test_an_adapters_correction_counts_below_the_outputs_last_bit(engine, rng):
    layer = LoraLinear(LinearLayer(64, 8, bias_init=ttml.init.constant(3)), LoraConfig(rank=1, alpha=1))
    layer.lora_A.data.fill_(1 / 64)
    layer.lora_B.data.fill_(2**-9)  # an eighth of a step of bfloat16 at 3
    x = ttml.tensor(rng.normal(1, 0.2, (1, 1, 4096, 64)), ttml.bfloat16)
    y, exact = layer(x), layer.merged()(x.float())
    assert y.dtype is ttml.bfloat16 and abs((y.float() - exact).mean().item()) < 2**-12
    y.sum().backward()
    np.testing.assert_allclose(layer.lora_B.grad.to_numpy(), 4096, rtol=0.01)


def test_merging_keeps_the_loss_of_logits_that_lie_far_from_zero(engine):
    model = LoraModel(gpt(), LoraConfig(target_modules=["qkv_linear"]))
    model.model.ln_f_beta.data[..., 0] = 10
    model.model.ln_f_gamma.data[..., 0] = 0
    model.model.fc.weight.data[..., 0] = -10  # which puts them near -100, as GPT-2's are
    model.eval()
    with ttml.no_grad():
        tuned = loss_of(model).item()
        assert tuned == pytest.approx(loss_of(model.merge()).item(), abs=0.002)
