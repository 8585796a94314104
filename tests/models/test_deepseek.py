from dataclasses import replace

import numpy as np
import pytest

import ttml
from tests.models.small import deepseek, gradients, ids, tokens, values
from ttml import device, runner
from ttml.models.deepseek import DeepSeek, DeepSeekConfig, autograd_ops
from ttml.models.deepseek.mla import MultiHeadLatentAttention
from ttml.models.deepseek.moe import MoE, update_expert_biases
from ttml.models.deepseek.moe_sparse_ep import SparseMoEEP
from ttml.models.deepseek.transformer import DeepSeekBlock, DeepSeekMLP


def mixture(**changes):
    return deepseek(**changes).to(ttml.float32).blocks[1].ffn


def token_by_token(moe, weights, x):
    """The mixture's output and each token's experts, in NumPy."""
    w = {name.removesuffix(".weight"): each[0, 0].astype(float) for name, each in weights.items()}

    def mlp(name, token):
        gate = w[f"{name}.w1"] @ token
        return w[f"{name}.w2"] @ (gate / (1 + np.exp(-gate)) * (w[f"{name}.w3"] @ token))

    outputs, routes = [], []
    for token in x.reshape(-1, x.shape[-1]):
        powers = np.exp(w["gate"] @ token)
        scores = powers / (1 + powers if moe.score_func == "sigmoid" else powers.sum())
        biased = scores + moe.expert_bias.to_numpy().ravel()
        groups = sorted(np.split(np.arange(len(scores)), moe.n_groups), key=lambda g: -np.sort(biased[g])[-2:].sum())
        chosen = sorted(np.concatenate(groups[: moe.n_limited_groups]), key=lambda e: -biased[e])[: moe.n_activated]
        scale = moe.route_scale / (scores[chosen].sum() if moe.score_func == "sigmoid" else 1)
        shared = mlp("shared_experts", token) if moe.shared_experts else 0
        outputs.append(shared + sum(scale * scores[e] * mlp(f"experts.{e}", token) for e in chosen))
        routes.append(chosen)
    return np.reshape(outputs, x.shape), np.array(routes)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"score_func": "softmax", "n_expert_groups": 1, "n_shared_experts": 0},
        {"n_expert_groups": 6, "n_limited_groups": 4, "n_activated_experts": 3},
    ],
)
def test_the_mixture_and_its_gradients_match_a_loop_over_tokens(engine, rng, options):
    moe = mixture(**options)
    moe.expert_bias.assign(ttml.tensor(rng.normal(0, 0.1, (1, 1, 1, 6)), dtype=ttml.float32))
    x, upstream = rng.normal(size=(2, 2, 1, 25, 24)).astype(np.float32)
    given, weights = ttml.tensor(x, requires_grad=True), values(moe)
    y = moe(given)
    expected, routes = token_by_token(moe, weights, x)
    np.testing.assert_allclose(y.to_numpy(), expected, atol=1e-5)
    np.testing.assert_allclose(moe.read_activation_probabilities(), np.bincount(routes.ravel(), minlength=6) / 50)

    (y * ttml.tensor(upstream)).sum().backward()
    point, found = weights | {"x": x}, gradients(moe) | {"x": given.grad.to_numpy()}
    direction = {name: rng.normal(size=each.shape) for name, each in point.items()}
    ends = [{name: each + step * direction[name] for name, each in point.items()} for step in (1e-8, -1e-8)]
    above, below = ((token_by_token(moe, end, end["x"])[0] * upstream).sum() for end in ends)
    assert sum((found[name] * direction[name]).sum() for name in point) == pytest.approx((above - below) / 2e-8, 1e-4)


def test_an_expert_computes_only_its_own_tokens_and_an_idle_one_gets_zero_gradients(rng):
    moe, rows = mixture(), []
    moe.expert_bias.assign(ttml.tensor([[[[0.0, 0, -9, 0, 0, 0]]]]))
    for expert in moe.experts:
        expert.forward = lambda x, forward=expert.forward: rows.append(x.shape[0]) or forward(x)
    moe(ttml.randn(4, 1, 100, 24)).sum().backward()
    counts = moe.token_counts.to_numpy().ravel()
    assert counts.sum() == 800 and rows == [-(-count // 32) * 32 for count in counts] and rows[2] == 0
    assert not gradients(moe)["experts.2.w1.weight"].any()


def test_the_bias_moves_against_the_load_by_steps_too_small_for_bfloat16():
    model = deepseek()
    (moe,) = model.get_moe_layers()
    moe.expert_bias.assign(ttml.full((1, 1, 1, 6), 1.001))
    moe.token_counts.assign(ttml.tensor([[[[1001, 1000, 1000, 999, 999, 999]]]]))
    update_expert_biases(model.to(ttml.bfloat16).get_moe_layers(), 1e-4)
    np.testing.assert_allclose(moe.expert_bias.to_numpy().ravel(), [1.0009] * 3 + [1.0011] * 3, rtol=1e-6)
    assert not moe.read_activation_probabilities().any()


def test_replicas_that_route_differently_match_one_chip():
    def step(mapper):
        model = deepseek(max_seq_len=100).to(ttml.float32)
        batch = ttml.Tensor.from_numpy(tokens(length=100)[:, None, None], device.Layout.ROW_MAJOR, mapper=mapper)
        model(batch).square().mean().backward()
        ttml.sync_gradients(model.parameters())
        update_expert_biases(model.get_moe_layers())
        return gradients(model) | {"bias": model.blocks[1].ffn.expert_bias.to_numpy()}

    expected = step(None)
    mesh = ttml.open_device_mesh(ttml.Mesh((2, 1), ("dp", "tp")))
    try:
        for name, found in step(mesh.axis_mapper("dp", 0)).items():
            np.testing.assert_allclose(found, expected[name], atol=1e-5, err_msg=name)
        with pytest.warns(UserWarning, match="each of the 2 chips .* holds every expert"):
            SparseMoEEP(deepseek().config, axis_name="dp")
    finally:
        ttml.close_device_mesh()


def test_the_first_blocks_are_dense_and_the_rest_mixtures():
    config = DeepSeekConfig(dim=32, n_dense_layers=1, moe_inter_dim=8)
    rope_params = ttml.ops.rope.build_rope_params(8, config.qk_rope_head_dim)
    dense, mixed = (DeepSeekBlock(layer, config, rope_params) for layer in range(2))
    assert (type(dense.attn), type(dense.ffn), type(mixed.ffn)) == (MultiHeadLatentAttention, DeepSeekMLP, MoE)
    assert DeepSeek(replace(config, n_layers=1, vocab_size=8)).get_moe_layers() == []


def test_padding_on_the_left_is_hidden_except_on_the_card():
    model, mask = deepseek().to(ttml.float32), ttml.tensor((np.arange(12) >= 4).reshape(1, 1, 1, 12) * 1.0)
    alone = model(ids(tokens()[:, 4:])).to_numpy()
    with runner.strict() as findings:
        padded = model(ids(tokens()), mask)
    np.testing.assert_allclose(padded.to_numpy()[:, :, 4:], alone, atol=1e-4)
    assert any("ignores the mask" in each.message for each in findings)
    with ttml.numerics("hardware"):
        np.testing.assert_equal(model(ids(tokens()), mask).to_numpy(), model(ids(tokens())).to_numpy())


def test_no_mask_lets_a_token_see_later_ones():
    model = deepseek()
    np.testing.assert_equal(model(ids(tokens()), ttml.ones(1, 1, 12, 12)).to_numpy(), model(ids(tokens())).to_numpy())


def test_ops_under_tt_trains_names():
    x = ttml.arange(6.0).reshape(1, 1, 2, 3)
    assert autograd_ops.autograd_slice(x, [0, 0, 1, 1], [1, 1, 2, 3]).tolist() == [[[[4, 5]]]]
    assert autograd_ops.autograd_split(x, [2, 1], 3)[1].tolist() == [[[[2], [5]]]]
    assert (
        autograd_ops.autograd_concat([x, x], 1).shape
        == (1, 2, 2, 3)
        == autograd_ops.split_heads(x.repeat(1, 1, 1, 2), 2).shape
    )
    assert autograd_ops.autograd_sigmoid(x).tolist()[0][0][0][0] == 0.5
    np.testing.assert_allclose(autograd_ops.autograd_softmax(x).sum(-1).to_numpy(), 1, rtol=1e-6)
    with pytest.raises(ValueError, match="split"):
        autograd_ops.autograd_split(x, [1, 1], 3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_routed_experts", 258),
        ("n_routed_experts", 5),
        ("n_limited_groups", 3),
        ("n_activated_experts", 4),
        ("score_func", "relu"),
    ],
)
def test_bad_mixtures_are_refused(name, value):
    with pytest.raises(ValueError, match=f"{name}.*{value}"):
        deepseek(**{name: value})


def test_the_later_fields_of_its_config():
    sizes = {"vocab_size": 32, "dim": 32, "n_layers": 1, "n_dense_layers": 0, "moe_inter_dim": 8, "n_heads": 1}
    model = DeepSeek(DeepSeekConfig(**sizes, moe_type="sparse_ep", moe_axis_name="moe_ep", use_tp=False))
    assert [type(layer) for layer in model.get_moe_layers()] == [SparseMoEEP] and not model.config.use_tp
    for field, message in ({"use_tp": True}, "no tensor-parallel"), ({"moe_type": "sparse"}, "moe_type is 'sparse'"):
        with pytest.raises(ValueError, match=message):
            DeepSeekConfig(**field)
