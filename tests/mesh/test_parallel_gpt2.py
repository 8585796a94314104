import numpy as np
import pytest

import ttml
from ttml import runner
from ttml.common.model_factory import TransformerModelFactory
from ttml.device.ops.sharding import from_whole, to_whole
from ttml.models.distributed import gpt2

SIZES = {"embedding_dim": 32, "num_heads": 4, "num_blocks": 2, "vocab_size": 64, "dropout_prob": 0.0}
TOKENS = np.random.default_rng(0).integers(0, 64, (2, 9), dtype=np.uint32)


@pytest.mark.parametrize("tying", ["enabled", "disabled"])
def test_its_gradients_are_one_chips(tying):
    config = {"transformer_config": {"model_type": "gpt2", "weight_tying": tying, **SIZES}}
    ids, targets = ttml.Tensor.from_numpy(TOKENS[:, None, None, :-1]), ttml.Tensor.from_numpy(TOKENS[:, 1:])
    alone = TransformerModelFactory(config).create_model().to(ttml.float32)
    (loss := ttml.ops.loss.cross_entropy_loss(alone(ids), targets)).backward()

    config["device_config"] = {"enable_tp": True, "mesh_shape": [1, 2]}
    ttml.common.utils.initialize_device(config)
    split = TransformerModelFactory(config).create_model().to(ttml.float32)
    pairs = [(tensor, split.parameters()[name]) for name, tensor in alone.parameters().items()]
    for whole, part in pairs:
        part.set_value(from_whole(whole.to_numpy(), part.value))
    assert ttml.ops.loss.cross_entropy_loss(split(ids), targets).item() == pytest.approx(loss.item())
    hidden = ttml.ones(1, 1, 1, 32)
    np.testing.assert_allclose(split.whole_logits(hidden).to_numpy(), alone.logits(hidden).to_numpy(), atol=1e-6)
    ttml.ops.distributed.vocab_parallel_cross_entropy_loss(split(ids), targets, 1).backward()
    for whole, part in pairs:
        np.testing.assert_allclose(to_whole(part.get_grad(), part.value), whole.grad.to_numpy(), 1e-4, 1e-6)


def test_heads_that_do_not_divide_are_named():
    ttml.open_device_mesh(ttml.Mesh((1, 4)))
    with pytest.raises(ValueError, match="6 attention heads do not divide"):
        gpt2.create_gpt2_model(ttml.models.gpt2.GPT2TransformerConfig())


def test_strict_names_a_plain_loss_of_split_logits():
    ttml.open_device_mesh(ttml.Mesh((1, 2)))
    model = gpt2.create_gpt2_model(ttml.models.gpt2.GPT2TransformerConfig(**SIZES))
    ids, targets = ttml.Tensor.from_numpy(TOKENS[:, None, None, :-1]), ttml.Tensor.from_numpy(TOKENS[:, 1:])
    split, whole = model(ids), ttml.zeros(2, 1, 8, 64)
    with runner.strict() as findings:
        ttml.ops.loss.cross_entropy_loss(whole, targets)
        assert not findings
        ttml.ops.loss.cross_entropy_loss(split, targets)
    assert ["use vocab_parallel_cross_entropy_loss" in each.message for each in findings] == [True]
